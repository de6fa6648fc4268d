"""Building blocks that act along the axes of a tensor, and the choice between equal forms."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

import numpy as np

from graphfit.graph import Array, Tensor, Unknown
from graphfit.rewrite.builder import Builder

Form = Callable[[], Tensor | None]
MAX_PIECES = 64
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
    for form in forms:
        if result := form():
            return result
    raise Unknown("no form applies")


def is_plain_constant(tensor: Tensor) -> bool:
    """A constant that is not dequantised: computing with one that is would undo its quantisation."""
    while tensor.is_constant and tensor.producer is not None and tensor.producer.inputs:
        if tensor.made_by("DequantizeLinear"):
            return False
        tensor = tensor.producer.inputs[0]
        if not tensor.is_constant:
            return True  # Computed from a static shape.
    return tensor.is_constant


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([-1 if index == axis else 1 for index in range(rank)])


def with_size(dims: Sequence[int], axis: int, size: int) -> list[int]:
    return [*dims[:axis], size, *dims[axis + 1 :]]


def around(dims: Sequence[int], axis: int) -> list[int]:
    """Three sizes: all that is before an axis, the axis, and all that is after it."""
    return [math.prod(dims[:axis]), dims[axis], math.prod(dims[axis + 1 :])]


def cut(build: Builder, data: Tensor, ranges: dict[int, range]) -> Tensor:
    """The Slice that keeps a range of indices along each of some axes."""
    kept = {axis: span for axis, span in ranges.items() if span != range(data.dim(axis))}
    if not kept:
        return data
    spans = kept.values()
    steps = [span.step if len(span) > 1 else 1 for span in spans]
    # To Slice, -1 is the last index, so a run down to 0 must end beyond the far side.
    ends = [
        span[-1] + 1 if step > 0 else span[-1] - 1 - data.dim(axis)
        for (axis, span), step in zip(kept.items(), steps, strict=True)
    ]
    starts = [span.start for span in spans]
    return build.op(
        "Slice", data, starts=starts, ends=ends, axes=list(kept), steps=None if set(steps) == {1} else steps
    )


def join(build: Builder, pieces: Sequence[Tensor], axis: int) -> Tensor:
    return pieces[0] if len(pieces) == 1 else build.op("Concat", *pieces, axis=axis)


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
    pads = [*leading, *begins, *leading, *ends]
    if build.opset < 11:
        if not data.is_float:
            raise Unknown("Pad takes only floats before opset 11")
        return build.op("Pad", data, pads=pads, mode=mode, value=float(value))
    fill = [np.array(value, data.dtype)] if value else []
    return build.op("Pad", data, np.array(pads, np.int64), *fill, mode=mode)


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
    """Pick indices along an axis: by Slice and Concat, Gather or MatMul, as the target prefers."""

    def sliced(spans: list[range], limit: int) -> Tensor | None:
        if len(spans) > limit or (build.opset < 10 and any(span.step != 1 for span in spans)):
            return None
        pieces = {span: cut(build, data, {axis: span}) for span in dict.fromkeys(spans)}
        return join(build, [pieces[span] for span in spans], axis)

    def multiplied() -> Tensor | None:
        if not data.is_float or len(indices) * data.dim(axis) > MAX_MATRIX_SIZE:
            return None
        return mix(build, data, axis, np.equal.outer(indices, np.arange(data.dim(axis))))

    return best_form(
        build,
        lambda: sliced(runs(indices), 1),
        lambda: sliced(runs(indices, (1, -1)), 5),
        lambda: build.op("Gather", data, np.array(indices, np.int64), axis=axis),
        lambda: sliced(runs(indices, (1,)), MAX_PIECES),
        multiplied,
    )


def mix(build: Builder, data: Tensor, axis: int, matrix: Array) -> Tensor:
    """Multiply every line along an axis by a constant matrix of (new size, old size)."""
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


def combine(build: Builder, op: str, terms: Sequence[Tensor]) -> Tensor:
    """Join terms by a two-input operator, which more targets take than a variadic one."""
    return reduce(partial(build.op, op), terms)
