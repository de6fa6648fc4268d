"""Models on which rewriters are known to go wrong, judged by an independent script, where that is at hand."""

import json
import subprocess
import sys

import onnx
import pytest

import graphfit
from tests.support import SHARED

pytestmark = pytest.mark.skipif(not (SHARED / "traps").is_dir(), reason="the shared traps are not here")


@pytest.mark.parametrize("target", ["qnn-htp", "nnapi"])
def test_every_trap_keeps_its_results_and_loses_what_it_can(tmp_path, monkeypatch, target):
    subprocess.run([sys.executable, SHARED / "traps" / "make_traps.py", tmp_path], check=True)
    monkeypatch.syspath_prepend(SHARED / "traps")
    from compare import compare

    faults, kept = {}, {}
    for case in json.loads((tmp_path / "cases.json").read_text()):
        name = case["name"]
        before, after = tmp_path / f"{name}.onnx", tmp_path / "fixed" / f"{name}.onnx"
        result = graphfit.fix(before, target, after, shapes=case["shapes"])
        is_unchanged = after.read_bytes() == before.read_bytes()
        if (
            fault := result.left_out
            or result.notes
            or (not is_unchanged and compare(before, after, case["shapes"]))
        ):
            faults[name] = fault
        elif again := graphfit.fix(after, target, dry_run=True).applied:
            faults[name] = again
        if left := {node.op_type for node in onnx.load(after).graph.node} & set(case["absent"]):
            kept[name] = left
    assert faults == {}
    assert kept == {}
