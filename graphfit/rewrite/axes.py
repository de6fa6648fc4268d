"""Building blocks that act along the axes of a tensor in either format, and the choice between equal forms.

One size may be dynamic, where it is not the axis at work.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from graphfit.graph import Array, Quantization, Shape, Tensor, Unknown
from graphfit.graph.axes import around
from graphfit.graph.views import Padding, keeps_scale, typed
from graphfit.rewrite.builder import Builder

Form = Callable[[], Tensor | None]
Size = TypeVar("Size", bound=int | None)
FEW_PIECES, MAX_PIECES = 8, 64
MAX_INDICES = 1 << 20
MAX_CONSTANT = 1 << 22  # Elements of a constant or table that grows with the data, not with the weights.
MAX_MATRIX_SIZE = 1 << 22


def accepted_form(build: Builder, forms: Iterable[Form]) -> Tensor | None:
    """The first form that the target takes whole. The others leave no trace in the proposal."""
    start = len(build.nodes)
    for form in forms:
        try:
            result = form()
        except Unknown:
            result = None
        if result is not None and all(n.is_constant or build.accepted(n) for n in build.nodes[start:]):
            return result
        del build.nodes[start:]
    return None


def best_form(build: Builder, *forms: Form) -> Tensor:
    """The first form that the target takes, or else the first that exists, for other rules to cure."""
    if result := accepted_form(build, forms):
        return result
    start, reason = len(build.nodes), Unknown("no form applies")
    for form in forms:
        try:
            if result := form():
                return result
        except Unknown as error:
            reason = error
        del build.nodes[start:]
    raise reason


def is_plain_constant(tensor: Tensor) -> bool:
    """A constant that is not dequantised: computing with one that is would undo its quantisation."""
    while tensor.is_constant and tensor.producer is not None and tensor.producer.inputs:
        if tensor.made_by("DequantizeLinear"):
            return False
        tensor = tensor.producer.inputs[0]
        if not tensor.is_constant:
            return True  # Computed from a static shape.
    return tensor.is_constant


def storable(shape: Sequence[int]) -> Sequence[int]:
    """The shape of a constant that a rule is about to make. A tiny file can ask for a huge one."""
    if math.prod(shape) > MAX_CONSTANT:
        raise Unknown(f"it would take a constant of more than {MAX_CONSTANT:,} elements")
    return shape


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([-1 if index == axis else 1 for index in range(rank)])


def with_size(dims: Sequence[Size], axis: int, size: Size) -> list[Size]:
    return [*dims[:axis], size, *dims[axis + 1 :]]


def product(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def shape_of(tensor: Tensor) -> Shape:
    if tensor.shape is None or 0 in tensor.shape:
        raise Unknown(f"{tensor.name} is empty or of unknown rank")
    return tensor.shape


def reshape(build: Builder, data: Tensor, shape: Sequence[int | None]) -> Tensor:
    """In place of any Reshape that made the data."""
    if list(shape).count(None) > 1 or 0 in shape:
        raise Unknown(f"{data.name} is empty or has several dynamic sizes")
    while data.shape != tuple(shape) and (earlier := data.made_by("Reshape")) and keeps_scale(earlier):
        data = earlier.inputs[0]
    if data.shape == tuple(shape):
        return data
    return build.op("Reshape", data, shape=[-1 if size is None else size for size in shape])


def shaped(build: Builder, data: Tensor, shape: Sequence[int | None]) -> Tensor:
    """As `reshape`, but several sizes may be dynamic if nothing is to do."""
    return data if data.shape == tuple(shape) else reshape(build, data, shape)


def folded(build: Builder, data: Tensor, axis: int, *sizes: int) -> Tensor:
    """As all that is before an axis, the axis (or these sizes in its place), and all that is after it."""
    shape = shape_of(data)
    return reshape(
        build, data, [product(shape[:axis]), *(sizes or [shape[axis]]), product(shape[axis + 1 :])]
    )


def cut(build: Builder, data: Tensor, ranges: Mapping[int, range]) -> Tensor:
    """The slice that keeps a range of indices along each of some axes."""
    kept = {axis: span for axis, span in ranges.items() if span != range(data.dim(axis))}
    return build.graph.dialect.views.cut(build, data, kept) if kept else data


def join(build: Builder, pieces: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate: at once, on three axes, or as a tree, as the target prefers."""

    def at_once(some: Sequence[Tensor]) -> Tensor:
        return build.op("Concat", *some, axis=axis)

    def on_three_axes(some: Sequence[Tensor]) -> Tensor:
        joined = build.op("Concat", *(folded(build, piece, axis) for piece in some), axis=1)
        return reshape(build, joined, with_size(shape_of(some[0]), axis, shape_of(joined)[1]))

    width = len(pieces)
    while width > 1:
        if first := accepted_form(
            build, [partial(form, pieces[:width]) for form in (at_once, on_three_axes)]
        ):
            rest = [join(build, pieces[at : at + width], axis) for at in range(width, len(pieces), width)]
            return join(build, [first, *rest], axis)
        width = (width + 1) // 2
    return pieces[0] if len(pieces) == 1 else at_once(pieces)


def pad(
    build: Builder,
    data: Tensor,
    begins: Sequence[int],
    ends: Sequence[int],
    value: float = 0,
    mode: str = "constant",
) -> Tensor:
    """Pad the last axes."""
    if not any(begins) and not any(ends):
        return data
    leading = [0] * (data.rank - len(begins))
    padding = Padding([*leading, *begins], [*leading, *ends], mode, value)
    return build.graph.dialect.views.pad(build, data, padding)


def pad_or_crop(build: Builder, data: Tensor, begins: Sequence[int], ends: Sequence[int]) -> Tensor:
    """Add zeros to the last axes, or drop elements where an amount is negative."""
    padded = pad(build, data, [max(n, 0) for n in begins], [max(n, 0) for n in ends])
    axes = range(data.rank - len(begins), data.rank)
    spans = {
        axis: range(max(-begin, 0), padded.dim(axis) + min(end, 0))
        for axis, begin, end in zip(axes, begins, ends, strict=True)
        if min(begin, end) < 0
    }
    return cut(build, padded, spans)


def runs(indices: Sequence[int], steps: Sequence[int] | None = None) -> list[range]:
    """Indices as evenly spaced runs, with any step or only with one of `steps`."""
    found: list[range] = []
    for index in indices:
        step = index - found[-1][-1] if found else 0
        if step and (steps is None or step in steps) and (len(found[-1]) == 1 or step == found[-1].step):
            found[-1] = range(found[-1].start, index + step, step)
        else:
            found.append(range(index, index + 1))
    return found


def take(build: Builder, data: Tensor, axis: int, indices: Sequence[int]) -> Tensor:
    """Pick indices along an axis: by slices, a Gather or a product, as the target prefers."""
    few, many = _copying_forms(build, data, axis, indices)
    gathered = partial(build.op, "Gather", data, indices=list(indices), axis=axis)
    multiplied: Form = partial(take_by_product, build, data, axis, indices)
    # A product is exact on integers, but would spread an infinity or NaN.
    last = [*many, multiplied] if data.is_float else [multiplied, *many]
    return best_form(build, *few[:2], gathered, *few[2:], *last)


def take_by_slices(build: Builder, data: Tensor, axis: int, indices: Sequence[int]) -> Tensor:
    few, many = _copying_forms(build, data, axis, indices)
    return best_form(build, *few, *many)


def take_by_product(build: Builder, data: Tensor, axis: int, indices: Sequence[int]) -> Tensor:
    span = range(min(indices), max(indices) + 1)
    if len(span) * len(indices) > MAX_MATRIX_SIZE:
        raise Unknown(f"{data.name} is too long for a matrix")
    return mix(build, cut(build, data, {axis: span}), axis, np.equal.outer(indices, span))


def _copying_forms(
    build: Builder, data: Tensor, axis: int, indices: Sequence[int]
) -> tuple[list[Form], list[Form]]:
    """Those of a few nodes, and those of many."""
    size, shape = data.dim(axis), with_size(shape_of(data), axis, len(indices))
    if not 0 < len(indices) <= MAX_INDICES or min(indices) < 0 or max(indices) >= size:
        raise Unknown(f"the indices into {data.name} are too many or out of range")

    def sliced(steps: Sequence[int] | None, limit: int, is_folded: bool = False) -> Tensor:
        if len(spans := runs(indices, steps)) > limit:
            raise Unknown(f"its indices form more than {limit} runs")
        source, at = (folded(build, data, axis), 1) if is_folded else (data, axis)
        pieces = {span: cut(build, source, {at: span}) for span in dict.fromkeys(spans)}
        return shaped(build, join(build, [pieces[span] for span in spans], at), shape)

    def repeated() -> Tensor | None:
        times = len(indices) // size
        if not 1 < times <= MAX_PIECES or not np.array_equal(indices, np.arange(size).repeat(times)):
            return None
        return reshape(build, join(build, [folded(build, data, axis)] * times, 2), shape)

    def strided() -> Tensor | None:
        span, *others = runs(indices)
        return None if others or span.step < 2 else every_nth(build, data, axis, span)

    few: list[Form] = [partial(sliced, None, 1), partial(sliced, (1, -1), 5), repeated, strided]
    few += [partial(sliced, (1,), FEW_PIECES, is_folded) for is_folded in (False, True)]
    return few, [partial(sliced, None, MAX_PIECES), partial(sliced, (1,), MAX_PIECES)]


def every_nth(build: Builder, data: Tensor, axis: int, indices: range) -> Tensor:
    """Without a stride: one column of the axis, folded into rows of n."""
    start, step, count, size = indices.start, indices.step, len(indices), data.dim(axis)
    if step == 1 or count == 1:
        return cut(build, data, {axis: range(start, start + count)})
    if count * step > size:
        return join(
            build, [every_nth(build, data, axis, part) for part in (indices[:-1], indices[-1:])], axis
        )
    origin = min(start, size - count * step)
    rows = folded(build, cut(build, data, {axis: range(origin, origin + count * step)}), axis, count, step)
    column = cut(build, rows, {2: range(start - origin, start - origin + 1)})
    return reshape(build, column, with_size(shape_of(data), axis, count))


def mix(build: Builder, data: Tensor, axis: int, matrix: Array, step: float = 1.0) -> Tensor:
    """Multiply every line along an axis by a matrix of (new size, old size), in such steps if quantised."""
    if matrix.size > MAX_MATRIX_SIZE or not (data.is_float or data.quantization):
        raise Unknown(f"{data.name} is too long for a matrix, or holds plain integers")
    if build.graph.dialect.format == "tflite":
        return _mix_by_dense(build, data, axis, matrix, step)
    weights, last = matrix.astype(data.dtype), data.rank - 1

    def from_right() -> Tensor:
        perm = [*range(axis), *range(axis + 1, data.rank), axis]
        product = build.op("MatMul", build.transpose(data, perm), np.ascontiguousarray(weights.T))
        return build.transpose(product, inverse(perm))

    def from_left() -> Tensor:
        if axis == last - 1:
            return build.op("MatMul", weights, data)
        product = build.op("MatMul", weights, build.reshape(data, around(data.dims, axis)))
        return build.reshape(product, with_size(data.dims, axis, len(matrix)))

    return from_right() if axis == last else best_form(build, from_left, from_right)


def _mix_by_dense(build: Builder, data: Tensor, axis: int, matrix: Array, step: float) -> Tensor:
    if data.type_name not in ("float32", "int8", "uint8"):
        raise Unknown(f"FULLY_CONNECTED takes no {data.type_name} weights")
    (new, old), shape = matrix.shape, shape_of(data)
    if data.quantization is None:
        weights, bias = build.constant(matrix, data.dtype), build.constant(np.zeros(new), data.dtype)
    else:
        weights = build.constant(np.rint(matrix / step), data.dtype, Quantization((step,), (0,)))
        bias = build.constant(
            np.zeros(new), np.int32, Quantization((data.quantization.scales[0] * step,), (0,))
        )
    before, after = product(shape[:axis]), product(shape[axis + 1 :])
    lines = data if after == 1 else build.transpose(folded(build, data, axis), [0, 2, 1])
    lines = reshape(build, lines, [product([before, after]), old])
    mixed = build.op("FULLY_CONNECTED", lines, weights, bias, like=typed(data))
    if after != 1:
        mixed = build.transpose(reshape(build, mixed, [before, after, new]), [0, 2, 1])
    return reshape(build, mixed, with_size(shape, axis, new))


def combine(build: Builder, op: str, terms: Sequence[Tensor]) -> Tensor:
    """Join terms by a two-input operator, which more targets take than a variadic one."""
    return reduce(partial(build.op, op), terms)
