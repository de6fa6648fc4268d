"""Plans for doing the same work on fewer axes. They deal in sizes alone, so every format can use them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import mul


@dataclass(frozen=True)
class Shuffle:
    """Reshape to `dims`, then transpose by `perm`."""

    dims: tuple[int, ...]
    perm: tuple[int, ...]

    def simplified(self) -> "Shuffle":
        """Without axes of size 1, and with neighbours that move together merged."""
        longer = [axis for axis, size in enumerate(self.dims) if size != 1]
        blocks: list[list[int]] = []
        for place in (longer.index(axis) for axis in self.perm if axis in longer):
            if blocks and blocks[-1][-1] == place - 1:
                blocks[-1].append(place)
            else:
                blocks.append([place])
        stored = sorted(blocks)
        dims = tuple(math.prod(self.dims[longer[place]] for place in block) for block in stored)
        return Shuffle(dims, tuple(stored.index(block) for block in blocks))

    def then(self, later: "Shuffle") -> "Shuffle | None":
        """One shuffle for both, if the reshape between them only splits and merges axes."""
        first, second = self.simplified(), later.simplified()
        between = [first.dims[axis] for axis in first.perm]
        edges = sorted({*accumulate(between, mul, initial=1), *accumulate(second.dims, mul)})
        if any(high % low for low, high in pairwise(edges)):
            return None
        sizes = [high // low for low, high in pairwise(edges)]
        arriving, leaving = _pieces(between, edges), _pieces(second.dims, edges)
        stored = [piece for axis in range(len(between)) for piece in arriving[first.perm.index(axis)]]
        perm = (stored.index(piece) for axis in second.perm for piece in leaving[axis])
        return Shuffle(tuple(sizes[piece] for piece in stored), tuple(perm)).simplified()

    def in_steps(self, limit: int) -> list["Shuffle"] | None:
        """Shuffles of at most `limit` axes that do this one's work, or None if the limit is too low."""
        whole = self.simplified()
        order, wanted, steps = list(range(len(whole.dims))), list(whole.perm), []
        while order != wanted:
            dims = tuple(whole.dims[axis] for axis in order)
            # Put as many more axes in their places as one transpose can.
            for placed in range(len(wanted), 0, -1):
                target = wanted[:placed] + [axis for axis in order if axis not in wanted[:placed]]
                step = Shuffle(dims, tuple(order.index(axis) for axis in target)).simplified()
                if len(step.dims) <= limit:
                    break
            if target == order or len(step.dims) > limit:
                return None
            order = target
            steps.append(step)
        return steps


def _pieces(dims: Sequence[int], edges: list[int]) -> list[range]:
    """For each axis, the finer axes that it splits into. `edges` are the running products of their sizes."""
    places = [edges.index(edge) for edge in accumulate(dims, mul, initial=1)]
    return [range(first, stop) for first, stop in pairwise(places)]


def merged_axes(
    roles: Sequence[Hashable], sizes: Sequence[int], pinned: Sequence[int] = ()
) -> list[list[int]]:
    """Groups of neighbouring axes with the same role. Axes of size 1 are left out; pinned ones stay alone."""
    groups: list[list[int]] = []
    for axis, role in enumerate(roles):
        if axis not in pinned and sizes[axis] == 1:
            continue
        if groups and axis not in pinned and groups[-1][0] not in pinned and roles[groups[-1][0]] == role:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def merged_dims(dims: Sequence[int], groups: Sequence[Sequence[int]]) -> list[int]:
    return [math.prod(dims[axis] for axis in group) for group in groups]


def broadcast_plan(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """For each shape, the one with the fewest axes that broadcasts against the others in the same way."""
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    columns = list(zip(*aligned, strict=True))
    groups = merged_axes([tuple(n == 1 for n in column) for column in columns], [max(c) for c in columns])
    return [merged_dims(shape, groups) for shape in aligned]
