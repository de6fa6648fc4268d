"""Hold tensors that leave float16's range times a power of two, and undo that where they fit again.

A power of two changes no digit. The factor goes into constant weights where it can, passes through sums,
products, roots, pools, Relu and whatever only moves data, and cancels in a normalisation, whose epsilon is
scaled to match. It is chosen from the values that were seen, and leaves room for at least twice those.

It does not apply where the large values are the model's own inputs or outputs, or reach an operator that
a factor cannot pass, such as a Softmax.
"""

import math
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Node, Tensor, Unknown
from graphfit.numerics.half import FLOAT16_MAX, FLOAT16_SMALLEST_NORMAL, peak_of
from graphfit.numerics.ranges import MOVES, Ranges
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rewrite.editor import is_used

HEADROOM = 8
LARGEST_STEP = 14  # Float16 holds 2 to this power, and to its opposite.
# f(c * x) is c * f(x), for the first input and for all of them.
LINEAR_IN_FIRST = MOVES | {"Abs", "AveragePool", "CumSum", "GlobalAveragePool", "GlobalLpPool", "LeakyRelu"}
LINEAR_IN_FIRST |= {"GlobalMaxPool", "GridSample", "LpPool", "MaxPool", "Neg", "PRelu", "Relu", "Resize"}
LINEAR_IN_FIRST |= {"ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "TopK"}
LINEAR_IN_ALL = frozenset({"Add", "Concat", "Max", "Mean", "Min", "Sub", "Sum", "Where"})
PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "Mul"})
NORMS = frozenset({"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization"})
NORMS |= {"RMSNormalization", "SimplifiedLayerNormalization"}
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
POWERS = {"ArgMax": 0, "ArgMin": 0, "Reciprocal": -1, "ReduceSumSquare": 2, "Sign": 0, "Sqrt": 0.5}
# These give the same for float16's largest number as for any larger one.
SATURATING = frozenset({"Clip", "Erf", "HardSigmoid", "Sigmoid", "Tanh"})


@dataclass
class Factor:
    """Inputs of a node that share one exponent. The output's exponent gains `degree` times that."""

    tensors: list[Tensor]
    degree: float
    exponent: int = 0


@rule("scale-into-range", root=())
def scale_into_range(root: Node, build: Builder) -> Proposal:
    region = _Region(build)
    nodes = root.graph.nodes
    for node in nodes[nodes.index(root) :]:
        if node is root or not region.unfit.isdisjoint(node.reads()):
            region.add(node)
    return region.replacement()


class _Region:
    """An exponent of k means that the new tensor holds the old one's values times 2 ** -k."""

    def __init__(self, build: Builder) -> None:
        self._build, self._ranges = build, Ranges(build.arithmetic.seen())
        self._held: dict[Tensor, tuple[Tensor, int]] = {}
        self._copies: dict[tuple[Tensor, int], Tensor] = {}
        self._nodes: set[Node] = set()
        self._is_scaled = False
        self.unfit: set[Tensor] = set()

    def add(self, node: Node) -> None:
        if node in self._nodes:
            return
        factors = _factors(node)
        if factors is None:
            if node.op not in SATURATING and any(self._exponent(t) > 0 for t in self.unfit & {*node.reads()}):
                raise Unknown(f"no factor can pass {node.name} ({node.op_type})")
            return
        # Another branch may overflow too, or the overflow may have begun inside a fused step or on the CPU.
        for tensor in (each for factor in factors for each in factor.tensors if not each.is_constant):
            if tensor.producer and tensor not in self._held and self._peak(tensor) > FLOAT16_MAX:
                self.add(tensor.producer)
        exponent = self._settle(node, factors)
        wanted = {tensor: factor.exponent for factor in factors for tensor in factor.tensors}
        inputs = [self._at(tensor, wanted.get(tensor, 0)) if tensor else None for tensor in node.inputs]
        if node.op in PRODUCTS and node.input(2):
            inputs[2] = self._at(node.inputs[2], exponent)
        settings = dict(node.attrs)
        if node.op in NORMS - {"LpNormalization"}:
            settings["epsilon"] = settings.get("epsilon", 1e-5) * 4.0 ** -factors[0].exponent
        results = self._build.multi(node.op, len(node.outputs), *inputs, **settings)
        self._nodes.add(node)
        for old, new in zip(node.outputs, results, strict=True):
            self._held[old] = new, exponent if old.is_float else 0
            if old.is_float and self._exponent(old):
                self.unfit.add(old)

    def replacement(self) -> Replace | None:
        leaving = [old for old in self._held if old.is_output or not self._nodes.issuperset(old.consumers)]
        if not self._is_scaled:
            return None
        if large := next((old for old in leaving if old.is_output and self._peak(old) > FLOAT16_MAX), None):
            raise Unknown(f"{large.name} is an output of the model")
        return Replace({old: self._at(old, 0) for old in leaving})

    def _settle(self, node: Node, factors: list[Factor]) -> int:
        """Choose the factors' exponents so that the output fits as well, and give the output's."""
        for factor in factors:
            factor.exponent = _exponent_for(max(map(self._peak, factor.tensors)), self._limit(node, factor))
            factor.exponent += factor.exponent * factor.degree % 1 != 0
        exponent = sum(factor.exponent * factor.degree for factor in factors)
        movable = [factor for factor in factors if factor.degree]
        if movable and not _fits(self._peak(node.output) * 2.0**-exponent):
            gap = self._exponent(node.output) - exponent

            def step(factor: Factor) -> int:
                whole = math.ceil(abs(gap / factor.degree) / 2) * 2 if factor.degree % 1 else 0
                return int(math.copysign(whole or math.ceil(abs(gap / factor.degree)), gap / factor.degree))

            def drawbacks(factor: Factor) -> tuple[bool, bool]:
                peak = max(map(self._peak, factor.tensors)) * 2.0 ** -(factor.exponent + step(factor))
                return not _fits(peak / 16, peak), not all(tensor.is_constant for tensor in factor.tensors)

            chosen = min(movable, key=drawbacks)
            chosen.exponent, exponent = (
                chosen.exponent + step(chosen),
                exponent + step(chosen) * chosen.degree,
            )
        if exponent % 1:
            raise Unknown(f"no power of two can pass {node.name}")
        return int(exponent)

    def _limit(self, node: Node, factor: Factor) -> float:
        domains = self._build.arithmetic.domains_of(node.op)
        own = (each.max for each in domains if each.max and node.inputs[each.input] in factor.tensors)
        return min(own, default=FLOAT16_MAX)

    def _peak(self, tensor: Tensor) -> float:
        peak = peak_of(tensor.array()) if tensor.is_constant else self._ranges(tensor).peak
        if math.isinf(peak):
            raise Unknown(f"the size of the values of {tensor.name} is not known")
        return peak

    def _exponent(self, tensor: Tensor) -> int:
        return _exponent_for(self._peak(tensor), FLOAT16_MAX)

    def _at(self, tensor: Tensor, exponent: int) -> Tensor:
        """The old tensor's values times 2 ** -exponent."""
        if (tensor, exponent) in self._copies:
            return self._copies[tensor, exponent]
        result, current = self._held.get(tensor, (tensor, 0))
        self._is_scaled |= exponent != 0
        if tensor.is_constant and exponent:
            result, current = self._build.constant(np.ldexp(tensor.array(), -exponent)), exponent
        elif tensor not in self._held and exponent and self._peak(tensor) > FLOAT16_MAX:
            raise Unknown(f"{tensor.name} is beyond float16 before any factor can be applied")
        while step := max(-LARGEST_STEP, min(LARGEST_STEP, current - exponent)):
            result, current = self._build.op("Mul", result, 2.0**step), current - step
        self._copies[tensor, exponent] = result
        return result


def _fits(least: float, most: float | None = None, limit: float = FLOAT16_MAX) -> bool:
    """Whether peaks from `least` to `most` keep their digits, with room to spare."""
    return least == 0 or (least >= FLOAT16_SMALLEST_NORMAL and (most or least) <= limit / 2)


def _exponent_for(peak: float, limit: float) -> int:
    if _fits(peak, limit=limit):
        return 0
    return math.ceil(math.log2(peak * HEADROOM / limit if peak > 1 else peak))


def _factors(node: Node) -> list[Factor] | None:
    """None if scaling an input does not just scale the output."""
    op, first = node.op, node.inputs[0] if node.inputs else None
    if first is None or not (first.is_float or op == "Where") or node.subgraphs:
        return None
    if op in LINEAR_IN_FIRST or (op == "Cast" and node.output.dtype == first.dtype):
        return [Factor([first], 1)]
    if op in LINEAR_IN_ALL or op in COMPARISONS:
        return [Factor([each for each in node.inputs if each.is_float], int(op in LINEAR_IN_ALL))]
    if op in ("Clip", "Pad") and node.version >= 11:
        return [Factor([each for each in node.inputs if each.is_float], 1)]
    if op in NORMS:
        return None if any(map(is_used, node.outputs[1:])) else [Factor([first], 0)]
    if op in POWERS:
        return [Factor([first], POWERS[op])]
    if op == "Pow":
        power = node.inputs[1].scalar()
        return None if power is None or power * 2 % 1 else [Factor([first], power)]
    if op not in PRODUCTS and op != "Div":
        return None
    second, degree = node.inputs[1], -1 if op == "Div" else 1
    return (
        [Factor([first], 1 + degree)] if second is first else [Factor([first], 1), Factor([second], degree)]
    )
