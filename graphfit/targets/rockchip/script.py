"""The part of a bundle's run.py that starts the NPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphfit.building.script.bundle import NotAcceleratedError


def open_model(path: str, manifest: dict[str, Any], options: dict[str, str]) -> Any:
    """The option `npu_cores` is auto, all, 0, 1, 2, 0_1 or 0_1_2."""
    try:
        from rknnlite.api import RKNNLite
    except ImportError as error:
        raise NotAcceleratedError(f"{error}; the board needs {manifest['needs']}") from error
    npu, cores = RKNNLite(), getattr(RKNNLite, f"NPU_CORE_{options['npu_cores'].upper().replace(',', '_')}")
    # It has no other place to run, and reports a failure only by its status and its log.
    if npu.load_rknn(path) or npu.init_runtime(core_mask=cores):
        raise NotAcceleratedError(f"the NPU did not load a model for {manifest['chip']}; see the log above")

    def run(inputs: list[Any]) -> list[Any]:
        # The runtime takes every 4-D input with the model's second axis last.
        steps = manifest["inputs"][0]["preprocessing"]
        if not (steps and steps["compiled_in"]):
            inputs = [np.moveaxis(each, 1, 3).copy() if each.ndim == 4 else each for each in inputs]
        outputs = npu.inference(inputs=inputs)
        if outputs is None:
            raise NotAcceleratedError("the NPU gave no outputs; see the log above")
        return [
            outputs[index].reshape(spec["shape"]).astype(spec["dtype"], copy=False)
            for index, spec in enumerate(manifest["outputs"])
        ]

    return run
