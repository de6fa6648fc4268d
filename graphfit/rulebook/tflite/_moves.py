"""Building blocks that move values about. One size may be dynamic, where it is not the axis at work."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphfit.formats.tflite.operators import data_index
from graphfit.formats.tflite.shapes import Size, product
from graphfit.graph import Array, Node, Quantization, Shape, Tensor, Unknown
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import accepted_form, best_form, runs
from graphfit.rewrite.builder import NEW

FEW_PIECES, MAX_PIECES = 4, 32
MAX_MATRIX_SIZE = 1 << 20
MAX_INDICES = 1 << 16
UNIT = Quantization((1.0,), (0,))


def shape_of(tensor: Tensor) -> Shape:
    if tensor.shape is None or 0 in tensor.shape:
        raise Unknown(f"{tensor.name} is empty or of unknown rank")
    return tensor.shape


def data_of(node: Node) -> Tensor:
    return node.inputs[data_index(node.op)]


def typed(like: Tensor, quantization: Quantization | None = None) -> Tensor:
    """For `like=`: the type and quantisation of a tensor, but not its shape."""
    result = Tensor(NEW, like.graph, like.dtype)
    result.quantization = quantization or like.quantization
    return result


def keeps_scale(node: Node, inputs: Sequence[Tensor] | None = None) -> bool:
    """Whether these inputs, by default the data, and the outputs all have one quantisation, per tensor."""
    kinds = {(t.dtype, t.quantization) for t in (*(inputs or [data_of(node)]), *node.outputs)}
    return len(kinds) == 1 and (node.output.quantization is None or len(node.output.quantization.scales) == 1)


def with_data(build: Builder, node: Node, data: Tensor, /, **changes: Any) -> Tensor:
    """The node again, on other data."""
    inputs = list(node.inputs)
    inputs[data_index(node.op)] = data
    return build.again(node, *inputs, like=typed(node.output), **changes)


def resized(shape: Sequence[Size], axis: int, size: Size) -> list[Size]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def reshape(build: Builder, data: Tensor, shape: Sequence[Size]) -> Tensor:
    if list(shape).count(None) > 1 or 0 in shape:
        raise Unknown(f"{data.name} is empty or has several dynamic sizes")
    while data.shape != tuple(shape) and (earlier := data.made_by("Reshape")) and keeps_scale(earlier):
        data = earlier.inputs[0]
    if data.shape == tuple(shape):
        return data
    return build.op("RESHAPE", data, shape=[-1 if size is None else size for size in shape])


def three_axes(build: Builder, data: Tensor, axis: int) -> Tensor:
    """As all that is before an axis, the axis, and all that is after it."""
    shape = shape_of(data)
    return reshape(build, data, [product(shape[:axis]), shape[axis], product(shape[axis + 1 :])])


def cut(build: Builder, data: Tensor, spans: Mapping[int, range]) -> Tensor:
    """Keep a range of indices along each of some axes."""
    shape = shape_of(data)
    kept = {axis: span for axis, span in spans.items() if span != range(data.dim(axis))}
    if not kept:
        return data
    begin = [kept[axis].start if axis in kept else 0 for axis in range(len(shape))]
    if all(span.step == 1 or len(span) == 1 for span in kept.values()):
        sizes = [len(kept[axis]) if axis in kept else size or -1 for axis, size in enumerate(shape)]
        return build.op("SLICE", data, begin=begin, size=sizes)
    whole = [kept.get(axis, range(size or 1)) for axis, size in enumerate(shape)]
    ends = [span[-1] + (1 if span.step > 0 else -1) for span in whole]
    open_ended = sum(1 << axis for axis, end in enumerate(ends) if end < 0 or shape[axis] is None)
    strides = [span.step for span in whole]
    return build.op("STRIDED_SLICE", data, begin=begin, end=ends, strides=strides, end_mask=open_ended)


def join(build: Builder, pieces: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate: at once, on three axes, or as a tree, as the target prefers."""
    if len(pieces) == 1:
        return pieces[0]

    def flat() -> Tensor:
        joined = build.op("CONCATENATION", *(three_axes(build, piece, axis) for piece in pieces), axis=1)
        return reshape(build, joined, resized(shape_of(pieces[0]), axis, shape_of(joined)[1]))

    def tree() -> Tensor | None:
        if len(pieces) <= FEW_PIECES:
            return None
        groups = [pieces[start : start + FEW_PIECES] for start in range(0, len(pieces), FEW_PIECES)]
        return join(build, [join(build, group, axis) for group in groups], axis)

    return best_form(build, lambda: build.op("CONCATENATION", *pieces, axis=axis), flat, tree)


def pad(build: Builder, data: Tensor, edges: Mapping[int, tuple[int, int]]) -> Tensor:
    if not any(map(any, edges.values())):
        return data
    return build.op("PAD", data, paddings=[edges.get(axis, (0, 0)) for axis in range(data.rank)])


def mix(build: Builder, data: Tensor, axis: int, matrix: Array, scale: float = 1.0) -> Tensor:
    """Multiply every line along an axis by a (new size, old size) matrix, kept in steps of `scale` if
    quantised.
    """
    if matrix.size > MAX_MATRIX_SIZE or data.type_name not in ("float32", "int8", "uint8"):
        raise Unknown(f"{data.name} is too long for a matrix, or of another type")
    new, old = matrix.shape
    if data.is_float:
        weights, bias = build.constant(matrix, data.dtype), build.constant(np.zeros(new), data.dtype)
    elif data.quantization is None:
        raise Unknown(f"{data.name} is not quantised")
    else:
        weights = build.constant(np.rint(matrix / scale), data.dtype, Quantization((scale,), (0,)))
        bias = build.constant(
            np.zeros(new), np.int32, Quantization((data.quantization.scales[0] * scale,), (0,))
        )
    shape = shape_of(data)
    before, after = product(shape[:axis]), product(shape[axis + 1 :])
    lines = data if after == 1 else build.transpose(three_axes(build, data, axis), [0, 2, 1])
    lines = reshape(build, lines, [product([before, after]), old])
    mixed = build.op("FULLY_CONNECTED", lines, weights, bias, like=typed(data))
    if after != 1:
        mixed = build.transpose(reshape(build, mixed, [before, after, new]), [0, 2, 1])
    return reshape(build, mixed, resized(shape, axis, new))


def take(build: Builder, data: Tensor, axis: int, indices: Sequence[int]) -> Tensor:
    """Pick indices along an axis, in the first form that the target takes."""
    if not 0 < len(indices) <= MAX_INDICES or min(indices) < 0 or max(indices) >= data.dim(axis):
        raise Unknown(f"the indices into {data.name} are too many or out of range")
    spans, result_shape = runs(indices, (1,)), resized(shape_of(data), axis, len(indices))

    def sliced(source: Tensor, along: int, parts: list[range], limit: int) -> Tensor | None:
        if len(parts) > limit:
            return None
        pieces = {span: cut(build, source, {along: span}) for span in dict.fromkeys(parts)}
        return reshape_back(join(build, [pieces[span] for span in parts], along))

    def reshape_back(result: Tensor) -> Tensor:
        return result if result.shape == tuple(result_shape) else reshape(build, result, result_shape)

    def multiplied() -> Tensor:
        span = range(min(indices), max(indices) + 1)
        if len(span) * len(indices) > MAX_MATRIX_SIZE:
            raise Unknown(f"{data.name} is too long for a matrix")
        return mix(build, cut(build, data, {axis: span}), axis, np.equal.outer(indices, span))

    forms = (
        lambda: sliced(data, axis, spans, FEW_PIECES),
        lambda: sliced(data, axis, runs(indices), 1),
        lambda: sliced(three_axes(build, data, axis), 1, spans, FEW_PIECES),
        lambda: (picked := _repeated(build, data, axis, indices)) and reshape_back(picked),
        lambda: (picked := _strided(build, data, axis, indices)) and reshape_back(picked),
        lambda: build.op("GATHER", data, indices=list(indices), axis=axis),
        lambda: sliced(data, axis, spans, 2 * FEW_PIECES),
        multiplied,
        lambda: sliced(data, axis, spans, MAX_PIECES),
    )
    if result := accepted_form(build, forms):
        return result
    raise Unknown(f"the target has no other way to pick from {data.name}")


def _repeated(build: Builder, data: Tensor, axis: int, indices: Sequence[int]) -> Tensor | None:
    """Each index a whole number of times in a row: copies side by side."""
    times = len(indices) // data.dim(axis)
    if not 1 < times <= MAX_PIECES or not np.array_equal(indices, np.arange(data.dim(axis)).repeat(times)):
        return None
    return join(build, [three_axes(build, data, axis)] * times, 2)


def _strided(build: Builder, data: Tensor, axis: int, indices: Sequence[int]) -> Tensor | None:
    """Every nth index: one column of the axis, folded into rows of n."""
    span, *others = runs(indices)
    if others or span.step < 2:
        return None
    length, shape = len(span) * span.step, shape_of(data)
    start = max(min(span.start, data.dim(axis) - length), 0)
    padded = pad(build, data, {axis: (0, max(start + length - data.dim(axis), 0))})
    whole = cut(build, padded, {axis: range(start, start + length)})
    rows = reshape(build, whole, [product(shape[:axis]), len(span), span.step, product(shape[axis + 1 :])])
    return cut(build, rows, {2: range(span.start - start, span.start - start + 1)})
