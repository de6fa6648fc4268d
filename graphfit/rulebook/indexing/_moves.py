"""Move elements to places that are known in advance, with the plainest operators that will do.

A rule runs its operator in NumPy to learn the flat positions that it moves, and passes those here.
Elements are only ever copied, never multiplied by a mask, so infinities and NaNs stay where they are.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from graphfit.graph import Array, Unknown
from graphfit.rewrite.axes import runs, storable
from graphfit.rewrite.term import Term, concat

MAX_SLICES = 8  # Beyond this one Gather is cheaper.


def places(x: Term) -> Array:
    """The flat position of each element."""
    return positions_of(np.indices(x.dims, sparse=True), x.dims)


def positions_of(coordinates: Sequence[Array], dims: Sequence[int]) -> Array:
    """The flat positions of these coordinates, which broadcast."""
    if 0 in storable(np.broadcast_shapes(*(each.shape for each in coordinates))):
        raise Unknown("nothing is moved")
    return np.asarray(np.ravel_multi_index(tuple(coordinates), dims) if dims else 0)


def constant_indices(indices: Term, sizes: int | Sequence[int]) -> Array:
    """Counted from the front. An index that is out of bounds must go on failing when the model runs."""
    values, limits = indices.tensor.array().astype(np.int64), np.array(sizes)
    if values.size == 0 or ((values < -limits) | (values >= limits)).any():
        raise Unknown(f"{indices.tensor.name} is empty or out of bounds")
    return np.asarray(values % limits)


def few_runs(indices: Array, limit: int, steps: bool = False) -> list[range] | None:
    """The indices as runs, evenly spaced if `steps` and else unbroken, or None if that takes over `limit`."""
    if np.count_nonzero(np.diff(indices, 2)) > 2 * limit:
        return None
    found = runs(indices.tolist(), None if steps else (1,))
    return found if len(found) <= limit else None


def sliced(x: Term, axis: int, parts: Sequence[range]) -> list[Term]:
    return [x.slice(axis, part.start, part.stop, part.step) for part in parts]


def take(x: Term, axis: int, indices: Array) -> Term:
    """`np.take` of a vector of indices."""
    parts = few_runs(indices, MAX_SLICES)
    return x.gather(axis, indices) if parts is None else concat(sliced(x, axis, parts), axis)


def weave(first: Term, second: Term, axis: int, indices: Array) -> Term:
    """`take` from two tensors as if they were joined along the axis."""
    size = first.dims[axis]
    # The gap keeps a run from crossing from one tensor into the other.
    parts = few_runs(indices + (indices >= size), MAX_SLICES)
    if parts is None:
        return concat([first, second], axis).gather(axis, indices)
    pieces = [
        first.slice(axis, part.start, part.stop)
        if part.start < size
        else second.slice(axis, part.start - size - 1, part.stop - size - 1)
        for part in parts
    ]
    return concat(pieces, axis)


def pick(x: Term, positions: Array) -> Term:
    """The elements at these flat positions, in their shape. Whole rows and repeated patterns move as one."""
    flat, size = positions.ravel(), x.tensor.size
    blocks = list(accumulate(reversed(x.dims), lambda block, dim: block * dim, initial=1))
    inner = max(block for block in blocks if _in_whole_rows(flat, block))
    rows = flat[::inner] // inner
    spans = [block // inner for block in blocks if block >= inner]
    span = min(span for span in spans if _repeats(rows, span, size // inner // span))
    outer = size // inner // span
    indices = rows[: len(rows) // outer]
    for axis, (after, including) in zip(reversed(range(x.rank)), pairwise(blocks), strict=True):
        if (after, including) == (inner, inner * span):
            return take(x, axis, indices).reshape(positions.shape)
    return take(x.reshape([outer, span, inner]), 1, indices).reshape(positions.shape)


def _in_whole_rows(flat: Array, width: int) -> bool:
    if len(flat) % width:
        return False
    rows = flat.reshape(-1, width)
    return bool((rows == rows[:, :1] // width * width + np.arange(width)).all())


def _repeats(rows: Array, span: int, count: int) -> bool:
    if len(rows) % count:
        return False
    groups = rows.reshape(count, -1)
    return bool((groups == groups[0] % span + span * np.arange(count)[:, None]).all())


def put(
    data: Term, positions: Array, updates: Term, combine: str | None = None, depth: int | None = None
) -> Term:
    """`data` with each update written at its flat position, or combined with what is there by an operator.

    With `depth`, positions count only that many axes, and each update is a row of the others.
    """
    row = () if depth is None else data.dims[depth:]
    flat, waiting = positions.ravel(), np.arange(positions.size)[::-1]
    for _ in range(MAX_SLICES):
        targets, first = np.unique(flat[waiting], return_index=True)
        if np.array_equal(waiting[first], np.arange(len(flat))):
            values = updates
        else:
            values = (
                take(updates.reshape([len(flat), *row]), 0, waiting[first])
                if row
                else pick(updates, waiting[first])
            )
        data = _put_once(data, data.dims[:depth], targets, values, combine)
        waiting = np.delete(waiting, first)
        if combine is None or not len(waiting):
            return data
    raise Unknown(f"more than {MAX_SLICES} updates go to one element")


def _put_once(data: Term, dims: Sequence[int], targets: Array, values: Term, combine: str | None) -> Term:
    """The targets are sorted and distinct positions in `dims`, which are the data's first sizes."""
    box, row = [np.unique(each) for each in np.unravel_index(targets, dims)], data.dims[len(dims) :]
    if math.prod(map(len, box)) == len(targets):
        return _put_box(data, box, values.reshape([*map(len, box), *row]), combine)
    widths = (math.prod(dims[axis:]) for axis in range(len(dims) + 1))
    width = next(width for width in widths if _in_whole_rows(targets, width))
    chosen, length = targets[::width] // width, width * math.prod(row)
    rows = data.reshape([data.tensor.size // length, length])
    return _put_box(rows, [chosen], values.reshape([len(chosen), length]), combine).reshape(data.dims)


def _put_box(data: Term, box: Sequence[Array], values: Term, combine: str | None) -> Term:
    axis = next((axis for axis, side in enumerate(box) if len(side) != data.dims[axis]), None)
    if axis is None:
        return data.op(combine, values) if combine else values
    inner = _put_box(take(data, axis, box[axis]), box, values, combine)
    indices = np.arange(*storable([data.dims[axis]]))
    indices[box[axis]] = data.dims[axis] + np.arange(len(box[axis]))
    return weave(data, inner, axis, indices)
