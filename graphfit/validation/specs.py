"""What a model must be fed, read from its graph: types, sizes, and the values that make sense."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfit.formats.named_sizes import axis_names
from graphfit.graph import Graph, Model, Node, Quantization, Shape, Tensor, Unknown

#: Their first input's values come out unchanged.
CARRIERS = {
    *(
        "Identity",
        "Cast",
        "Reshape",
        "Squeeze",
        "Unsqueeze",
        "Flatten",
        "Transpose",
        "Expand",
        "Slice",
        "Tile",
    ),
    *("CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE"),
}
COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "EQUAL", "GREATER", "LESS"}
#: The inputs whose values set the size of an output, or the length of a loop.
SIZE_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "Loop", "FILL"), (0,)),
    **dict.fromkeys(("Expand", "Tile", "Reshape", "TopK", "OneHot", "Pad", "Upsample"), (1,)),
    **dict.fromkeys(("BROADCAST_TO", "TILE", "RESHAPE", "TOPK_V2", "ONE_HOT", "PAD", "PADV2"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    **dict.fromkeys(("Range", "RANGE"), (0, 1, 2)),
    "Resize": (1, 2, 3),
}
FEW_VALUES = 16
QUANTIZED_TYPES = ("int8", "uint8", "int16", "uint16")


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype[Any] | None
    shape: Shape | None
    #: The dynamic axes that count samples, as against pixels or tokens.
    batch_axes: tuple[int, ...] = ()
    quantization: Quantization | None = None
    #: The shape that a TFLite file holds for a dynamic input, and that runtimes use until told otherwise.
    stored_shape: tuple[int, ...] | None = None
    is_sequence: bool = False
    has_default: bool = False
    #: The model uses it as an index into an axis of this size.
    index_limit: int | None = None
    #: It sets a size, so that a large value would exhaust the memory.
    sets_size: bool = False
    #: Constants that the model compares it with.
    landmarks: tuple[float, ...] = ()
    #: The real values that the model's first quantiser can represent.
    calibrated: tuple[float, float] | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.shape is None or None in self.shape


def input_specs(model: Model, graph: Graph | None = None) -> list[InputSpec]:
    graph = graph or model.graph
    sizing = _sizing_tensors(graph)
    batch_names = {names[0] for tensor in graph.inputs if len(names := axis_names(tensor)) > 1} - {""}
    return [_spec(tensor, tensor in sizing, batch_names) for tensor in graph.inputs]


def _spec(tensor: Tensor, sets_size: bool, batch_names: set[str]) -> InputSpec:
    dtype, shape, is_sequence = tensor.dtype, tensor.shape, False
    if tensor.load is not None:
        shape = shape if tensor.is_static else tensor.load().shape
    elif dtype is None and (declared := getattr(tensor.source, "type", None)) is not None:
        dtype, shape, is_sequence = _container_item(declared)
    names, rank = axis_names(tensor), len(shape or ())
    uses = list(_uses(tensor))
    limits = [limit for node, used in uses if (limit := _index_limit(node, used))]
    return InputSpec(
        tensor.name,
        dtype,
        shape,
        batch_axes=tuple(
            axis
            for axis in range(rank)
            if (axis == 0 and rank > 1) or {*names[axis : axis + 1]} & batch_names
        ),
        quantization=tensor.quantization,
        stored_shape=_stored_shape(tensor),
        is_sequence=is_sequence,
        has_default=tensor.load is not None,
        index_limit=min(limits, default=None),
        sets_size=sets_size and (not tensor.is_static or tensor.size <= FEW_VALUES) and rank <= 1,
        landmarks=_landmarks([node for node, _ in uses]),
        calibrated=next(filter(None, (_calibrated(node) for node, _ in uses)), None),
    )


def _stored_shape(tensor: Tensor) -> tuple[int, ...] | None:
    if tensor.graph.dialect.format != "tflite" or tensor.shape is None:
        return None
    from graphfit.formats.tflite import default_shape

    return default_shape(tensor)


def _container_item(declared: Any) -> tuple[np.dtype[Any] | None, Shape | None, bool]:
    """The tensors inside an ONNX optional or sequence."""
    if not hasattr(declared, "HasField"):
        return None, None, False
    from graphfit.formats.onnx.types import read_type

    if declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if declared.HasField("sequence_type"):
        return *read_type(declared.sequence_type.elem_type), True
    return *read_type(declared), False


def _uses(start: Tensor) -> Iterator[tuple[Node, Tensor]]:
    """The nodes that read the input's values, each with the tensor that brings them."""
    pending = [start]
    while pending:
        tensor = pending.pop()
        for node in tensor.consumers:
            if node.op in CARRIERS and node.inputs[0] is tensor:
                pending.append(node.output)
            else:
                yield node, tensor


def _index_limit(node: Node, tensor: Tensor) -> int | None:
    with suppress(Unknown, IndexError):
        if node.op == "EMBEDDING_LOOKUP" and node.inputs[0] is tensor:
            return node.inputs[1].dim(0)
        if node.op in ("Gather", "GatherElements", "ScatterElements", "GATHER") and node.inputs[1] is tensor:
            return node.inputs[0].dim(node.attrs.get("axis", 0))
        if node.op in ("GatherND", "ScatterND", "GATHER_ND") and node.inputs[1] is tensor:
            return min(node.inputs[0].dims[node.attrs.get("batch_dims", 0) :][: tensor.dim(-1)], default=None)
    return None


def _calibrated(node: Node) -> tuple[float, float] | None:
    stored = node.output
    if node.op not in ("QuantizeLinear", "QUANTIZE") or stored.type_name not in QUANTIZED_TYPES:
        return None
    if stored.quantization:
        scale, zero = stored.quantization.scales[0], stored.quantization.zero_points[0]
    else:
        try:
            scale, zero = (given.scalar() if (given := node.input(index)) else 0 for index in (1, 2))
        except Unknown:
            return None
    limits = np.iinfo(stored.type_name)
    return None if None in (scale, zero) else ((limits.min - zero) * scale, (limits.max - zero) * scale)


def _landmarks(readers: list[Node]) -> tuple[float, ...]:
    found = []
    for node in readers:
        if node.op in COMPARISONS:
            with suppress(Unknown):
                found += [tensor.scalar() for tensor in node.inputs]
    return tuple(dict.fromkeys(value for value in found if isinstance(value, int | float)))


def _sizing_tensors(graph: Graph) -> set[Tensor]:
    """Every tensor whose values, and not merely whose shape, bear on some size."""
    pending = [
        node.inputs[index]
        for node in graph.walk()
        for index in SIZE_INPUTS.get(node.op, ())
        if index < len(node.inputs)
    ]
    found: set[Tensor] = set()
    while pending:
        tensor = pending.pop()
        if tensor in found or tensor.is_constant:
            continue
        found.add(tensor)
        if tensor.producer and tensor.producer.op not in ("Shape", "Size", "SHAPE", "RANK"):
            pending += tensor.producer.reads()
    return found
