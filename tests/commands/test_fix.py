import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphfit
from tests.cli_support import cli, sandwich, saved, toy_target
from tests.support import assert_same, parse

OWN_RULE = '''
from graphfit.rewrite import rule

@rule("sum-as-add", root="Sum")
def sum_as_add(node, build):
    """Sum of one input is that input."""
    return node.inputs[0] if len(node.inputs) == 1 else None
'''


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_target(tmp_path)
    saved(sandwich(), tmp_path / "cut.onnx")
    return tmp_path


def listing(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_the_json_contract(folder):
    before = listing(folder)
    run = cli("fix", "cut.onnx", "-t", "toy.toml", "-o", "out.onnx", "--format", "json")
    assert (run.code, run.json["schema"], run.json["verified"]) == (0, 1, True)
    assert run.json["applied"] == [{"rule": "decompose-softsign", "count": 1, "kind": "exact"}]
    assert run.json["before"] == graphfit.lint("cut.onnx", "toy.toml").results[0].to_dict()
    assert run.json["after"] == graphfit.lint("out.onnx", "toy.toml").results[0].to_dict()
    assert_same(sandwich(), onnx.load("out.onnx"))
    assert listing(folder) == before | {"out.onnx": Path("out.onnx").read_bytes()}


def test_it_is_deterministic_and_a_second_run_copies(folder):
    for source, output in (("cut", "a"), ("cut", "b"), ("a", "c")):
        graphfit.fix(f"{source}.onnx", "toy.toml", f"{output}.onnx")
    assert len({Path(f"{name}.onnx").read_bytes() for name in "abc"}) == 1


def test_shapes_are_frozen_only_when_given(folder):
    model = sandwich("Relu", batch="N")
    assert graphfit.fix(model, "toy.toml").model == model
    result = graphfit.fix(model, "toy.toml", shapes={"x": "2x4x8x8"})
    assert (result.before.partitions, result.after.partitions) == (0, 1)
    assert result.model.graph.output[0].type.tensor_type.shape.dim[0].dim_value == 2


def test_with_errors_left_it_writes_its_best_and_exits_1(folder):
    text = "(float[4] x) => (float[4] y) { a = Softsign(x) b = Relu(a) c = Sin(b) y = Relu(c) }"
    run = cli("fix", saved(parse(text), folder / "hard.onnx"), "-t", "toy.toml", "-o", "out.onnx")
    assert run.code == 1
    assert "replace Sin in the source model" in run.out
    assert "Softsign" not in {node.op_type for node in onnx.load("out.onnx").graph.node}


@pytest.mark.parametrize("output", ["cut.onnx", "./link.onnx", "."])
def test_the_input_is_never_overwritten_unasked(folder, output):
    os.symlink("cut.onnx", "link.onnx")
    before = listing(folder)
    assert cli("fix", "cut.onnx", "-t", "toy.toml", "-o", output).code == 2
    assert listing(folder) == before


def test_dry_run_writes_nothing_and_in_place_only_what_gains(folder):
    whole = saved(sandwich("Relu"), folder / "whole.onnx")
    before, stamp = listing(folder), whole.stat().st_mtime_ns
    run = cli("fix", ".", "-t", "toy.toml", "--dry-run")
    assert "decompose-softsign" in run.out
    assert listing(folder) == before
    assert cli("fix", ".", "-t", "toy.toml", "--in-place").code == 0
    assert graphfit.lint(".", "toy.toml").fits
    assert whole.stat().st_mtime_ns == stamp


def test_the_inputs_data_file_survives_a_clash_of_names(folder):
    text = "(float[1,64] x) => (float[1,64] y) { a = MatMul(x, w) b = Softsign(a) y = Relu(b) }"
    model = parse(text, {"w": np.eye(64, dtype=np.float32)})
    onnx.save(model, "big.onnx", save_as_external_data=True, location="out.onnx.data")
    data = Path("out.onnx.data").read_bytes()
    assert [path.name for path in graphfit.fix("big.onnx", "toy.toml", "out.onnx").written] == [
        "out.onnx",
        "out.onnx.1.data",
    ]
    assert Path("out.onnx.data").read_bytes() == data
    assert_same(onnx.load("big.onnx"), onnx.load("out.onnx"))


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_the_old_output_and_nothing_else(folder, monkeypatch, failure):
    Path("out.onnx").write_bytes(b"yesterday's")
    before, real_open = listing(folder), Path.open

    def write_half(path, mode="r", *arguments, **options):
        file = real_open(path, mode, *arguments, **options)
        if mode != "wb":
            return file
        with file:
            file.write(b"half")
        raise failure

    monkeypatch.setattr(Path, "open", write_half)
    run = cli("fix", "cut.onnx", "-t", "toy.toml", "-o", "out.onnx")
    assert listing(folder) == before
    assert (run.code, "out.onnx: cannot write: No space" in run.err) == (
        (2, True) if isinstance(failure, OSError) else (130, False)
    )


def test_select_and_ignore(folder):
    assert graphfit.fix("cut.onnx", "toy.toml", ignore=["decompose-*", "expand-definition"]).applied == ()
    assert [each.rule for each in graphfit.fix("cut.onnx", "toy.toml", select=["*softsign"]).applied] == [
        "decompose-softsign"
    ]


def test_a_users_rule_loads_from_a_file(folder):
    Path("own.py").write_text(OWN_RULE)
    saved(sandwich("Sum"), folder / "sum.onnx")
    run = cli(
        "fix",
        "sum.onnx",
        "-t",
        "toy.toml",
        "--dry-run",
        "--rules",
        "own.py",
        "--select",
        "sum-as-add",
        "--format",
        "json",
    )
    assert run.json["applied"] == [{"rule": "sum-as-add", "count": 1, "kind": "exact"}]
    assert "Sum of one input" in cli("explain", "sum-as-add", "--rules", "own.py").out
    Path("own.py").write_text("import nowhere")
    assert (
        "own.py: ModuleNotFoundError"
        in cli("fix", "sum.onnx", "-t", "toy.toml", "--dry-run", "--rules", "own.py").err
    )


def test_a_users_rule_loads_from_an_entry_point(folder, monkeypatch):
    Path("own_rules_package.py").write_text(OWN_RULE)
    info = folder / "own-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[graphfit.rules]\nown = own_rules_package\n")
    monkeypatch.syspath_prepend(folder)
    assert [
        each.rule for each in graphfit.fix(sandwich("Sum"), "toy.toml", select=["sum-as-add"]).applied
    ] == ["sum-as-add"]


@pytest.mark.parametrize(
    "line", ["Attention<is_causal=1>(x, x, x)", "RMSNormalization(x, gains)", "Swish(x)"]
)
def test_new_operators_are_spelled_out_before_the_opset_is_lowered(folder, line):
    text = f"(float[N,2,8,16] x) => (float[N,2,8,16] y) {{ y = {line} }}"
    saved(parse(text, {"gains": np.ones(16, np.float32)}, opset=24), folder / "new.onnx")
    result = graphfit.fix("new.onnx", "rk3588", "old.onnx", shapes={"x": (1, 2, 8, 16)}).to_dict()
    assert (result["before"]["loads"], result["after"]["loads"], result["verified"]) == (False, True, True)
    assert {"convert-opset", "freeze-shapes"} <= {entry["rule"] for entry in result["applied"]}
    assert onnx.load("old.onnx").opset_import[0].version == 19
