"""Bound the values of an ONNX tensor before the model runs, by interval arithmetic.

A graph input may hold any finite value of its type. Sums and products of finite floats are taken to be
finite. An operator that is not listed here may give anything, so every bound errs on the wide side.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.numerics.half import FLOAT16_ROUNDS_TO_ZERO

# Operators whose output holds nothing but elements of the first input.
MOVES = frozenset(
    {"DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape"}
    | {"Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
# Operators whose first output lies between the least and the greatest element of the first input.
WITHIN = MOVES | {"GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "TopK"}
# Operators that make finite numbers of finite numbers.
TAME = frozenset(
    {"AveragePool", "BatchNormalization", "Celu", "Conv", "ConvTranspose", "DequantizeLinear"}
    | {"Einsum", "Elu", "GRU", "Gelu", "Gemm", "GlobalAveragePool", "GroupNormalization"}
    | {"HardSwish", "InstanceNormalization", "LSTM", "LayerNormalization", "LeakyRelu", "LogSoftmax"}
    | {"MatMul", "Mish", "PRelu", "Pad", "RMSNormalization", "ReduceL1", "ReduceL2", "Resize"}
    | {"Selu", "Softplus", "Swish", "Trilu"}
)
SQUASHING = {
    **dict.fromkeys(("Cos", "Erf", "Sign", "Sin", "Softsign", "Tanh"), (-1, 1)),
    **dict.fromkeys(("HardSigmoid", "Sigmoid", "Softmax"), (0, 1)),
}
EXP_OVERFLOW_FLOAT16 = 11
WHOLE_DEPTH = 12


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    infinite: bool = False  # An infinite bound alone means only that there is no bound.
    nan: bool = False

    @property
    def finite(self) -> bool:
        return not (self.infinite or self.nan)

    def within(self, low: float, high: float) -> bool:
        return self.finite and self.bounded_by(low, high)

    def bounded_by(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def __or__(self, other: "Range") -> "Range":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Range(low, high, self.infinite or other.infinite, self.nan or other.nan)


ANYTHING = Range(infinite=True, nan=True)


def range_of_type(tensor: Tensor) -> Range:
    if tensor.type_name == "bool":
        return Range(0, 1)
    if tensor.dtype is not None and tensor.dtype.kind in "iu":
        limits = np.iinfo(tensor.dtype)
        return Range(int(limits.min), int(limits.max))
    return ANYTHING


class Ranges:
    """Remembers what it has worked out, so it must not outlive an edit of the graph.

    `seen` gives, by name, ranges that were met in a run. They are taken as they are. What lies more than
    `depth` nodes before a tensor may be anything.
    """

    def __init__(self, seen: Mapping[str, Range] | None = None, depth: float = math.inf) -> None:
        self._seen, self._depth = seen or {}, depth
        self._known: dict[Tensor, Range] = {}

    def __call__(self, tensor: Tensor) -> Range:
        # A stack, since a model may be deeper than Python's recursion limit.
        pending = [(tensor, 0)]
        while pending:
            current, depth = pending[-1]
            if current.name in self._seen:
                self._known[current] = self._seen[current.name]
            elif depth > self._depth and not current.is_constant:
                self._known.setdefault(current, range_of_type(current))
            sources = [] if current in self._known else _sources(current)
            if missing := [source for source in sources if source not in self._known]:
                pending += [(source, depth + 1) for source in missing]
            elif pending.pop()[0] not in self._known:
                self._known[current] = _bound(current, [self._known[source] for source in sources])
        return self._known[tensor]


def is_whole(tensor: Tensor, depth: int = WHOLE_DEPTH) -> bool:
    """Whether every finite value is a whole number."""
    if not tensor.is_float:
        return True
    if tensor.is_constant:
        return bool((np.floor(tensor.array()) == tensor.array()).all())
    node = tensor.producer
    if node is None or depth == 0:
        return False
    if node.op in ("Ceil", "Floor", "Round", "Sign"):
        return True
    if node.op in MOVES or node.op in ("Abs", "Cast", "Neg", "Relu"):
        return is_whole(node.inputs[0], depth - 1)
    closed = node.op in ("Add", "Concat", "Max", "Min", "Mul", "Sub") or (
        node.op == "Clip" and node.version >= 11
    )
    return closed and all(is_whole(source, depth - 1) for source in node.inputs if source)


def _sources(tensor: Tensor) -> list[Tensor]:
    node = tensor.producer
    if node is None or tensor.is_constant or tensor.type_name == "bool":
        return []
    if node.op in WITHIN or node.op in ("CumSum", "ReduceMean", "ReduceSum"):
        return node.inputs[:1]
    if node.op in TAME:
        # Weights are not read. The value that a Pad fills in is the one constant that is often infinite.
        return [source for source in node.inputs if source and (node.op == "Pad" or not source.is_constant)]
    if node.op == "Where":
        return node.inputs[1:]
    return [source for source in node.inputs if source] if node.op in FORMULAS or node.op in SQUASHING else []


def _bound(tensor: Tensor, sources: Sequence[Range]) -> Range:
    widest = range_of_type(tensor)
    try:
        found = _of_constant(tensor) if tensor.is_constant else _of_computed(tensor, sources)
    except (Unknown, OverflowError):
        return widest
    # An integer that leaves its type wraps round.
    return found if tensor.is_float or found.within(widest.low, widest.high) else widest


def _of_constant(tensor: Tensor) -> Range:
    values = tensor.array()
    if values.dtype.kind not in "biuf":
        return ANYTHING
    if values.size == 0:
        return Range(0, 0)
    low, high = values.min().item(), values.max().item()
    return ANYTHING if math.isnan(low) else Range(low, high, math.isinf(low) or math.isinf(high))


def _of_computed(tensor: Tensor, sources: Sequence[Range]) -> Range:
    node = tensor.producer
    if node is None:
        return Range() if tensor.graph.parent is None else ANYTHING
    if node.op in ("ArgMax", "ArgMin") or (node.op == "TopK" and tensor is not node.output):
        return Range(0, node.inputs[0].dim(node.attrs["axis"]) - 1)
    if node.op == "NonZero":
        return Range(0, max(node.inputs[0].dims, default=0))
    if tensor.type_name == "bool" or (node.op == "MaxPool" and tensor is not node.output):
        return ANYTHING
    if node.op in WITHIN:
        return sources[0]
    if node.op in SELECTING:
        return FORMULAS[node.op](node, *sources)
    is_finite = all(source.finite for source in sources)
    if node.op in SQUASHING:
        return Range(*SQUASHING[node.op], nan=not is_finite)
    if not is_finite:
        return ANYTHING
    if node.op in FORMULAS:
        return FORMULAS[node.op](node, *sources)
    return Range() if node.op in TAME else ANYTHING


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(min(corners), max(corners))


def _magnitude(a: Range) -> Range:
    return Range(max(a.low, -a.high, 0), max(-a.low, a.high))


def _multiply(node: Node, a: Range, b: Range) -> Range:
    return _product(_magnitude(a), _magnitude(a)) if node.inputs[0] is node.inputs[1] else _product(a, b)


def _divide(node: Node, a: Range, b: Range) -> Range:
    if not node.output.is_float:
        largest = _magnitude(a).high
        return Range(0, a.high // max(b.low, 1)) if a.low >= 0 <= b.low else Range(-largest, largest)
    # A divisor that only a tiny number keeps from 0 is 0 in float16.
    may_be_zero = b.low <= FLOAT16_ROUNDS_TO_ZERO and b.high >= -FLOAT16_ROUNDS_TO_ZERO
    return ANYTHING if may_be_zero else _product(a, Range(1 / b.high, 1 / b.low))


def _power(_node: Node, base: Range, exponent: Range) -> Range:
    if exponent.low == exponent.high == 2:
        return _product(_magnitude(base), _magnitude(base))
    whole = exponent.low == exponent.high and float(exponent.low).is_integer()
    return Range() if exponent.low >= 0 and (whole or base.low >= 0) else ANYTHING


def _extreme(pick: Callable[[float, float], float], ranges: Sequence[Range]) -> Range:
    low, high = reduce(pick, [r.low for r in ranges]), reduce(pick, [r.high for r in ranges])
    union = reduce(Range.__or__, ranges)
    return Range(low, high, union.infinite and (math.isinf(low) or math.isinf(high)), union.nan)


def _clip(node: Node, data: Range, *_bounds: Range) -> Range:
    low, high = node.arg("min", -math.inf), node.arg("max", math.inf)
    low, high = np.asarray(low).item(), np.asarray(high).item()
    return _extreme(min, [_extreme(max, [data, Range(low, low)]), Range(high, high)])


def _cast(node: Node, data: Range) -> Range:
    if node.output.is_float:
        # Rounding keeps the order, so the bounds are rounded as the values are.
        with np.errstate(over="ignore"):
            low, high = np.array([float(data.low), float(data.high)]).astype(node.output.dtype).tolist()
        return Range(
            low, high, (math.isinf(low), math.isinf(high)) != (math.isinf(data.low), math.isinf(data.high))
        )
    # The margin covers the rounding of the float arithmetic that led here.
    margin = 1 + 2**-8 if node.inputs[0].is_float else 1
    largest = math.trunc(_magnitude(data).high * margin)
    return data if margin == 1 else Range(0 if data.low >= 0 else -largest, largest)


def _sum(node: Node, data: Range) -> Range:
    source = node.inputs[0]
    terms = source.dim(np.asarray(node.arg("axis")).item()) if node.op == "CumSum" else source.size
    return _product(data, Range(0, terms if node.op == "CumSum" else terms // max(node.output.size, 1)))


def _remainder(node: Node, a: Range, b: Range) -> Range:
    if b.low <= 0:
        return ANYTHING
    return Range(0 if a.low >= 0 or not node.attrs["fmod"] else -b.high, b.high)


# These only choose among their inputs, so they pass an infinity on without making a NaN of it.
SELECTING = ("Clip", "Concat", "Max", "Min", "Relu", "Where")
FORMULAS: dict[str, Callable[..., Range]] = {
    "Abs": lambda _, a: _magnitude(a),
    "Add": lambda _, a, b: Range(a.low + b.low, a.high + b.high),
    "Cast": _cast,
    "Ceil": lambda _, a: Range(a.low, a.high + 1),
    "Clip": _clip,
    "Concat": lambda _, *parts: reduce(Range.__or__, parts),
    "CumSum": _sum,
    "Div": _divide,
    "Exp": lambda _, a: (
        Range(0, math.exp(a.high)) if a.high <= EXP_OVERFLOW_FLOAT16 else Range(0, infinite=True)
    ),
    "Floor": lambda _, a: Range(a.low - 1 if a.low < 0 else 0, a.high),
    "Log": lambda _, a: Range() if a.low > 0 else ANYTHING,
    "Max": lambda _, *parts: _extreme(max, parts),
    "Min": lambda _, *parts: _extreme(min, parts),
    "Mod": _remainder,
    "Mul": _multiply,
    "Neg": lambda _, a: Range(-a.high, -a.low),
    "Pow": _power,
    "Reciprocal": lambda node, a: _divide(node, Range(1, 1), a),
    "ReduceMean": lambda _, a: a,
    "ReduceSum": _sum,
    "Relu": lambda _, a: _extreme(max, [a, Range(0, 0)]),
    "Round": lambda _, a: Range(a.low - 0.5 if a.low < 0 else 0, a.high + 0.5),
    "Sqrt": lambda _, a: Range(math.sqrt(a.low), math.sqrt(a.high)) if a.low >= 0 else ANYTHING,
    "Sub": lambda _, a, b: Range(a.low - b.high, a.high - b.low),
    "Where": lambda _, a, b: a | b,
}
