"""`fix --prove`, against a compiler that does not do what its profile says."""

import json
import sys

import numpy as np
import pytest

import graphfit
from graphfit.errors import InputError
from graphfit.report.fix import render
from graphfit.report.terminal import Terminal
from tests.cli_support import BASIC_OPS, sandwich, toy_target
from tests.support import parse

COMPILER = """
import itertools, json, sys, time, onnx
path, refused, fatal = sys.argv[1:]
nodes = onnx.load(path).graph.node
makers = {node.output[0]: node.op_type for node in nodes}
if fatal == "hang":
    time.sleep(60)
if any(f"{makers.get(node.input[0])}>{node.op_type}" == fatal for node in nodes):
    print(json.dumps({"ok": False, "error": "internal error 17"}))
else:
    runs = [taken for taken, _ in itertools.groupby(node.op_type not in refused.split() for node in nodes)]
    cpu = [{"name": n.name or n.output[0], "op": n.op_type} for n in nodes if n.op_type in refused.split()]
    print(json.dumps({"ok": True, "partitions": sum(runs), "cpu": cpu}))
"""


def target(folder, refused="-", fatal="-", ops=f"{BASIC_OPS} Softsign Tanh"):
    (folder / "compiler.py").write_text(COMPILER)
    command = json.dumps([sys.executable, str(folder / "compiler.py"), "{model}", refused, fatal])
    return toy_target(folder, ops, f'[toolchain]\nadapter = "command"\ncommand = {command}')


def ops(model):
    return [node.op_type for node in model.graph.node]


def test_what_the_toolchain_really_refuses_is_cured(tmp_path):
    lenient = target(tmp_path, refused="Softsign")
    assert graphfit.fix(sandwich(), lenient).applied == ()
    result = graphfit.fix(sandwich(), lenient, tmp_path / "out.onnx", prove=True)
    assert [entry.rule for entry in result.applied] == ["decompose-softsign"]
    proof = result.to_dict()["proof"]
    assert (proof["real"], proof["partitions"], proof["cpu"]) == (True, 1, [])
    assert 2 <= proof["compiles"] <= 3
    assert result.ok and result.verified
    assert "the placement after is real" in render(result, Terminal.of_stdout())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["compiler.py", "out.onnx", "toy.toml"]


def test_a_real_island_with_no_cure_is_an_error(tmp_path):
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) [act] b = Sin(a) y = Relu(b) }")
    result = graphfit.fix(model, target(tmp_path, refused="Sin", ops="Relu Sin"), prove=True)
    assert (result.before.partitions, result.after.partitions, result.ok) == (1, 2, False)
    assert [(entry.name, entry.place) for entry in result.after.cpu] == [("act", "island")]
    assert [finding.code for finding in result.after.findings if finding.severity == "error"] == ["GF101"]


def test_an_island_that_the_toolchain_takes_is_no_error(tmp_path):
    model = parse("(float[4] x) => (float[4] y) { a = Relu(x) b = Sin(a) y = Relu(b) }")
    result = graphfit.fix(model, target(tmp_path, ops="Relu"), prove=True)
    assert (result.before.partitions, result.after.partitions, result.ok) == (2, 1, True)


def test_a_model_that_is_placed_better_as_given_is_left_so(tmp_path):
    contrary = target(tmp_path, refused="Abs", ops=BASIC_OPS)
    assert "Abs" in ops(graphfit.fix(sandwich(), contrary, select=["decompose-softsign"]).model)
    result = graphfit.fix(sandwich(), contrary, prove=True, select=["decompose-softsign"])
    assert (result.applied, result.after.partitions, result.ok, result.verified) == ((), 1, True, True)


def test_a_failure_is_traced_to_its_nodes_and_cured(tmp_path):
    chain = ["Relu", "Abs", "Relu", "Abs", "Tanh", "Softsign", "Relu", "Abs"]
    body = " ".join(f"t{index + 1} = {op}(t{index})" for index, op in enumerate(chain))
    model = parse(f"(float[4] t0) => (float[4] t8) {{ {body} }}")
    fragile = target(tmp_path, fatal="Tanh>Softsign")
    result = graphfit.fix(model, fragile, prove=True, select=["decompose-softsign"])
    assert result.ok and result.verdicts[0].proof.placement.whole
    assert "Softsign" not in ops(result.model)

    result = graphfit.fix(model, fragile, prove=True, select=["drop-no-op"])
    assert (result.after.loads, result.ok) == (False, False)
    assert {name for finding in result.after.findings for name in finding.nodes} == {"t5", "t6"}


def test_a_toolchain_that_hangs_proves_nothing(tmp_path):
    result = graphfit.fix(sandwich(), target(tmp_path, fatal="hang"), prove=True, prove_time=1)
    assert (result.to_dict()["proof"]["real"], result.ok) == (False, False)
    assert "GF905" in [finding.code for finding in result.after.findings]


def test_a_target_with_no_toolchain_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(graphfit.GraphfitError, match="names no toolchain"):
        graphfit.fix(sandwich(), toy_target(tmp_path), tmp_path / "out.onnx", prove=True)
    assert not (tmp_path / "out.onnx").exists()
    with pytest.raises(InputError, match="--prove-time"):
        graphfit.fix(sandwich(), toy_target(tmp_path), prove=True, prove_time=np.nan)
