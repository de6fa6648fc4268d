"""Find the first layer at which two models part, by comparing the tensors that they have in common."""

import json
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array, Model, Node, Quantization, Tensor, Unknown
from graphfit.runtimes import CPU_ADAPTERS, Toolchain, open_toolchain
from graphfit.runtimes.model_files import ModelFiles, ModelSource
from graphfit.runtimes.placement import Values
from graphfit.validation.exactness import difference
from graphfit.validation.metrics import OutputError, dequantized, measure
from graphfit.validation.reference import AS_WRITTEN

CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "QUANTIZE", "DEQUANTIZE")
CLAMPS = ("Relu", "Clip")
#: Quantisation noise creeps up from layer to layer. A fault is a leap: to at least this share of the
#: signal, to this many times the noise that came in, and not dwarfed by a later leap.
LEAST_NOISE, LEAST_GROWTH, LEAST_SHARE_OF_LARGEST = 0.1, 2.5, 0.25


@dataclass(frozen=True)
class Parting:
    #: The node in the second model.
    layer: str
    op: str
    tensor: str
    cosine: float
    sqnr_db: float


@dataclass(frozen=True)
class Probe:
    """Where one value of the original can be read in the other model."""

    tensor: Tensor
    quantization: Quantization | None


def first_parting(
    old: tuple[Model, ModelSource, Values],
    new: tuple[Model, ModelSource, Values],
    exact: bool,
    target: Toolchain | None = None,
) -> Parting | None:
    """Each side is a model, its file and its feed. None if they share no tensor at which they part.

    With a `target`, the second model runs there, and only its floats are read.
    """
    produced = {tensor.name: tensor for tensor in _computed(new[0]) if tensor.is_float or not target}
    pairs = list(_pairs(old[0], produced, exact).items())
    if not pairs:
        return None
    expected = _read(*old, [tensor.name for tensor, _ in pairs])
    actual = _read(*new, [probe.tensor.name for _, probe in pairs], target)
    errors: dict[Tensor, tuple[Probe, OutputError]] = {}
    for tensor, probe in pairs:
        want, got = expected.get(tensor.name), actual.get(probe.tensor.name)
        # A rewrite may have kept a name for a tensor in another layout.
        if not (isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and want.shape == got.shape):
            continue
        real = dequantized(want, tensor.quantization), dequantized(got, probe.quantization)
        errors[tensor] = probe, measure(tensor.name, [real])
        if exact and difference(want, got):
            return _parting(*errors[tensor], CONVERSIONS)
    leap = None if exact else _first_leap(old[0], {tensor: error for tensor, (_, error) in errors.items()})
    return _parting(*errors[leap], CONVERSIONS + CLAMPS) if leap else None


def _computed(model: Model) -> Iterator[Tensor]:
    for node in model.graph.nodes:
        yield from (tensor for tensor in node.outputs if tensor and not tensor.is_constant)


def _pairs(old: Model, produced: dict[str, Tensor], exact: bool) -> dict[Tensor, Probe]:
    pairs = {}
    for tensor in _computed(old):
        if probe := _counterpart(tensor.name, produced):
            # A quantiser gives a layer the range of its activation, and so does the clipping itself.
            reader = tensor.only_consumer
            pairs[reader.output if not exact and reader and reader.op in CLAMPS else tensor] = probe
    return pairs


def _counterpart(name: str, produced: dict[str, Tensor]) -> Probe | None:
    if name in produced:
        tensor = produced[name]
        # What the next layer sees is the value after its round trip through integers.
        readers = [
            node for node in tensor.consumers if node.op == "QuantizeLinear" and node.inputs[0] is tensor
        ]
        restored = [
            node for first in readers for node in first.output.consumers if node.op == "DequantizeLinear"
        ]
        return Probe(restored[0].output, None) if restored else Probe(tensor, tensor.quantization)
    # ONNX Runtime's quantiser names the outputs of its integer operators so.
    stored = produced.get(f"{name}_quantized")
    if stored and stored.producer and stored.producer.op_type.startswith("QLinear"):
        operands = stored.producer.inputs
        at = 0 if stored.producer.op_type == "QLinearConcat" else 6 if len(operands) > 6 else 3
        with suppress(Unknown, IndexError, ValueError):
            scale, zero = (each.array().item() for each in operands[at : at + 2])
            return Probe(stored, Quantization((scale,), (zero,)))
    return None


def _read(
    model: Model, source: ModelSource, feed: Values, names: list[str], target: Toolchain | None = None
) -> dict[str, Array]:
    folder = model.path.absolute().parent if model.path else None
    files, options = ModelFiles(source, model.format, folder), {"tensors": json.dumps(names)}
    if model.format == "onnx":
        import onnx

        proto = onnx.load_model_from_string(files.data)
        extra = dict.fromkeys(names).keys() - {output.name for output in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(extra))
        source, options = proto.SerializeToString(), {}
    opened = (
        nullcontext(target)
        if target
        else open_toolchain(CPU_ADAPTERS[model.format], AS_WRITTEN[model.format])
    )
    with opened as runtime:
        run = runtime.run(source, [feed], options=options, place=False, weights_folder=files.folder)
    return run.trials[0].outputs or {}


def _first_leap(model: Model, errors: dict[Tensor, OutputError]) -> Tensor | None:
    noise: dict[Tensor, float] = {}
    steps = []
    for node in model.graph.nodes:
        incoming = max((noise.get(tensor, 0.0) for tensor in node.reads()), default=0.0)
        for tensor in node.outputs:
            noise[tensor] = incoming
            if error := errors.get(tensor):
                noise[tensor] = 1.0 if error.mismatch else min(1.0, 10 ** (-error.sqnr_db / 20))
                steps.append((tensor, incoming, noise[tensor]))
    if not steps:
        return None
    worst, *edges = max(steps, key=lambda step: step[2] - step[1])
    largest = edges[1] - edges[0]
    for tensor, before, after in steps:
        if (
            after >= max(LEAST_NOISE, LEAST_GROWTH * before)
            and after - before >= LEAST_SHARE_OF_LARGEST * largest
        ):
            return tensor
    return worst if largest > 1e-9 else None


def _parting(probe: Probe, error: OutputError, passed: tuple[str, ...]) -> Parting:
    """The layer is the first one upstream whose operator is not in `passed`."""
    node: Node | None = probe.tensor.producer
    assert node is not None
    while node.op in passed and (earlier := node.inputs[0].producer):
        node = earlier
    return Parting(node.name, node.op_type, error.name, error.cosine, error.sqnr_db)
