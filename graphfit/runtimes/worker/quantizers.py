"""The quantisers. Each takes a job as JSON in the option `job`, and writes the model that it names."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .base import Session, package_version

PER_CHANNEL_OPSET = 13
SMALLEST_RANGE = 1e-4


def _feeds(job: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for path, names in job["feeds"]:
        with np.load(path) as arrays:
            yield {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}


class _Reader:
    """ONNX Runtime's CalibrationDataReader."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._feeds = _feeds(job)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


class OrtQuantizer(Session):
    def __init__(self, model: Path, options: dict[str, str]) -> None:
        super().__init__(model, options)
        from onnxruntime import quantization

        job = json.loads(options["job"])
        prepared = self._prepare(Path(job["output"]).with_name("prepared.onnx"))
        quantization.quantize(prepared, job["output"], self._configure(prepared, job))

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        import onnxruntime

        return {"onnxruntime": onnxruntime.__version__}

    def _prepare(self, path: Path) -> str:
        """Fold constants and batch normalisation, which the quantiser would take for computation."""
        import onnx
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        settings.optimized_model_filepath = str(path)
        # These would rework the DequantizeLinear of a uint8 input, or give two layers one weight.
        settings.add_session_config_entry("session.disable_quant_qdq", "1")
        onnxruntime.InferenceSession(
            str(self.model), settings, ["CPUExecutionProvider"], disabled_optimizers=["ConstantSharing"]
        )
        proto = onnx.load(path)
        declared = {entry.domain for entry in onnx.load(self.model, load_external_data=False).opset_import}
        used = declared | {"", *(node.domain for node in proto.graph.node)}
        kept = [(entry.domain, entry.version) for entry in proto.opset_import if entry.domain in used]
        del proto.opset_import[:]
        proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in kept)
        if dict(kept).get("", PER_CHANNEL_OPSET) < PER_CHANNEL_OPSET:
            proto = onnx.version_converter.convert_version(proto, PER_CHANNEL_OPSET)
            proto.ir_version = max(proto.ir_version, 7)
        onnx.save(proto, path)
        return str(path)

    def _configure(self, model: str, job: dict[str, Any]) -> Any:
        from onnxruntime import quantization
        from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

        def kind(name: str) -> Any:
            return getattr(quantization.QuantType, "Q" + name.title().replace("Uint", "UInt"))

        common = {"weight_type": kind(job["weights"]), "per_channel": job["per_channel"]}
        if job["form"] == "dynamic":
            return quantization.DynamicQuantConfig(**common)
        methods = {"minmax": "MinMax", "percentile": "Percentile", "entropy": "Entropy"}
        config = (get_qnn_qdq_config if job["for_qnn"] else quantization.get_qdq_config)(
            model,
            _Reader(job),
            calibrate_method=getattr(quantization.CalibrationMethod, methods[job["calibration"]]),
            activation_type=kind(job["activations"]),
            activation_symmetric=job["symmetric_activations"],
            weight_symmetric=job["symmetric_weights"],
            nodes_to_exclude=job["exclude"] or None,
            **common,
        )
        config.extra_options["MinimumRealRange"] = SMALLEST_RANGE
        if job["form"] == "qoperator":
            config.quant_format = quantization.QuantFormat.QOperator
        return config


class EdgeQuantizer(Session):
    def __init__(self, model: Path, options: dict[str, str]) -> None:
        super().__init__(model, options)
        from ai_edge_litert.tools import flatbuffer_utils
        from ai_edge_quantizer import calibrator, quantizer
        from ai_edge_quantizer.utils import qsv_utils

        job = json.loads(options["job"])
        tree = flatbuffer_utils.read_model(str(model))
        has_signature = bool(tree.signatureDefs)
        # The calibrator can only feed a model through a signature.
        signature = tree.signatureDefs[0] if has_signature else _signature(tree)
        tree.signatureDefs = [signature]
        tensors = tree.subgraphs[signature.subgraphIndex].tensors
        aliases = {
            tensors[entry.tensorIndex].name.decode(): entry.name.decode() for entry in signature.inputs
        }
        feeds = [{aliases[name]: value for name, value in feed.items()} for feed in _feeds(job)]

        data, recipe = bytes(flatbuffer_utils.convert_object_to_bytearray(tree)), _recipe(job)
        # The default is a moving average, which in a short run hardly moves from the first sample's range.
        watcher = calibrator.Calibrator(data, num_threads=1, qsv_update_func=qsv_utils.min_max_update)
        watcher.calibrate({signature.signatureKey.decode(): feeds}, recipe)
        tool, ranges = (
            quantizer.Quantizer(bytearray(data), recipe.get_quantization_recipe()),
            watcher.get_model_qsvs(),
        )
        result = tool.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
        Path(job["output"]).write_bytes(result.quantized_model)
        if not has_signature:
            tree = flatbuffer_utils.read_model(job["output"])
            tree.signatureDefs = []
            Path(job["output"]).write_bytes(flatbuffer_utils.convert_object_to_bytearray(tree))

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return package_version("ai-edge-quantizer")


def _recipe(job: dict[str, Any]) -> Any:
    from ai_edge_quantizer import qtyping, recipe_manager

    recipe, everything = recipe_manager.RecipeManager(), qtyping.TFLOperationName.ALL_SUPPORTED
    granularity = getattr(qtyping.QuantGranularity, "CHANNELWISE" if job["per_channel"] else "TENSORWISE")
    bits = [int(job[role].removeprefix("int")) for role in ("activations", "weights")]
    recipe.add_static_config(".*", everything, *bits, granularity)
    for name in job["exclude"]:
        recipe.add_quantization_config(f"^{re.escape(name)};", everything, algorithm_key="no_quantize")
    return recipe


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
