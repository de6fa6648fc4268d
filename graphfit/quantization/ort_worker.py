"""ONNX Runtime's quantiser, in the child process. The option `job` holds a step and its settings as JSON."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.runtimes.worker.base import Session

SMALLEST_RANGE = 1e-4
#: Before this opset, only ONNX Runtime's own operators have 4-bit and 16-bit integers.
WIDE_OPSET = 21
#: A 16-bit tensor gives up one bit, so that values beyond the calibrated range are not cut off.
HEADROOM = 2.0
#: Where one token sets a range as wide as this, the others cannot spare that bit.
OUTLIER = 500.0
BOUNDED = ("Softmax", "Clip", "HardSigmoid", "Sigmoid", "Tanh")
#: Their inputs after the first are parameters, whose types do not follow the activations'.
PARAMETERIZED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization")
NORMS = ("LayerNormalization", "InstanceNormalization", "RMSNormalization")
MOVERS = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Gather", "Split", "Pad")
SHARE_SCALES = (*MOVERS, "Resize", "MaxPool", "AveragePool", "GatherElements")
NEVER_QUANTIZED = {"Cast", "Shape", "QuantizeLinear", "DequantizeLinear"}


class OrtQuantizer(Session):
    def __init__(self, model: Path, options: dict[str, str]) -> None:
        super().__init__(model, options)
        job = json.loads(options["job"])
        {"fold": _fold, "calibrate": _calibrate, "quantize": _quantize}[job["step"]](model, job)

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        import onnxruntime

        return {"onnxruntime": onnxruntime.__version__}


def _fold(model: Path, job: dict[str, Any]) -> None:
    """Fold constants, biases and batch normalisation, which the quantiser would take for computation."""
    import onnx
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = job["output"]
    # These would rework the DequantizeLinear of a uint8 input, or give two layers one weight.
    settings.add_session_config_entry("session.disable_quant_qdq", "1")
    onnxruntime.InferenceSession(
        str(model), settings, ["CPUExecutionProvider"], disabled_optimizers=["ConstantSharing"]
    )
    proto = onnx.load(job["output"])
    declared = {entry.domain for entry in onnx.load(model, load_external_data=False).opset_import}
    used = declared | {"", *(node.domain for node in proto.graph.node)}
    kept = [(entry.domain, entry.version) for entry in proto.opset_import if entry.domain in used]
    del proto.opset_import[:]
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in kept)
    _name_nodes(proto.graph)
    onnx.save(proto, job["output"])


def _name_nodes(graph: Any) -> None:
    """The quantiser tells nodes apart by their names."""
    taken = set()
    for node in graph.node:
        node.name = node.name or node.output[0]
        while node.name in taken:
            node.name += "_"
        taken.add(node.name)


class _Reader:
    """ONNX Runtime's CalibrationDataReader."""

    def __init__(self, feeds: list[tuple[str, list[str]]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, Any] | None:
        for path, names in self._feeds:
            with np.load(path) as arrays:
                return {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}
        return None


def _calibrate(model: Path, job: dict[str, Any]) -> None:
    from onnxruntime.quantization import CalibrationMethod, create_calibrator

    methods = {"minmax": "MinMax", "percentile": "Percentile", "entropy": "Entropy"}
    calibrator = create_calibrator(
        model,
        augmented_model_path=str(Path(job["ranges"]).with_suffix(".onnx")),
        calibrate_method=getattr(CalibrationMethod, methods[job["calibration"]]),
    )
    calibrator.collect_data(_Reader(job["feeds"]))
    found = calibrator.compute_data()
    ranges = {name: [np.asarray(edge).item() for edge in found[name].range_value] for name in found}
    Path(job["ranges"]).write_text(json.dumps(ranges))


def _kind(name: str) -> Any:
    from onnxruntime.quantization import QuantType

    return getattr(QuantType, "Q" + name.title().replace("Uint", "UInt"))


def _quantize(model: Path, job: dict[str, Any]) -> None:
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.calibrate import TensorsData
    from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer
    from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
    from onnxruntime.quantization.quant_utils import QuantizationMode, save_and_reload_model_with_shape_infer

    weights, activations = _kind(job["weights"]), _kind(job["activations"])
    if job["form"] == "dynamic":
        quantization.quantize_dynamic(
            model, job["output"], weight_type=weights, per_channel=job["per_channel"]
        )
        return
    proto, ranges = onnx.load(model), json.loads(Path(job["ranges"]).read_text())
    _name_nodes(proto.graph)
    if job["unrounded"] and (job["exclude"] or job["refines"]):
        unrounded = onnx.load(job["unrounded"]).graph
        for _, operands in _rounded_operands(proto.graph, unrounded, set(job["exclude"])):
            for pair in operands:
                _restore(*pair)
        for node, operands in _rounded_operands(
            proto.graph, unrounded, set(job["raised"] if job["refines"] else ())
        ):
            job["raised"] += _refine(proto.graph, node, operands, ranges)
    _unshare_constants(proto.graph)
    _widen_ranges(proto.graph, ranges, job)
    plan = _Plan(proto.graph, ranges, job)
    opset = next(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    is_wide = bool(job["raised"]) or not all("8" in job[role] for role in ("activations", "weights"))
    extra = {
        "MinimumRealRange": SMALLEST_RANGE,
        "ActivationSymmetric": job["symmetric_activations"],
        "WeightSymmetric": job["symmetric_weights"],
        "ForceQuantizeNoInputCheck": True,
        "UseQDQContribOps": is_wide and opset < WIDE_OPSET,
        "TensorQuantOverrides": plan.overrides if job["form"] == "qdq" else {},
    }
    edges = {name: tuple(np.array(edge, np.float32) for edge in pair) for name, pair in ranges.items()}
    ops = sorted({node.op_type for node in proto.graph.node} - NEVER_QUANTIZED)
    first = save_and_reload_model_with_shape_infer(proto), job["per_channel"], False
    rest: tuple[Any, ...] = (
        weights,
        activations,
        TensorsData(quantization.CalibrationMethod.MinMax, edges),
        [],
        plan.excluded,
        ops,
    )
    if job["form"] == "qdq":
        quantizer = QDQQuantizer(*first, *rest, extra)
    else:
        quantizer = ONNXQuantizer(*first, QuantizationMode.QLinearOps, True, *rest, extra)
    _unshare_conversions(quantizer.quantize_model().graph, set(job["exclude"]))
    quantizer.model.save_model_to_file(job["output"], False)


def _widen_ranges(graph: Any, ranges: dict[str, list[float]], job: dict[str, Any]) -> None:
    """Some 16-bit kernels are wrong if their result has too fine a scale."""
    for node in graph.node:
        least, name = job["least_ranges"].get(node.op_type), node.output[0]
        if least and name in ranges and ("16" in job["activations"] or node.name in job["raised"]):
            low, high = ranges[name]
            ranges[name] = [low, max(high, min(low, 0) + least)]


def _rounded_operands(
    graph: Any, unrounded: Any, names: Container[str]
) -> Iterator[tuple[Any, list[tuple[Any, Any]]]]:
    """Each named layer that was rounded, with its weights and its bias: as they are, and as they were."""
    new, old = ({each.name: each for each in side.initializer} for side in (graph, unrounded))
    operands = {node.name: node.input for node in unrounded.node}
    for node in list(graph.node):
        before = operands.get(node.name)
        if node.name in names and node.op_type in PARAMETERIZED and before and before[1] != node.input[1]:
            yield node, [(new[a], old[b]) for a, b in zip(node.input[1:], before[1:], strict=True) if a]


def _restore(tensor: Any, exact: Any) -> None:
    name = tensor.name
    tensor.CopyFrom(exact)
    tensor.name = name


def _refine(
    graph: Any, node: Any, operands: list[tuple[Any, Any]], ranges: dict[str, list[float]]
) -> list[str]:
    """Add a second layer with what rounding took from the weights. Gives the names of the new nodes."""
    from onnx.helper import make_node
    from onnx.numpy_helper import from_array, to_array

    (weights, exact), output = operands[0], node.output[0]
    coarse, fine, rest = f"{output}/coarse", f"{output}/fine", f"{weights.name}/rest"
    graph.initializer.append(from_array(to_array(exact) - to_array(weights), rest))
    for bias in operands[1:]:
        _restore(*bias)
    second = make_node(node.op_type, [node.input[0], rest], [fine], f"{node.name}/fine")
    second.attribute.extend(node.attribute)
    total = make_node("Add", [coarse, fine], [output], f"{node.name}/sum")
    node.output[0] = coarse
    at = next(index for index, each in enumerate(graph.node) if each.name == node.name)
    graph.node.insert(at + 1, second)
    graph.node.insert(at + 2, total)
    peak = max(map(abs, ranges[output]))
    ranges[coarse], ranges[fine] = ranges[output], [-peak / 4, peak / 4]
    return [second.name, total.name]


def _unshare_conversions(graph: Any, in_float: Container[str]) -> None:
    """Give a float node its own DequantizeLinear. A compiler may take all readers of one for one kind."""
    uses = Counter(name for node in graph.node for name in node.input)
    shared = {n.output[0]: n for n in graph.node if n.op_type == "DequantizeLinear" and uses[n.output[0]] > 1}
    for node in [each for each in graph.node if each.name in in_float]:
        for at, name in enumerate(node.input):
            if name in shared and uses[name] > 1:
                uses[name] -= 1
                own = graph.node.add()
                own.CopyFrom(shared[name])
                own.name = own.output[0] = node.input[at] = f"{name}_{uses[name]}"


def _unshare_constants(graph: Any) -> None:
    """A constant is quantised once, and its readers may each need another type."""
    floats = {each.name: each for each in graph.initializer if each.data_type == each.FLOAT}
    for value in graph.input:
        floats.pop(value.name, None)
    uses: dict[str, int] = defaultdict(int)
    for node in graph.node:
        for at, name in enumerate(node.input):
            if name in floats:
                uses[name] += 1
                if uses[name] > 1:
                    copy = graph.initializer.add()
                    copy.CopyFrom(floats[name])
                    node.input[at] = copy.name = f"{name}_copy{uses[name]}"


class _Plan:
    """The quantiser's overrides: each node reads and writes its own type, with conversions between."""

    def __init__(self, graph: Any, ranges: dict[str, list[float]], job: dict[str, Any]) -> None:
        self._job, self._ranges, self._raised = job, ranges, set(job["raised"])
        self._constants = {each.name: each for each in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._excluded = set(job["exclude"])
        self.overrides: dict[str, list[dict[str, Any]]] = {}
        readers = defaultdict(list)
        for node in graph.node:
            self._keep_given_scale(node)
            if node.name in self._excluded or node.op_type in NEVER_QUANTIZED:
                continue
            for at, name in enumerate(node.input):
                if name in self._constants:
                    self._constant(node, at)
                else:
                    readers[name].append((node, self._reads(node, at)))
        for name in ranges:
            if name not in self.overrides and name not in self._constants:
                self._activation(name, readers[name])
        self.excluded = sorted(self._excluded)

    def _type_of(self, node: Any) -> str:
        return str(self._job["wide" if node.name in self._raised else "activations"])

    def _reads(self, node: Any, at: int) -> str:
        own = self._type_of(node)
        return own.replace("16", "8") if self._job["narrow_operands"].get(node.op_type) == at else own

    def _keep_given_scale(self, node: Any) -> None:
        """Bytes that the caller feeds have their scale already, and the quantiser cannot share that one."""
        from onnx.numpy_helper import to_array

        source = self._producers.get(node.input[0]) if node.op_type in SHARE_SCALES else None
        if source is None or source.op_type != "DequantizeLinear":
            return
        self._excluded.add(node.name)
        given = [to_array(self._constants[name]) for name in source.input[1:] if name in self._constants]
        if [each.size for each in given] == [1, 1] and given[1].dtype.name == self._type_of(node):
            scale, zero_point = (each.reshape(()) for each in given)
            fixed = {"quant_type": _kind(zero_point.dtype.name), "scale": scale, "zero_point": zero_point}
            self.overrides.update({name: [dict(fixed)] for name in node.output})

    def _constant(self, node: Any, at: int) -> None:
        name, job = node.input[at], self._job
        constant = self._constants[name]
        if constant.data_type != constant.FLOAT:
            return
        if node.op_type in NORMS:
            if at == 1:
                kind = job["norm_scales"] or job["weights"].replace("4", "8")
                self.overrides[name] = [{"quant_type": _kind(kind), "symmetric": kind.startswith("int")}]
        elif node.op_type not in PARAMETERIZED or at == 0:
            self.overrides[name] = [
                {"quant_type": _kind(self._type_of(node)), "symmetric": job["symmetric_activations"]}
            ]
        elif at == 1 and (
            node.op_type == "BatchNormalization" or (node.op_type == "MatMul" and len(constant.dims) != 2)
        ):
            self.overrides[name] = [{"quant_type": _kind(job["weights"].replace("4", "8"))}]

    def _activation(self, name: str, readers: list[tuple[Any, str]]) -> None:
        producer, wanted = self._producers.get(name), {kind for _, kind in readers}
        is_free = producer is None or producer.name in self._excluded or producer.op_type in NEVER_QUANTIZED
        if is_free:
            own = max(wanted, key=lambda kind: "16" in kind, default=self._job["activations"])
        else:
            own = self._type_of(producer)
        entry = {"quant_type": _kind(own), **self._range(name, own, producer)}
        if others := [(node.name, kind) for node, kind in readers if kind != own]:
            entry["convert"] = {"quant_type": _kind(others[0][1]), "recv_nodes": {node for node, _ in others}}
        self.overrides[name] = [entry]

    def _range(self, name: str, kind: str, producer: Any) -> dict[str, Any]:
        op = producer.op_type if producer is not None else ""
        if "16" not in kind:
            return {}
        if op in ("Sigmoid", "Tanh"):
            # Integer kernels compute these in fixed point, whatever the file says.
            is_unipolar = op == "Sigmoid" and kind == "uint16"
            zero_point = np.array(1 << 15 if kind == "uint16" and not is_unipolar else 0, kind)
            return {
                "scale": np.array(2.0 ** (-16 if is_unipolar else -15), np.float32),
                "zero_point": zero_point,
            }
        is_tight = self._job["has_outliers"] and max(map(abs, self._ranges[name])) > OUTLIER
        low, high = (
            np.array(edge * (1 if is_tight else HEADROOM), np.float32) for edge in self._ranges[name]
        )
        return {} if op in BOUNDED else {"rmin": low, "rmax": high}
