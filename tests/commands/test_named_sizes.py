import onnx
import pytest

import graphfit
from graphfit.formats import load
from graphfit.formats.named_sizes import size_of
from graphfit.shapes import parse_shapes
from tests.cli_support import cli, sandwich, saved, toy_target
from tests.support import parse


def cached(layers=4):
    pasts = ", ".join(f'float[batch,past,2] "past.{n}.key"' for n in range(layers))
    total = ", ".join(f'"past.{n}.key"' for n in range(layers))
    return parse(f"""(float[batch,1,2] x, float[batch,"past + 1",1] mask, {pasts}) => (float[batch,?,2] y) {{
        kept = Sum({total})
        both = Concat<axis=1>(kept, x)
        y = Mul(both, mask) }}""")


def shapes_of(model):
    return {tensor.name: tensor.shape for tensor in model.graph.inputs}


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        *[("a + b", 10), ("floor(a/2) + 1", 4), ("(a//2)*b", 9), ("Max(1, b - a)", 1), ("odd name", 5)],
        *[("a + c", None), ("a/2", None), ("b - a", None), ("a ** a", None), ("a/0", None), ("f(a)", None)],
    ],
)
def test_formulas(formula, size):
    assert size_of(formula, {"a": 7, "b": 3, "odd name": 5}) == size


def test_fix_writes_named_sizes_and_takes_the_same_flags_again(tmp_path):
    model, fixed, target = saved(cached(), tmp_path / "m.onnx"), tmp_path / "o.onnx", "qnn-htp"
    assert cli("fix", model, "-t", target, "--dim", "batch=1", "--dim", " past = 7", "-o", fixed).code == 0
    assert shapes_of(load(fixed))["mask"] == (1, 8, 1)
    assert load(fixed).graph.outputs[0].shape == (1, 8, 2)
    for command in (("lint", fixed), ("lint", model), ("diff", model, fixed)):
        assert cli(*command, "-t", target, "--dim", "batch=1,past=7").code == 0
    assert cli("validate", model, fixed, "-t", "cpu", "--dim", "batch=1", "--dim", "past=7").code == 0


def test_one_size_leaves_the_others_open_and_named():
    result = graphfit.fix(cached(), "qnn-htp", dims={"batch": 1})
    assert result.verified
    assert [d.dim_param or d.dim_value for d in result.model.graph.input[1].type.tensor_type.shape.dim] == [
        *(1, "past + 1", 1)
    ]
    onnx.checker.check_model(result.model, full_check=True)


def test_a_name_counts_before_a_glob_and_a_glob_before_a_named_size():
    given = parse_shapes({"past.0.key": "1x1x2", "past.*": "1x7x2"}, {"batch": 1, "past": 3})
    model = cached()
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_value = 1
    found = shapes_of(load(model, given))
    assert (found["past.0.key"], found["past.3.key"], found["x"]) == ((1, 1, 2), (1, 7, 2), (1, 1, 2))


def test_a_size_may_share_its_name_with_an_input():
    assert shapes_of(load(sandwich(batch="x"), parse_shapes({}, {"x": 2}))) == {"x": (2, 4, 8, 8)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dim", "Batch=1"], "(it takes --dim batch=? --dim past=?); did you mean 'batch'?"),
        (["--dim", "batch"], "write NAME=SIZE"),
        (["--dim", "batch=1x3"], "one whole number"),
        (["--dim", "batch=1", "--dim", "batch=2"], "already has another size"),
        (["--shape", "cache.*=1x7x2"], "(the inputs are: x, mask, past.*.key)"),
        (["--shape", "in:0:1x3x16x16"], "as in --shape in:0=1x3x16x16"),
        (["--dim", "batch=1", "--dim", "past=7", "--shape", "mask=1x5x1"], "--dim past=7 does not fit"),
    ],
)
def test_mistakes(tmp_path, flags, message):
    run = cli("lint", saved(cached(), tmp_path / "m.onnx"), "-t", "qnn-htp", *flags)
    assert run.code == 2
    assert message in run.err


def test_the_finding_lists_sizes_and_not_inputs():
    (finding,) = [f for f in graphfit.lint(cached(30), "qnn-htp").results[0].findings if f.code == "GF203"]
    assert finding.message.endswith("set the sizes with --dim batch=? --dim past=?")


def test_the_configuration_may_name_sizes_that_a_model_lacks(tmp_path):
    (tmp_path / "graphfit.toml").write_text('dims = { n = 2, other = "5" }')
    model = saved(sandwich("Relu", batch="n"), tmp_path / "m.onnx")
    assert cli("lint", model, "-t", toy_target(tmp_path)).code == 0
