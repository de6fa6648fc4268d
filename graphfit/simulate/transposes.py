"""Move transposes through a plan as ONNX Runtime's transpose optimiser does.

Where they end up matters: one that lands behind a CPU node can be a partition of its own. Only edges and
shapes change here. Each node is still checked against the profile as the user wrote it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphfit.graph import Graph, Node, Quantization, Tensor, Unknown
from graphfit.simulate.lowerings import constant, like, stand_in

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

Perm = list[int]


def _operators(names: str) -> frozenset[str]:
    return frozenset(names.split())


QUANTIZED_TYPES = ("int8", "uint8", "int16", "uint16")
ALL_INPUTS = _operators(
    """Add And BitShift Concat Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or PRelu
    Pow Sub Sum Where Xor"""
)
REDUCTIONS = _operators(
    """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
FIRST_INPUT = REDUCTIONS | _operators(
    """Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Erf Exp Floor Gelu HardSigmoid
    HardSwish Hardmax Identity IsInf IsNaN LeakyRelu Log LogSoftmax Neg Not Pad Reciprocal Relu Reshape
    Round Selu Shape Shrink Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign Split Sqrt Squeeze
    Tan Tanh ThresholdedRelu Tile Transpose Unsqueeze"""
)


def inverse(perm: Sequence[int]) -> Perm:
    return sorted(range(len(perm)), key=perm.__getitem__)


def channels_last(rank: int) -> Perm:
    return [0, *range(2, rank), 1]


def _perm_of(node: Node | None) -> Perm | None:
    return node.attrs.get("perm") if node is not None and node.op == "Transpose" else None


def _weight(tensor: Tensor) -> int:
    """The runtime's measure of what a transpose costs."""
    return 5 if tensor.shape is None else sum(size != 1 for size in tensor.shape)


def _quantized(tensor: Tensor) -> Tensor:
    seen = stand_in(tensor)
    seen.quantization = Quantization((1.0,), (0,))
    return seen


def _split_perm(reshape: Node, perm: Perm) -> Perm:
    """The permutation after a Reshape that only splits axes."""
    sizes, parts = reshape.output.dims, []
    end = 0
    for size in reshape.inputs[0].dims:
        start, end = end, end + 1
        while end < len(sizes) and math.prod(sizes[start:end]) < size:
            end += 1
        if end > len(sizes) or math.prod(sizes[start:end]) != size:
            raise Unknown("it merges axes")
        parts.append(range(start, end))
    if end != len(sizes) or len(sizes) == len(perm):
        raise Unknown("it splits no axis")
    return inverse([axis for place in inverse(perm) for axis in parts[place]])


def _output_perm(step: Node, perm: Perm) -> Perm:
    if step.op == "Reshape":
        return _split_perm(step, perm)
    if step.op == "Unsqueeze":
        rank = step.output.rank
        kept = [axis for axis in range(rank) if axis not in {each % rank for each in step.arg("axes")}]
        moved = dict(zip(kept, (kept[axis] for axis in perm), strict=True))
        return [moved.get(axis, axis) for axis in range(rank)]
    if step.op == "Squeeze" or (step.op in REDUCTIONS and not step.attrs.get("keepdims", 1)):
        axes = [step.attrs["axis"]] if "axis" in step.attrs else step.arg("axes")
        if axes is None and step.op == "Squeeze":
            raise Unknown("no axes")
        gone = {axis % len(perm) for axis in axes or range(len(perm))}
        left = [axis for place, axis in enumerate(perm) if place not in gone]
        return [sorted(left).index(axis) for axis in left]
    return perm


class Mover:
    def __init__(self, plan: Plan, graph: Graph, also: Sequence[str] = ()) -> None:
        self._plan = plan
        self._graph = graph
        self._first_input = FIRST_INPUT | set(also)
        self._wrapped: set[Node] = set()

    def to_channels_last(self, step: Node) -> None:
        """Put transposes around a step, so that it reads and writes its channels last."""
        perm = inverse(channels_last(step.inputs[0].rank))
        self._wrapped.add(step)
        self._shift(step, [0], perm, perm, step, count=1)

    def push(self, eagerly: bool = False) -> bool:
        """One sweep. `eagerly` moves changes of layout even where that gains nothing. True if any moved."""
        steps, has_moved = list(self._graph.nodes), False
        leading = self._leading_to_transposes(steps)
        for step in steps:
            for index in self._movable_inputs(step) if step in self._plan.listed else ():
                source = step.inputs[index].producer
                perm = _perm_of(source)
                if source is None or perm is None or source.graph is not self._graph:
                    continue
                is_layout = channels_last(len(perm)) in (perm, inverse(perm)) and step.op != "Concat"
                if (eagerly and is_layout) or self._pays(step, perm, leading):
                    try:
                        self._push_through(step, source, perm)
                    except Unknown:
                        continue
                    has_moved = True
                    break
        return has_moved

    def _movable_inputs(self, step: Node) -> Sequence[int]:
        if step in self._wrapped or step in self._plan.late:
            return ()
        if step.op in ALL_INPUTS:
            return [index for index, tensor in enumerate(step.inputs) if tensor.shape != ()]
        return (0,) if step.op in self._first_input else ()

    def _leading_to_transposes(self, steps: list[Node]) -> set[Tensor]:
        leading: set[Tensor] = set()
        for step in reversed(steps):
            if step.op == "Transpose" or (step.op != "Shape" and not leading.isdisjoint(step.outputs)):
                leading.update(step.inputs[index] for index in self._movable_inputs(step))
        return leading

    def _pays(self, step: Node, perm: Perm, leading: set[Tensor]) -> bool:
        if step.op == "Transpose":
            return True
        cost = 0
        for tensor in (step.inputs[index] for index in self._movable_inputs(step)):
            own = _perm_of(tensor.producer)
            if own is None:
                cost += 0 if tensor.is_constant else _weight(tensor)
            elif own == perm and not tensor.is_output and all(map(self._movable_inputs, tensor.consumers)):
                cost -= _weight(tensor)
        if step.op != "Shape" and leading.isdisjoint(step.outputs):
            cost += max(map(_weight, step.outputs))
        return cost < 0

    def _push_through(self, step: Node, source: Node, perm: Perm) -> None:
        if step.op == "Transpose":
            self._merge(step, source, perm)
        elif step.op == "Shape":
            self._read_shape_before(step, source, perm)
        else:
            indices = self._movable_inputs(step)
            if any(step.inputs[index].rank > len(perm) for index in indices):
                raise Unknown("it broadcasts to a higher rank")
            if step.op.endswith("max") and step.version < 13:
                raise Unknown("it flattens its input")
            self._shift(step, indices, perm, _output_perm(step, perm), source, len(step.outputs))

    def _merge(self, second: Node, first: Node, perm: Perm) -> None:
        own = _perm_of(second)
        if own is None:
            raise Unknown("no permutation")
        merged = [perm[axis] for axis in own]
        source = first.inputs[0]
        if merged == sorted(merged) and (source.producer or not second.output.is_output):
            self._plan.remove(second)
            self._plan.forward(second.output, source)
        else:
            second.attrs = {"perm": merged}
            self._plan.rewire(second, 0, source)
        self._plan.remove_if_unread(first)

    def _read_shape_before(self, shape: Node, source: Node, perm: Perm) -> None:
        result = shape.output
        whole = Tensor(result.name, self._graph, result.dtype, (len(perm),))
        self._plan.rewire(shape, 0, source.inputs[0])
        shape.outputs, whole.producer = [whole], shape
        gather = like(shape, "Gather", [whole, constant(shape, perm[: result.dim(0)])], [result], {"axis": 0})
        self._plan.insert(gather, self._plan.listed[shape][0], shape.order + 1)
        self._plan.remove_if_unread(source)

    def _shift(
        self, step: Node, indices: Sequence[int], perm: Perm, after: Perm, cause: Node, count: int
    ) -> None:
        """Undo `perm` on those inputs, and apply `after` to the first `count` outputs."""
        self._plan.views.setdefault(step, like(step))
        origin = self._plan.listed[cause][0]
        for index in indices:
            if not step.inputs[index].is_constant:
                old = step.inputs[index]
                self._plan.rewire(step, index, self._transposed(old, inverse(perm), step, origin))
                if old.producer is not None and _perm_of(old.producer):
                    self._plan.remove_if_unread(old.producer)
        for index, old in enumerate(step.outputs[:count] if after != sorted(after) else ()):
            if old:
                new = step.outputs[index] = self._permuted(old, inverse(after))
                new.producer = step
                self._add_transpose(new, old, after, origin, step.order + 1)

    def _transposed(self, tensor: Tensor, perm: Perm, reader: Node, origin: Node) -> Tensor:
        own = _perm_of(tensor.producer)
        if tensor.producer is not None and own is not None and len(own) == len(perm):
            tensor, perm = tensor.producer.inputs[0], [own[axis] for axis in perm]
        if perm == sorted(perm):
            return tensor
        for other in tensor.consumers:
            if _perm_of(other) == perm and other.graph is self._graph:
                other.order = min(other.order, reader.order - 1)
                return other.output
        result = self._permuted(tensor, perm)
        self._add_transpose(tensor, result, perm, origin, reader.order - 1)
        return result

    def _permuted(self, tensor: Tensor, perm: Perm) -> Tensor:
        shape = None if tensor.shape is None else (1,) * (len(perm) - len(tensor.shape)) + tensor.shape
        return Tensor(tensor.name, self._graph, tensor.dtype, shape and tuple(shape[axis] for axis in perm))

    def _add_transpose(self, source: Tensor, result: Tensor, perm: Perm, origin: Node, order: int) -> None:
        step = Node("Transpose", self._graph, [source], [result], {"perm": perm})
        self._plan.insert(step, origin, order)
        # Between QDQ groups the runtime makes the transpose a group too.
        if source.type_name in QUANTIZED_TYPES:
            self._plan.views[step] = like(step, inputs=[_quantized(source)], outputs=[_quantized(result)])
