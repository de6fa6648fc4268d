"""ONNX Runtime's WebGPU provider, and LiteRT's accelerator, which only the CompiledModel API reaches."""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_void_p
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.runtimes.worker.base import Session, package_version
from graphfit.runtimes.worker.litert import PlanReader, by_name, in_order
from graphfit.runtimes.worker.ort import OrtSession

GPU = 2


class WebGpuSession(OrtSession):
    plugin = "onnxruntime_ep_webgpu"

    def __init__(self, model: Path, options: dict[str, str]) -> None:
        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        super().__init__(model, options)


def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(str(import_module("ai_edge_litert").__file__)).with_name(name)))


def _constant(kind: Any, value: Any) -> Any:
    """A C getter of an accelerator's property."""

    def get(_accelerator: Any, result: Any) -> int:
        result[0] = value
        return 0

    return CFUNCTYPE(c_int, c_void_p, POINTER(kind))(get)


class GpuSession(Session):
    forks = True

    def __init__(self, model: Path, options: dict[str, str]) -> None:
        super().__init__(model, options)
        _library("libLiteRtWebGpuAccelerator.so")  # Once loaded, it is found by its bare name.
        self.api = _library("libLiteRt.so")
        self.compiled: Any = None

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return package_version("ai-edge-litert")

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self.api, name)(*arguments)
        if status:
            raise RuntimeError(f"{name} failed with status {status}")

    def _new(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self._call(name, *arguments, byref(handle))
        return handle

    def _register(self, environment: c_void_p, reader: PlanReader) -> None:
        """Pose as a second GPU accelerator, whose turn comes after the real one's."""
        no_cleanup = CFUNCTYPE(None, c_void_p)(lambda _delegate: None)

        def wrap(*arguments: Any) -> int:
            return int(
                self.api.LiteRtWrapDelegate(c_void_p(reader.address), no_cleanup, c_void_p(arguments[-1]))
            )

        self.callbacks = {
            "LiteRtSetAcceleratorGetName": _constant(c_char_p, b"plan reader"),
            "LiteRtSetAcceleratorGetVersion": _constant(c_int, 1),
            "LiteRtSetAcceleratorGetHardwareSupport": _constant(c_int, GPU),
            "LiteRtSetDelegateFunction": CFUNCTYPE(c_int, *[c_void_p] * 5)(wrap),
        }
        accelerator = self._new("LiteRtCreateAccelerator")
        for setter, callback in self.callbacks.items():
            self._call(setter, accelerator, callback)
        self._call("LiteRtRegisterAccelerator", environment, accelerator, None, None)

    def verdict(self) -> dict[str, Any]:
        if "skip_verdict" in self.options:
            return {}
        self.reader = PlanReader()
        environment = self._new("LiteRtCreateEnvironment", 0, None)
        self._register(environment, self.reader)
        model = self._new("LiteRtCreateModelFromFile", environment, bytes(self.model))
        settings = self._new("LiteRtCreateOptions")
        # Allowing the CPU would let XNNPACK hide what the GPU left. The call then fails if anything
        # is left, but only after the plan has been read.
        self._call("LiteRtSetOptionsHardwareAccelerators", settings, GPU)
        self.api.LiteRtCreateCompiledModel(environment, model, settings, byref(c_void_p()))
        return {"plan": self.reader.main_plan()}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.hardware_accelerator import HardwareAccelerator
        from ai_edge_litert.interpreter import Interpreter

        if self.compiled is None:
            units = HardwareAccelerator.GPU
            if self.options.get("strict") != "1":
                units |= HardwareAccelerator.CPU
            self.compiled = CompiledModel.from_file(str(self.model), hardware_accel=units)
            self.buffers = self.compiled.create_input_buffers(0), self.compiled.create_output_buffers(0)
            self.inputs, self.outputs, self.orders = _interface(Interpreter(str(self.model)), self.compiled)
        values = in_order(feed, [detail["name"] for detail in self.inputs])
        for position, detail in enumerate(self.inputs):
            self.buffers[0][self.orders[0].index(detail["index"])].write(np.array(values[position]))
        self.compiled.run_by_index(0, *self.buffers)
        results = [
            self.buffers[1][self.orders[1].index(detail["index"])]
            .read(int(np.prod(detail["shape"])), detail["dtype"])
            .reshape(detail["shape"])
            for detail in self.outputs
        ]
        return by_name([detail["name"] for detail in self.outputs], results)


def _interface(interpreter: Any, compiled: Any) -> tuple[Any, Any, list[list[int]]]:
    """The graph's inputs and outputs, and their tensors in the order of the compiled model's buffers."""
    sides = interpreter.get_input_details(), interpreter.get_output_details()
    signatures = interpreter._get_full_signature_list()
    if not signatures:
        return *sides, [[detail["index"] for detail in side] for side in sides]
    first = compiled.get_signature_by_index(0)
    tensors = signatures[first["key"]]
    return *sides, [[tensors[side][name] for name in first[side]] for side in ("inputs", "outputs")]
