"""The NPU of a board, through RKNN-Toolkit-Lite2. It reports a failure only by a status and its log."""

from __future__ import annotations

import json
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.runtimes.worker.base import Session, package_version


class LiteSession(Session):
    """The option `compiled` holds what the compiler said, and the model's inputs and outputs."""

    def __init__(self, model: Path, options: dict[str, str]) -> None:
        super().__init__(model, options)
        self.compiled = json.loads(options["compiled"])
        if not self.compiled["placement"]["loads"]:
            return
        lite = import_module("rknnlite.api").RKNNLite
        self.npu = lite()
        cores = getattr(lite, f"NPU_CORE_{options['npu_cores'].upper()}")
        if self.npu.load_rknn(str(model)) or self.npu.init_runtime(core_mask=cores):
            raise RuntimeError("the board's NPU did not load the model")

    def __del__(self) -> None:
        if hasattr(self, "npu"):
            self.npu.release()  # The NPU's memory is not freed with the object.

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return package_version("rknn-toolkit-lite2")

    @classmethod
    def preload(cls) -> None:
        import_module("rknnlite.api")

    def verdict(self) -> dict[str, Any]:
        said = self.npu.get_sdk_version() if hasattr(self, "npu") else ""
        found = dict(re.findall(r"(API|DRV): \D*(\d+(?:\.\d+)+)", said or ""))
        return {"placement": self.compiled["placement"], "board": found}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        if not hasattr(self, "npu"):
            raise RuntimeError(self.compiled["placement"]["error"])
        inputs = [np.asarray(feed[name]) for name in self.compiled["inputs"]]
        # The runtime takes every 4-D input with the model's second axis last.
        values = self.npu.inference(
            inputs=[np.moveaxis(each, 1, 3).copy() if each.ndim == 4 else each for each in inputs]
        )
        if values is None:
            raise RuntimeError("the board's NPU gave no outputs")
        return {
            name: values[index].reshape(shape or values[index].shape).astype(dtype, copy=False)
            for index, (name, shape, dtype) in enumerate(self.compiled["outputs"])
        }
