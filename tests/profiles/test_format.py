import codecs

import numpy as np
import pytest

from graphfit.errors import InputError
from graphfit.files import read_toml
from graphfit.formats import load
from graphfit.profiles import Profile, Support, list_profiles, load_profile
from graphfit.profiles.facts.paths import parse as parse_fact
from graphfit.profiles.loader import profile_folder
from graphfit.profiles.mistakes import check_names
from graphfit.simulate.checks import CHECKS
from graphfit.simulate.lowerings import LOWERINGS
from graphfit.simulate.policies import POLICIES
from tests.support import parse

BASE = """
evidence = { kind = "measured", tool = "sdk 1.0" }
supported = ["Relu"]
[[limits]]
id = "rank"
facts = ["tensors.rank"]
max = 3
except = ["Conv"]
[[ops.Conv.limits]]
facts = ["strides"]
max = 1
when = { adds_border = true }
[[ops.Conv.limits]]
facts = ["kernel"]
allowed = [1, 5]
evidence = { kind = "docs" }
"""


@pytest.fixture(scope="module")
def nodes():
    text = """(float[1,2,8,N] x) => (float[1,4,4,M] y) {
        c = Conv<strides=[2,1], pads=[1,1,1,1]>(x, w) r = Relu(c) y = LeakyRelu<alpha=0.2>(r) }"""
    return {node.op: node for node in load(parse(text, {"w": np.ones((4, 2, 3, 3), np.float32)})).walk()}


@pytest.fixture
def profile(tmp_path):
    def write(text, name="chip"):
        path = tmp_path / f"{name}.toml"
        path.write_text(f"schema = 1\n{text}")
        return load_profile(path)

    return write


def messages(profile, node):
    return [refusal.message for refusal in Support(profile).refusals(node)]


def test_every_failure_is_told_with_its_limit_value_and_evidence(profile, nodes):
    assert messages(profile(BASE), nodes["Conv"]) == [
        "Conv strides is 2; chip takes at most 1 when the window reaches beyond the input "
        "(measured, sdk 1.0)",
        "Conv: the size of its window is 3; chip takes only 1 or 5 (docs)",
    ]


def test_unknown_is_not_unsupported(profile, nodes):
    kinds = [
        Support(profile(text)).refusals(nodes["Relu"])[0].kind
        for text in ("", "unsupported = ['Relu']", "exhaustive = true")
    ]
    assert kinds == ["unknown", "unsupported", "unsupported"]


@pytest.mark.parametrize(
    ("fact", "value"),
    [
        *[("strides", [2, 1]), ("strides[-1]", 1), ("strides[5]", None), ("strides.uniform", False)],
        *[("pads[2:].sum", 2), ("W.shape[1:].product", 18), ("W.constant", True), ("B.present", False)],
        *[("B.rank", None), ("input0.elements", None), ("input0.static", False), ("input0.shape.max", None)],
        *[("inputs.elements", [72]), ("activations.type", ["float32"] * 2), ("output0.consumers", ["Relu"])],
        *[
            ("output0.graph_output", False),
            ("input0.value", None),
            ("dilated_kernel", [3, 3]),
            ("version", 11),
        ],
    ],
)
def test_facts(nodes, fact, value):
    assert parse_fact(fact)(nodes["Conv"]) == value


@pytest.mark.parametrize(
    ("op", "limit", "is_taken"),
    [
        ("Conv", "facts = ['strides'], allowed = [[2, 1]]", True),
        ("Conv", "facts = ['strides'], allowed = [[1, 2]]", False),
        ("Conv", "facts = ['strides'], refused = [2]", False),
        ("Conv", "facts = ['strides'], min = 2", False),
        ("Conv", "facts = ['W.shape[0]'], multiple_of = 4", True),
        ("Conv", "facts = ['W.shape[1]'], multiple_of = 4", False),
        ("Conv", "facts = ['strides[0]'], same_as = 'strides[1]'", False),
        ("Conv", "facts = ['input0.shape'], max = 8", True),
        ("Conv", "when = { group = 1, 'strides.max' = { min = 2 } }", False),
        ("Conv", "when = { group = 1, 'B.rank' = { min = 0 } }", True),
        ("Conv", "use = 'quantized'", True),
        ("Conv", "use = 'float'", False),
        ("LeakyRelu", "attributes = ['alpha'], allowed = [0.2]", True),
    ],
)
def test_limits(profile, nodes, op, limit, is_taken):
    assert (not messages(profile(f"ops.{op}.limits = [{{ {limit} }}]"), nodes[op])) == is_taken


def test_a_node_that_falls_back_cannot_fail_the_compile(profile, nodes):
    limits = "ops.Relu.limits = [{ use = 'float', effect = 'fail' }, { facts = ['input0.rank'], max = %d }]"
    effects = [[each.effect for each in Support(profile(limits % n)).refusals(nodes["Relu"])] for n in (3, 4)]
    assert effects == [["cpu"], ["fail"]]


@pytest.mark.parametrize(
    ("variant", "op", "count"),
    [
        ("", "Conv", 2),
        ("ops.Conv.limits = [{ facts = ['kernel'], max = 7 }]", "Conv", 1),
        ("ops.Conv.limits = [{ facts = ['group'], min = 2 }]", "Conv", 3),
        ("ops.Conv.inherit = false", "Conv", 0),
        ("", "Relu", 1),
        ("drop = ['rank']", "Relu", 0),
        ("limits = [{ id = 'rank', facts = ['inputs.rank'], max = 4 }]", "Relu", 0),
        ("drop = ['rank']\nunsupported = ['Relu']", "Relu", 1),
    ],
)
def test_variants(profile, nodes, variant, op, count):
    profile(BASE, "base")
    assert len(messages(profile(f"extends = 'base'\n{variant}"), nodes[op])) == count


def test_a_variant_adds_to_a_list_and_keeps_inherited_evidence(profile):
    profile(f"runtime.never_folds = ['Tile']\n{BASE}", "base")
    variant = profile("extends = 'base'\nevidence.kind = 'assumed'\nruntime.never_folds = ['...', 'Expand']")
    assert variant.runtime.never_folds == ["Tile", "Expand"]
    assert variant.ops["Relu"].evidence.kind == "measured"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layuot = 'NHWC'", "layuot: unknown key; did you mean 'layout'"),
        ("layout = 'NHCW'", "layout: 'NHCW' is not valid; did you mean"),
        ("runtime.fold = true", "runtime.fold: unknown key; did you mean 'folds'"),
        (
            "ops.Conv.limits = [{ facts = ['group'], maxx = 1 }]",
            r"limits\[0\].maxx: unknown key; did you mean 'max'",
        ),
        ("ops.Conv.limits = [{ facts = ['stride'], max = 1 }]", "fact 'stride'; did you mean 'strides'"),
        ("limits = [{ facts = ['input0.rnak'], max = 1 }]", "did you mean 'rank'"),
        ("limits = [{ facts = ['inputs.type'], allowed = ['flaot32'] }]", "did you mean 'float32'"),
        ("limits = [{ facts = ['inputs.rank'] }]", r"limits\[0\]: a limit needs one of min"),
        ("limits = [{ facts = ['inputs.rank'], min = 3, max = 2 }]", "is above max"),
        (
            "limits = [{ facts = ['inputs.rank'], max = '2' }]",
            r"limits\[0\].max: input should be a valid number",
        ),
        ("supported = ['Conve']", "supported: unknown operator 'Conve'; did you mean 'Conv'"),
        ("format = 'tflite'\nsupported = ['CONV2D']", "did you mean 'CONV_2D'"),
        ("format = 'tflite'\nops.CONV_2D.limits = [{ facts = ['strid_h'], max = 1 }]", "mean 'stride_h'"),
        ("partitioning.stop_ops = ['TopKK']", "partitioning.stop_ops: unknown operator 'TopKK'"),
        ("extends = 'qnn-hpt'", "extends: unknown profile 'qnn-hpt'; did you mean 'qnn-htp'"),
        ("extends = './chip.toml'", "extends itself"),
        ("drop = ['rank']", "drop: no inherited limit has the id 'rank'"),
        ("[ops", "not valid TOML"),
    ],
)
def test_mistakes(profile, text, message):
    with pytest.raises(InputError, match=f"chip.toml: .*{message}"):
        profile(text)


@pytest.mark.parametrize(("text", "message"), [("", "no 'schema = 1'"), ("schema = 2", "schema 1, not 2")])
def test_the_version_is_checked(tmp_path, text, message):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_profile(tmp_path / "chip.toml")


def test_files_as_windows_saves_them(tmp_path):
    path = tmp_path / "chip.TOML"
    path.write_bytes(codecs.BOM_UTF8 + b"schema = 1\r\nextends = 'QNN-HTP'\r\n")
    assert load_profile(str(path), "onnx").ops.keys() == load_profile("Qnn-Htp", "onnx").ops.keys()


def test_unknown_targets():
    with pytest.raises(InputError, match="unknown target 'qnn'; did you mean 'qnn-htp'"):
        load_profile("qnn", "onnx")
    with pytest.raises(InputError, match="'coreml' takes onnx models, and the model is tflite"):
        load_profile("coreml", "tflite")


def test_shipped_profiles_name_only_what_exists():
    for path in profile_folder().rglob("*.toml"):
        format = path.relative_to(profile_folder()).parts[0]
        check_names(Profile.checked(read_toml(path)), format, path)
    for each in list_profiles():
        assert each.description and each.evidence
        assert set(each.runtime.lowerings) <= LOWERINGS.entries().keys()
        assert set(each.partitioning.checks) <= CHECKS.entries().keys()
        assert each.partitioning.policy in POLICIES.entries()


def test_a_keyword_may_be_in_any_letter_case(profile):
    read = profile("format = 'ONNX'\nlayout = 'nhwc'\nops.Conv.limits = [{ use = 'Float', effect = 'FAIL' }]")
    (limit,) = read.ops["Conv"].limits
    assert (read.format, read.layout, limit.use, limit.effect) == ("onnx", "NHWC", "float", "fail")
