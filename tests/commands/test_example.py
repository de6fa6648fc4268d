import pytest

import graphfit
from examples.camera_model import camera_model
from examples.my_npu import run as my_npu
from graphfit.profiles import load_profile
from graphfit.runtimes import Toolchain

SHAPES = {"frame": (1, 128, 128, 3)}


def test_the_real_compiler_cuts_the_frozen_example_and_takes_the_fixed_one_whole():
    pytest.importorskip("onnxruntime_qnn")
    frozen = graphfit.fix(camera_model(), "qnn-htp", shapes=SHAPES, select=["fold-constants"])
    fixed = graphfit.fix(camera_model(), "qnn-htp", shapes=SHAPES)
    settings = load_profile("qnn-htp", "onnx").toolchain
    with Toolchain(settings.adapter, settings.options) as qnn:
        before, after = (qnn.place(result.model.SerializeToString()) for result in (frozen, fixed))
    assert before.partitions == frozen.after.partitions > 2
    assert "Softsign" in {node.op for node in before.cpu}
    assert (after.partitions, list(after.cpu), fixed.ok) == (1, [], True)


def test_the_users_own_rule_cures_the_users_own_target():
    result = my_npu.main()
    assert "softsign-without-division" in {entry.rule for entry in result.applied}
    assert (result.after.target, result.after.cpu) == ("my-npu", ())
