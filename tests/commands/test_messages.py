"""A message names the cause in the user's words, and a step that would work."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphfit
from graphfit.decoding.prompt import read_tokens
from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.preprocessing.feeds import load_data
from graphfit.profiles import list_profiles
from graphfit.profiles.facts import computed_facts
from graphfit.profiles.phrasing import cases, found_case, phrase_of
from graphfit.rewrite import rule
from tests.cli_support import cli, sandwich, saved, toy_target
from tests.preprocessing.pictures import onnx_model
from tests.support import parse


def lint(model, target, **options):
    return graphfit.lint(model, target, config=False, **options).results[0]


@pytest.mark.parametrize(
    ("fact", "found", "said"),
    [
        ("input0.graph_input", True, "when its first input is an input of the model"),
        ("inputs.static", False, "when an input has a dynamic shape"),
        ("W.constant", False, "when its input W is not a constant"),
        ("output0.shape[-1]", 3, "when the size of axis -1 of its output is 3"),
        ("variables.type.length", 3, "when the number of its computed inputs is 3"),
        ("strides[0]", 4, "when strides[0] is 4"),
        ("keeps_type", False, "unless the output has the type of the data"),
        ("kernel.max", 9, "when the largest of the size of its window is 9"),
    ],
)
def test_a_fact_is_said_in_words(fact, found, said):
    assert found_case(fact, found) == said


def test_no_limit_of_any_profile_shows_an_internal_name():
    names = "|".join(name for name in computed_facts() if "_" in name)
    internal = re.compile(
        rf"\b(?:{names})\b|(?:in|out)put\d|\w\.\w|\b(?:true|false)\b(?<!is true)(?<!is false)"
    )
    for profile in list_profiles():
        for limit in (*profile.limits, *(each for op in profile.ops.values() for each in op.limits)):
            said = [*(phrase_of(fact).text for fact in limit.facts), *cases(limit.when)]
            assert not [
                text for text in said if internal.search(re.sub(r"\d\.\d|(?:com|ai)\.[\w.]+", "", text))
            ]


def advice(model, target):
    return " ".join(cause.advice or "" for cause in lint(model, target, select=["fold-constants"]).blockers)


def test_only_a_custom_operator_is_to_be_exported_in_standard_ones(tmp_path):
    target = toy_target(tmp_path)
    Path(target).write_text(Path(target).read_text().replace("exhaustive = true", ""))
    assert "standard operators" in advice(sandwich("com.microsoft.Gelu"), target)
    assert "standard operators" not in (said := advice(sandwich("Sign"), target))
    assert "graphfit validate" in said


@pytest.mark.parametrize(("given", "is_offered"), [("int64", True), ("float", False)])
def test_int32_inputs_is_offered_only_for_an_int64_input(tmp_path, given, is_offered):
    extra = 'ops.Abs.limits = [{ facts = ["input0.type"], refused = ["int64"] }]'
    steps = "a = Cast<to=7>(x) b = Abs(a) y = Cast<to=1>(b)"
    said = advice(parse(f"({given}[4] x) => (float[4] y) {{ {steps} }}"), toy_target(tmp_path, extra=extra))
    assert ("int32" in said, "--int32-inputs" in said) == (True, is_offered)


def test_a_baselined_model_is_not_said_to_fit(tmp_path):
    whole = toy_target(tmp_path, extra="partitioning.whole_graph = true", name="whole")
    path, flags = saved(sandwich(), tmp_path / "m.onnx"), ["--baseline", tmp_path / "b.json"]
    run = cli("lint", path, "-t", whole, "-t", toy_target(tmp_path), *flags, "--update-baseline")
    assert (run.code, bool(re.search(r"whole +baseline +no load", run.out))) == (0, True)
    assert "does not load, which the baseline accepts" in cli("lint", path, "-t", whole, *flags).out


def test_the_boxes_of_the_picture_add_up_to_its_headline():
    """The runtime adds Transposes around the NPU's convolutions, and leaves one on the CPU."""
    steps = "a = Conv(x, w) b = Sinh(a) y = Conv(b, w)"
    weights = {"w": np.ones((4, 4, 1, 1), np.float32)}
    result = lint(
        parse(f"(float[1,4,8,8] x) => (float[1,4,8,8] y) {{ {steps} }}", weights), "nnapi", picture=True
    )
    boxes = [box for box in result.picture.boxes if box.title.startswith("CPU")]
    assert sorted(node for box in boxes for node in box.nodes) == sorted((n.name, n.op) for n in result.cpu)
    assert all(box.nodes for box in boxes)


@pytest.mark.parametrize(
    ("op", "name", "good", "bad"),
    [("PAD", "paddings", [[1, 1]] * 3, [[1, 1]] * 2), ("TRANSPOSE", "perm", [0, 2, 1], [1, 0])],
)
def test_a_tflite_setting_of_the_wrong_length_does_not_load(op, name, good, bad):
    builder = ModelBuilder()
    y = builder.op(op, builder.input("x", (2, 2, 2)), **{name: good})
    assert lint(builder.to_bytes(y), "xnnpack").loads
    y.producer.inputs[1] = builder.constant(np.int32(bad))
    result = lint(builder.to_bytes(y), "xnnpack")
    assert (result.loads, f"values in its {name}" in result.findings[0].message) == (False, True)


@pytest.mark.parametrize("step", ["Pad(x, p)", "Transpose<perm=[1,0]>(x)", "Conv(x, w, b)"])
def test_an_onnx_setting_of_the_wrong_length_is_the_one_finding(tmp_path, step):
    constants = {"p": np.int64([1, 1]), "w": np.ones((4, 4, 1, 1), "f"), "b": np.ones(3, "f")}
    model = parse(f"(float[1,4,8,8] x) => (float[a,b,c,d] y) {{ y = {step} }}", constants)
    result = lint(model, toy_target(tmp_path, "Pad Transpose Conv"))
    assert (result.loads, [finding.code for finding in result.findings]) == (False, ["GF904"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_model_with_a_latin_1_name_is_fixed(tmp_path):
    path = saved(sandwich(), tmp_path / os.fsdecode(b"d\xe9/caf\xe9.onnx"))
    result = graphfit.fix(path, toy_target(tmp_path), in_place=True)
    assert (result.verified, result.after.partitions) == (True, 1)


@pytest.mark.parametrize(
    "flags", [{"input_layout": "nhwc"}, {"output_layout": "nhwc"}, {"int32_inputs": True}]
)
def test_validate_passes_an_interface_that_it_is_told_of(tmp_path, flags):
    steps = "a = Conv(x, w) b = Cast<to=1>(n) y = Add(a, b)"
    signature = "(float[1,4,6,8] x, int64[1] n) => (float[1,4,6,8] y)"
    model = parse(f"{signature} {{ {steps} }}", {"w": np.arange(16, dtype="f").reshape(4, 4, 1, 1)})
    fixed = graphfit.fix(model, toy_target(tmp_path), **flags).model
    told = graphfit.validate(model, fixed, "cpu", **flags)
    assert (told.failures, told.warnings) == ([], [])
    assert "give it here too" in graphfit.validate(model, fixed, "cpu").failures[0]


def test_validate_does_not_warn_of_built_in_preprocessing():
    asked = graphfit.Preprocessing(normalize="imagenet", input_type="uint8")
    fixed = graphfit.fix(onnx_model(), "qnn-htp", preprocessing=asked, input_layout="nhwc").model
    result = graphfit.validate(onnx_model(), fixed, "cpu", input_layout="nhwc")
    assert (result.passed, result.warnings) == (True, [])
    assert "input 'x' is uint8 instead of float32" in result.interface


def test_half_an_exact_cure_does_not_stand_in_the_way_of_a_whole_one():
    steps = """a = Relu(x) q, s, z = DynamicQuantizeLinear(a) p = MatMulInteger(q, w, z)
        f = Cast<to=1>(p) t = Mul(s, scale) b = Mul(f, t) y = Relu(b)"""
    constants = {
        "w": np.random.default_rng(0).integers(-30, 30, (32, 32), np.int8),
        "scale": np.float32(0.01),
    }
    model = parse(f"(float[16,32] x) => (float[16,32] y) {{ {steps} }}", constants)
    result = graphfit.fix(model, "coreml", approximate=True, max_error=0.2)
    assert ([each.rule for each in result.applied], result.after.cpu) == (["drop-dynamic-quantization"], ())


def test_fix_says_why_its_before_is_not_what_lint_shows(tmp_path):
    path, target = saved(sandwich(batch="N"), tmp_path / "m.onnx"), toy_target(tmp_path)
    assert "with dynamic sizes" in cli("fix", path, "-t", target, "--shape", "x=1x4x8x8", "--dry-run").out
    assert "with dynamic sizes" not in cli("fix", saved(sandwich(), path), "-t", target, "--dry-run").out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ('{"schema": 1,\n}', "line 1: a comma after the last entry"),
        ("// mine\n{}", "line 1: this format has no such comments, at '// mine'"),
        ('{"schema":\xa01}', r"at '\xa01}'"),
        ('{"schema": "1"}', "not '1'; write 1, with no quotes"),
        ('{"schema": 2}', "upgrade graphfit"),
        (
            '{"schema": 1, "models": {"m": {"t": '
            '{"loads": true, "partitions": 1.5, "cpu": {}, "errors": []}}}}',
            "partitions must be a whole number, not 1.5",
        ),
    ],
)
def test_a_mistyped_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(graphfit.InputError, match=re.escape(cause)):
        lint(sandwich(), "qnn-htp", baseline=tmp_path / "b.json")


def test_token_ids_may_be_saved_by_numpy(tmp_path):
    np.savetxt(tmp_path / "ids.txt", [1, 50257, 17])
    assert read_tokens(tmp_path / "ids.txt") == [1, 50257, 17]


def test_lint_promises_no_rule_that_only_merges_refused_nodes():
    builder = ModelBuilder()
    total = builder.op("ADD", builder.input("x", (1, 4)), builder.input("y", (1, 4)))
    data = builder.to_bytes(builder.op("RELU", total))
    assert {(c.fix, c.advice) for c in lint(data, "ethos-u55").blockers} == {
        (None, "quantise the model with `graphfit quantize`")
    }
    builder = ModelBuilder()
    total = builder.op("FLOOR_MOD", builder.input("x", (2,) * 5), builder.input("y", (2,) * 5))
    rules = ["tflite-fuse-activation"]
    data = builder.to_bytes(builder.op("RELU", builder.op("ADD", total, total)))
    assert not any(cause.fix for cause in lint(data, "tflite-gpu", select=rules).blockers)


def test_with_dynamic_inputs_the_first_step_is_to_set_them(tmp_path):
    said = advice(sandwich("Sin", batch="N"), toy_target(tmp_path))
    assert ("set the sizes first" in said, "source model" in said) == (True, False)


def test_the_list_of_commands_is_not_cut_short():
    assert "..." not in cli("--help").out.partition("Commands:")[2]


def test_a_model_still_takes_raw_pixels_once_its_normalisation_is_folded(tmp_path):
    steps = "a = Div(x, s) b = Conv(a, w) c = Softsign(b) y = Conv(c, w)"
    constants = {"s": np.float32(255), "w": np.eye(3, dtype="f").reshape(3, 3, 1, 1)}
    model = parse(f"(float[1,3,8,8] x) => (float[1,3,8,8] y) {{ {steps} }}", constants)
    fixed = graphfit.fix(model, toy_target(tmp_path)).model
    assert fixed.graph.node[0].op_type == "Conv"
    np.save(tmp_path / "a.npy", np.arange(192, dtype=np.uint8).reshape(8, 8, 3))
    data = load_data(load(fixed), tmp_path / "a.npy")
    assert (data.feeds[0]["x"].max(), data.warnings) == (191, [])
    assert graphfit.validate(model, fixed, "cpu").warnings == []


def test_fix_says_why_it_did_not_apply_a_rule_that_lint_names(tmp_path):
    wrong = rule("sin-is-relu", root="Sin")(lambda node, build: build.op("Relu", node.inputs[0]))
    (cause,) = graphfit.fix(sandwich("Sin"), toy_target(tmp_path), rules=[wrong]).after.blockers
    assert cause.advice.endswith("source model: sin-is-relu would cure it, but did not pass the check")

    neg = rule("neg-as-sub", root="Neg", cures_only=True)(
        lambda node, build: build.op("Sub", np.float32(0), node.inputs[0])
    )
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) b = Sin(a) c = Neg(b) y = Cos(c) }")
    after = graphfit.fix(model, toy_target(tmp_path, "Relu Sub"), rules=[neg], select=[neg.name]).after
    (cause,) = (each for each in after.blockers if each.ops == ("Neg",))
    assert (cause.fix, cause.advice.startswith("leave it")) == (None, True)


def test_an_opset_that_cannot_be_converted_is_to_be_exported_again(tmp_path):
    model = parse("(float[4] x) => (float[4] y) { y = Relu(x) }")
    model.functions.append(onnx.helper.make_function("mine", "Idle", [], [], [], model.opset_import))
    (cause,) = graphfit.fix(model, toy_target(tmp_path, extra="opset.max = 13")).after.blockers
    assert cause.advice.startswith("export the model again with an opset")
