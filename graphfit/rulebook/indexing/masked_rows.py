"""Turn `y[mask] = f(x[mask])` into `where(mask, f(x), y)`.

Selecting by a mask is exported as NonZero, GatherND and ScatterND, and the number of rows between them
depends on the data. If `f` treats each row by itself, it can run on all of them, and the mask picks
the results. Indices that `f` computes are clamped, since a row that was not selected may put them out of
range. A function that mixes rows or counts them, such as their mean, is left alone.
"""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rewrite.builder import NEW
from graphfit.rewrite.term import Term, where

ELEMENTWISE = frozenset(
    {
        *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Cos", "Div", "Elu", "Equal", "Erf", "Exp", "Floor"),
        *("Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Less"),
        *(
            "LessOrEqual",
            "Log",
            "Max",
            "Min",
            "Mul",
            "Neg",
            "Not",
            "Or",
            "Pow",
            "Reciprocal",
            "Relu",
            "Round",
        ),
        *("Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Tanh", "Where"),
    }
)
ALONG_AN_AXIS = (
    "Softmax",
    "LogSoftmax",
    "CumSum",
    "Concat",
    "Split",
    "ArgMax",
    "ArgMin",
    "LayerNormalization",
)
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2")
# Their other inputs only describe the result's shape, and so may hold the number of rows.
SHAPING = ("Reshape", "Expand", "Squeeze", "Unsqueeze", "Flatten", "Slice")


@rule("compute-masked-rows", root="NonZero", cures_only=True, min_opset=12)
def compute_masked_rows(node: Node, build: Builder) -> Proposal:
    for scatter in (reader for turned in node.output.consumers for reader in turned.output.consumers):
        mask = _mask_of(scatter.inputs[1]) if scatter.op == "ScatterND" else None
        if mask is not None and scatter.attrs.get("reduction", "none") == "none":
            return Replace({scatter.output: _assigned(scatter, mask, build)})
    return None


def _assigned(scatter: Node, mask: Tensor, build: Builder) -> Tensor:
    (base, indices, updates), leading = scatter.inputs, _leading(mask)
    if not _fits(base, indices):
        raise Unknown(f"{base.name} does not have the shape of its mask")
    # What the two copies disagree on depends on the number of rows.
    whole, single = _Copy(build, mask, mask.size), _Copy(Builder(build.graph), mask, 1)
    last_views = _views_before(updates)
    for step in _region(updates, mask):
        made, probe = whole.add(step), single.add(step)
        if made is None or probe is None or made.is_constant:
            continue
        is_view = step in last_views and all(n.inputs[0].size == n.output.size for n in (made, probe))
        if not (
            _first_axis_stays(made, probe) if is_view else _keeps_rows(made, probe, whole.rows, mask.size)
        ):
            raise Unknown(f"{step.name} does not treat each selected row by itself")
    result, one = whole.copies.get(updates), single.copies.get(updates)
    if not (result and one) or (
        result.is_constant and (result.array().reshape(mask.size, -1) != one.array().ravel()).any()
    ):
        raise Unknown("the new values do not come from the selected rows")
    chosen = Term(build, mask).cast(np.bool_).reshape([*leading, *[1] * (base.rank - len(leading))])
    return where(chosen, Term(build, result).reshape(base.dims), base).tensor


def _searched(indices: Tensor) -> Tensor | None:
    """The tensor whose non-zero places these are."""
    turned = indices.made_by("Transpose")
    found = turned.inputs[0].made_by("NonZero") if turned and turned.attrs.get("perm") != [0, 1] else None
    return found.inputs[0] if found and found.inputs[0].is_static and found.inputs[0].rank else None


def _mask_of(indices: Tensor) -> Tensor | None:
    """As it was before it was repeated along further axes."""
    mask = searched = _searched(indices)
    while searched and mask and (node := mask.made_by("Expand", "Identity", "Unsqueeze", "Reshape")):
        before = node.inputs[0]
        leading = _leading(before)
        is_aligned = before.rank == mask.rank if node.op == "Expand" else leading == _leading(mask)
        if not is_aligned or leading != searched.dims[: len(leading)]:
            break
        mask = before
    return mask


def _leading(mask: Tensor) -> tuple[int, ...]:
    return mask.dims[: max((axis + 1 for axis, size in enumerate(mask.dims) if size > 1), default=0)]


def _counts(node: Node, mask: Tensor) -> bool:
    """Whether it is the sum of a boolean mask."""
    if (
        node.op != "ReduceSum"
        or mask.type_name != "bool"
        or not node.output.is_static
        or node.output.size != 1
    ):
        return False
    summed = node.inputs[0]
    while summed is not mask and (view := summed.made_by("Cast", "Reshape", "Flatten")):
        summed = view.inputs[0]
    return summed is mask


def _views_before(updates: Tensor) -> list[Node]:
    """Exporters flatten the updates, and cut or repeat them to a count that they already have."""
    views = []
    while node := updates.made_by("Reshape", "Expand", "Slice"):
        views.append(node)
        updates = node.inputs[0]
    return views


def _region(updates: Tensor, mask: Tensor) -> list[Node]:
    """The nodes between the selection and the updates, in order."""
    needed, above = {updates}, []
    for node in reversed(updates.graph.nodes):
        if not needed.isdisjoint(node.outputs):
            above.append(node)
            needed.update(() if _is_source(node, mask) else node.reads())
    reached, region = set[Tensor](), []
    for node in reversed(above):
        if _is_source(node, mask) or not reached.isdisjoint(node.reads()):
            reached.update(node.outputs)
            region.append(node)
    return region


def _is_source(node: Node, mask: Tensor) -> bool:
    return _mask_of(node.output) is mask or _counts(node, mask)


def _fits(data: Tensor, indices: Tensor) -> bool:
    searched = _searched(indices)
    return searched is not None and data.dims[: searched.rank] == searched.dims


class _Copy:
    """The region for a fixed number of rows."""

    def __init__(self, build: Builder, mask: Tensor, count: int) -> None:
        self._build, self._mask, self._count = build, mask, count
        self.copies: dict[Tensor, Tensor] = {}
        self.rows: set[Tensor] = set()  # Their first axis counts the rows.

    def add(self, node: Node) -> Node | None:
        """Gives the copy, unless the node is part of the selection."""
        build, mask = self._build, self._mask
        if _mask_of(node.output) is mask and (searched := _searched(node.output)):
            places = np.argwhere(np.ones(searched.dims))
            self.copies[node.output] = build.constant(places[: len(places) // mask.size * self._count])
            return None
        if _counts(node, mask):
            self.copies[node.output] = build.constant(
                np.full(node.output.dims, self._count), node.output.dtype
            )
            return None
        if node.op == "GatherND" and _mask_of(node.inputs[1]) is mask and not node.attrs.get("batch_dims"):
            data, depth = node.inputs[0], node.inputs[1].dim(-1)
            if data in self.copies or not _fits(data, node.inputs[1]) or prod(data.dims[:depth]) != mask.size:
                raise Unknown(f"{data.name} does not have the shape of its mask")
            shape = (self._count, *data.dims[depth:])
            is_probe = self._count != mask.size
            rows = Tensor(NEW, build.graph, data.dtype, shape) if is_probe else build.reshape(data, shape)
            self.copies[node.output] = rows
            self.rows.add(rows)
            return None
        inputs = [self.copies.get(tensor, tensor) for tensor in node.inputs]
        if node.op in ("Gather", "GatherElements") and not inputs[1].is_constant:
            size = inputs[0].dim(node.attrs["axis"])
            inputs[1] = Term(build, inputs[1]).minimum(size - 1).maximum(-size).tensor
            self.rows.update([inputs[1]] if self.copies.get(node.inputs[1]) in self.rows else [])
        made = build.again(node, *inputs).producer
        assert made is not None
        self.copies.update(zip(node.outputs, made.outputs, strict=True))
        self.rows.update(tensor for tensor in made.outputs if not tensor.is_constant)
        return made


def _keeps_rows(node: Node, probe: Node, rows: Collection[Tensor], count: int) -> bool:
    for result, single in zip(node.outputs, probe.outputs, strict=True):
        if result and (result.dims[:1], single.dims) != ((count,), (1, *result.dims[1:])):
            return False
    pairs = list(zip(node.inputs, probe.inputs, strict=True))
    if node.op == "ScatterND":
        return _scatters_within_rows(node, probe, rows)
    if node.op in SHAPING:
        data = node.inputs[0]
        return data in rows and not _rows_among(node.inputs[1:], rows) and _first_axis_stays(node, probe)
    if not all(
        tensor in rows or tensor is single or _same_in_each_row(tensor, single) for tensor, single in pairs
    ):
        return False
    rank, data = node.output.rank, node.inputs[0]
    if node.op in ELEMENTWISE:
        outer = [tensor for tensor, single in pairs if tensor and tensor is single]
        may_trap = node.op == "Div" and not data.is_float and not node.inputs[1].is_constant
        is_aligned = all(tensor.rank == rank for tensor in node.inputs if tensor in rows)
        return is_aligned and not may_trap and all(t.rank < rank or t.dims[0] == 1 for t in outer)
    if node.op == "Gather" and data not in rows:
        return bool(node.attrs["axis"] % data.rank == 0)
    if data not in rows or (
        _rows_among(node.inputs[1:], rows) and node.op not in ("Concat", "GatherElements")
    ):
        return False
    if node.op in (*ALONG_AN_AXIS, "Gather", "GatherElements"):
        return bool(np.ravel(node.arg("axis"))[0] % data.rank)
    if node.op in REDUCTIONS:
        return all(axis % data.rank for axis in node.arg("axes") or [0])
    if node.op == "Pad":
        return not node.input("axes") and not any(node.arg("pads")[:: data.rank])
    if node.op == "Transpose":
        return bool(node.attrs.get("perm", [-1])[0] == 0)
    return (
        node.op in ("MatMul", "Gemm")
        and node.inputs[1].rank == 2 <= data.rank
        and not node.attrs.get("transA")
    )


def _rows_among(tensors: Sequence[Tensor], rows: Collection[Tensor]) -> bool:
    return any(tensor in rows for tensor in tensors)


def _first_axis_stays(node: Node, probe: Node) -> bool:
    if node.op == "Expand":
        return node.inputs[0].rank == node.output.rank
    if node.op != "Slice":
        return True
    steps, starts = node.arg("steps", [1]), node.arg("starts")
    return bool(min(steps) > 0 and starts == probe.arg("starts"))


def _same_in_each_row(tensor: Tensor, single: Tensor) -> bool:
    if not (tensor.is_constant and single.is_constant) or tensor.dims[1:] != single.dims[1:]:
        return False
    return bool((tensor.array() == single.array()).all())


def _scatters_within_rows(node: Node, probe: Node, rows: Collection[Tensor]) -> bool:
    """As in `x[..., 0] = value`: each row writes the same places of itself."""
    indices, single = node.inputs[1].array(), probe.inputs[1].array()
    if indices.shape != (node.output.dim(0), *single.shape[1:]) or indices.ndim < 2:
        return False
    own = np.moveaxis(indices[..., 0], 0, -1) == np.arange(len(indices))
    values = [(node.inputs[place], probe.inputs[place]) for place in (0, 2)]
    is_local = own.all() and (indices[..., 1:] == single[..., 1:]).all()
    return bool(is_local) and all(
        tensor in rows or _same_in_each_row(tensor, other) for tensor, other in values
    )
