"""ai-edge-quantizer, in the child process. The option `job` holds a step and its settings as JSON."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.runtimes.worker.base import Session, package_version

#: A 16-bit tensor gives up one bit for values that the samples did not reach.
HEADROOM = 2


class EdgeQuantizer(Session):
    def __init__(self, model: Path, options: dict[str, str]) -> None:
        super().__init__(model, options)
        from ai_edge_litert.tools import flatbuffer_utils

        job = json.loads(options["job"])
        tree = flatbuffer_utils.read_model(str(model))
        has_signature = bool(tree.signatureDefs)
        # The calibrator can only feed a model through a signature.
        tree.signatureDefs = [tree.signatureDefs[0] if has_signature else _signature(tree)]
        data = bytes(flatbuffer_utils.convert_object_to_bytearray(tree))
        if job["step"] == "calibrate":
            _calibrate(tree, data, job)
            return
        _quantize(data, job)
        if not has_signature:
            tree = flatbuffer_utils.read_model(job["output"])
            tree.signatureDefs = []
            Path(job["output"]).write_bytes(flatbuffer_utils.convert_object_to_bytearray(tree))

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return package_version("ai-edge-quantizer")


def _calibrate(tree: Any, data: bytes, job: dict[str, Any]) -> None:
    from ai_edge_quantizer import calibrator
    from ai_edge_quantizer.utils import qsv_utils

    (signature,) = tree.signatureDefs
    tensors = tree.subgraphs[signature.subgraphIndex].tensors
    aliases = {tensors[entry.tensorIndex].name.decode(): entry.name.decode() for entry in signature.inputs}
    feeds = []
    for path, names in job["feeds"]:
        with np.load(path) as arrays:
            feeds.append({aliases[name]: arrays[f"arr_{index}"] for index, name in enumerate(names)})
    # The default is a moving average, which in a short run hardly moves from the first sample's range.
    watcher = calibrator.Calibrator(data, num_threads=1, qsv_update_func=qsv_utils.min_max_update)
    watcher.calibrate({signature.signatureKey.decode(): feeds}, _recipe(job))
    found = watcher.get_model_qsvs()
    ranges = {name: [each[edge].tolist() for edge in ("min", "max")] for name, each in found.items() if each}
    Path(job["ranges"]).write_text(json.dumps(ranges))


def _quantize(data: bytes, job: dict[str, Any]) -> None:
    from ai_edge_quantizer import quantizer

    ranges = {
        name: {"min": np.array(low, np.float32), "max": np.array(high, np.float32)}
        for name, (low, high) in json.loads(Path(job["ranges"]).read_text()).items()
    }
    for name in ranges.keys() & set(job["wide_tensors"]):
        ranges[name] = {edge: value * HEADROOM for edge, value in ranges[name].items()}
    tool = quantizer.Quantizer(bytearray(data), _recipe(job).get_quantization_recipe())
    result = tool.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
    Path(job["output"]).write_bytes(result.quantized_model)


def _recipe(job: dict[str, Any]) -> Any:
    from ai_edge_quantizer import qtyping, recipe_manager

    recipe, everything = recipe_manager.RecipeManager(), qtyping.TFLOperationName.ALL_SUPPORTED
    granularity = getattr(qtyping.QuantGranularity, "CHANNELWISE" if job["per_channel"] else "TENSORWISE")
    activations, weights = (int(job[role].removeprefix("int")) for role in ("activations", "weights"))
    recipe.add_static_config(".*", everything, activations, weights, granularity)
    if job["raised"]:
        recipe.add_static_config(_scope(job["raised"]), everything, 16, weights, granularity)
        # The caller's tensors take the type of the layer beside them.
        if job["wide_inputs"]:
            recipe.add_static_config(".*", qtyping.TFLOperationName.INPUT, 16, weights, granularity)
        if job["wide_outputs"]:
            recipe.add_static_config(".*", qtyping.TFLOperationName.OUTPUT, 16, weights, granularity)
    if job["exclude"]:
        recipe.add_quantization_config(_scope(job["exclude"]), everything, algorithm_key="no_quantize")
    if job["byte_inputs"]:
        recipe.add_quantization_config(".*", qtyping.TFLOperationName.INPUT, algorithm_key="no_quantize")
    if job["float_outputs"]:
        recipe.add_quantization_config(".*", qtyping.TFLOperationName.OUTPUT, algorithm_key="no_quantize")
    return recipe


def _scope(nodes: list[str]) -> str:
    return f"^({'|'.join(map(re.escape, nodes))});"


def _signature(tree: Any) -> Any:
    from ai_edge_litert import schema_py_generated as schema

    def entries(prefix: str, indices: Any) -> list[Any]:
        made = [schema.TensorMapT() for _ in indices]
        for position, entry in enumerate(made):
            entry.name, entry.tensorIndex = f"{prefix}_{position}".encode(), int(indices[position])
        return made

    signature, graph = schema.SignatureDefT(), tree.subgraphs[0]
    signature.signatureKey, signature.subgraphIndex = b"serving_default", 0
    signature.inputs, signature.outputs = entries("input", graph.inputs), entries("output", graph.outputs)
    return signature
