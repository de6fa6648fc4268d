"""Rockchip's RKNN toolkit: its compiler, and its simulator for the outputs."""

from __future__ import annotations

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.runtimes.worker.base import Session, package_version


class RknnSession(Session):
    forks = True

    def __init__(self, model: Path, options: dict[str, str]) -> None:
        from rknn.api import RKNN

        super().__init__(model, options)
        self.started = False
        # The verdict is the layer table that the verbose compiler prints.
        self.toolkit = RKNN(verbose=True)
        scaling = {f"{key}_values": [json.loads(options[key])] for key in ("mean", "std") if key in options}
        self.toolkit.config(target_platform=options.get("chip", "rk3588"), **scaling)
        if self.toolkit.load_onnx(model=str(model)) or self.toolkit.build(do_quantization=False):
            raise RuntimeError("the RKNN compiler failed")
        if "compile_to" in options and self.toolkit.export_rknn(options["compile_to"]):
            raise RuntimeError("the RKNN compiler could not write the model")

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return package_version("rknn-toolkit2")

    @classmethod
    def preload(cls) -> None:
        for module in ("rknn.api", "onnx", "onnxruntime", "torch"):
            import_module(module)

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        import onnx

        if not self.started and self.toolkit.init_runtime():
            raise RuntimeError("the RKNN simulator did not start")
        self.started = True
        graph = onnx.load(str(self.model), load_external_data=False).graph
        inputs = [np.array(feed[value.name]) for value in graph.input if value.name in feed]
        # Left to itself, the simulator takes every 4-D input for NHWC.
        values = self.toolkit.inference(inputs=inputs, data_format=["nchw"] * len(inputs))
        if values is None:
            raise RuntimeError("the RKNN simulator gave no outputs")
        return {output.name: values[index] for index, output in enumerate(graph.output)}
