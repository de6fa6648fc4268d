import pytest

from graphfit.commands.probe import probe
from graphfit.formats import load
from graphfit.formats.tflite.schema import BUILTIN_CODES
from graphfit.probing.choices import Choices, Impossible
from graphfit.probing.tflite.cases import TfliteCases
from graphfit.profiles import load_profile
from graphfit.profiles.facts.paths import parse
from graphfit.runtimes import is_installed

pytestmark = pytest.mark.skipif(not is_installed("litert-cpu"), reason="needs LiteRT")


@pytest.fixture(scope="module")
def cases():
    return TfliteCases(load_profile("xnnpack", "tflite"))


def make(cases, op, **settings):
    return cases.make(op, Choices({name.replace("_", " "): value for name, value in settings.items()}))


def test_litert_loads_the_usual_case_of_every_operator(cases):
    assert set(cases.operators()) <= set(BUILTIN_CODES)
    assert [op for op in cases.operators() if not cases.is_valid(make(cases, op))] == []


def test_a_case_that_litert_refuses_is_not_valid(cases):
    assert not cases.is_valid(make(cases, "ADD", version=7))


def test_contradictory_choices_make_no_case(cases):
    with pytest.raises(Impossible):
        make(cases, "CONV_2D", groups=2, channels=3)


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_the_facts_that_are_learned_from_are_those_of_the_file(cases, kind):
    drawn = [make(cases, op, type=kind) for op in cases.operators()]
    read = {node.name: node for node in load(cases.pack(drawn)).graph.nodes}
    for case, node in zip(drawn, cases.nodes(drawn), strict=True):
        for output in read[case.name].outputs:
            output.is_constant = False  # The reader folds constants; these runtimes do not.
        facts = {name: parse(name) for name in cases.facts(case.op)}
        in_file = {name: fact(read[case.name]) for name, fact in facts.items()}
        assert {name: fact(node) for name, fact in facts.items()} == in_file, case.op


def test_a_fed_setting_is_an_input_and_the_output_keeps_its_shape(cases):
    (node,) = cases.nodes([make(cases, "TRANSPOSE", perm_origin="fed")])
    assert (node.input("perm").is_constant, node.output.shape) == (False, (1, 8, 4, 6))


def test_an_integer_device_starts_from_int8():
    vela = TfliteCases(load_profile("ethos-u65", "tflite"))
    (node,) = vela.nodes([make(vela, "CONV_2D")])
    assert [tensor.type_name for tensor in node.inputs] == ["int8", "int8", "int32"]


def test_the_probe_reproduces_the_shipped_profile(tmp_path):
    shipped = load_profile("xnnpack", "tflite")
    ops = ["ELU", "SQUEEZE"]
    result = probe("xnnpack", ops=ops, diff="xnnpack", model_format="tflite", cache=tmp_path)
    if result.toolchain != shipped.toolchain.version:
        pytest.skip(f"the profile was measured with {shipped.toolchain.version}")
    assert (result.supported, result.unsupported, result.changes) == (("ELU",), ("SQUEEZE",), ())
    assert result.limits > 0
