"""Find activations that an exporter has spelled out, and put the one operator in their place."""

import math

from graphfit.graph import Node, Tensor
from graphfit.numerics.guards import magnifier_of
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rulebook._polynomials import Polynomial, is_close, matches, operands_of, polynomial, results_of
from graphfit.rulebook.activations._formulas import GELU_CUBIC, GELU_LINEAR
from graphfit.rulebook.activations.piecewise import clip_bounds

X_TIMES_GATE: Polynomial = {(1, 1): 1}


def _argument(gate: Node, wanted: Polynomial) -> Tensor | None:
    """The x of which the gate's input is the wanted polynomial."""
    source = gate.inputs[0]
    return next((x for x in operands_of(source) if matches(polynomial(source, x), wanted, x)), None)


def _result(gate: Node, x: Tensor, wanted: Polynomial) -> Tensor | None:
    """The tensor that is the wanted polynomial of x and the gate's output."""
    return next((y for y in results_of(gate) if matches(polynomial(y, x, gate.output), wanted, x)), None)


@rule("fuse-gelu", root=("Erf", "Tanh"), min_opset=20)
def fuse_gelu(gate: Node, build: Builder) -> Proposal:
    """Put Gelu in place of x * (1 + Erf(x / sqrt(2))) / 2, or of its form with Tanh.

    The factors may come in any order. Each constant must be right to the precision of the tensor's type:
    a formula with other constants is another function, and is left alone.
    """
    exact = gate.op == "Erf"
    x = _argument(gate, {(1, 0): math.sqrt(0.5)} if exact else {(1, 0): GELU_LINEAR, (3, 0): GELU_CUBIC})
    if x is None or (result := _result(gate, x, {(1, 0): 0.5, (1, 1): 0.5})) is None:
        return None
    return Replace({result: build.op("Gelu", x, approximate="none" if exact else "tanh")})


@rule("fuse-hard-sigmoid", root="Clip")
def fuse_hard_sigmoid(clip: Node, build: Builder) -> Proposal:
    """Put HardSigmoid in place of a shifted and scaled Clip, such as Relu6(x + 3) / 6.

    Clip(a * x + b, 0, top) / top is HardSigmoid(x) with alpha = a / top and beta = b / top. The quotient
    may be multiplied by x before or after the division, as in a spelled-out HardSwish.
    """
    low, top = clip_bounds(clip)
    if low != 0 or not 0 < top < math.inf or clip.output.type_name not in ("float16", "float32"):
        return None
    for x in reversed(list(operands_of(clip.inputs[0], depth=2))):
        line = polynomial(clip.inputs[0], x)
        if line is None or line.keys() != {(0, 0), (1, 0)}:
            continue
        gate = build.op("HardSigmoid", x, alpha=line[1, 0] / top, beta=line[0, 0] / top)
        if result := _result(clip, x, {(0, 1): 1 / top}):
            return Replace({result: gate})
        if result := _result(clip, x, {(1, 1): 1 / top}):
            return Replace({result: build.op("Mul", gate, x)})  # In the order of `gate-first`.
    return None


@rule("fuse-hard-swish", root="HardSigmoid", min_opset=14)
def fuse_hard_swish(gate: Node, build: Builder) -> Proposal:
    """Put HardSwish in place of x * HardSigmoid(x), if alpha is 1/6 and beta is 1/2."""
    x = gate.inputs[0]
    if not (is_close(gate.attrs["alpha"], 1 / 6, x) and is_close(gate.attrs["beta"], 0.5, x)):
        return None
    result = _result(gate, x, X_TIMES_GATE)
    return Replace({result: build.op("HardSwish", x)}) if result else None


@rule("fuse-swish", root="Sigmoid", cures_only=True, min_opset=24)
def fuse_swish(gate: Node, build: Builder) -> Proposal:
    """Put Swish (SiLU) in place of x * Sigmoid(x)."""
    result = _result(gate, gate.inputs[0], X_TIMES_GATE)
    return Replace({result: build.op("Swish", gate.inputs[0])}) if result else None


@rule("fuse-mish", root="Softplus", cures_only=True, min_opset=18)
def fuse_mish(softplus: Node, build: Builder) -> Proposal:
    """Put Mish in place of x * Tanh(Softplus(x))."""
    x, gate = softplus.inputs[0], softplus.output.only_consumer
    result = _result(gate, x, X_TIMES_GATE) if gate and gate.op == "Tanh" else None
    return Replace({result: build.op("Mish", x)}) if result else None


@rule("fuse-sigmoid", root="Exp")
def fuse_sigmoid(exp: Node, build: Builder) -> Proposal:
    """Put Sigmoid in place of 1 / (1 + exp(-x)), and y * Sigmoid(x) in place of y / (1 + exp(-x)).

    The spelled-out form overflows in float16 below x = -11. But kernels for Sigmoid give 0 or few digits
    for its smallest values, so it does not apply ahead of a Log, a root or a division by the result.
    """
    x = _argument(exp, {(1, 0): -1})
    total = _result(exp, x, {(0, 0): 1, (0, 1): 1}) if x else None
    division = total.only_consumer if total else None
    if x is None or division is None or division.op not in ("Div", "Reciprocal"):
        return None
    if reader := magnifier_of(division.output):
        return Skip(f"{reader.name} needs the digits of its smallest values")
    gate, numerator = build.op("Sigmoid", x), division.inputs[0]
    if division.op == "Reciprocal" or polynomial(numerator, x) == {(0, 0): 1}:
        return Replace({division.output: gate})
    return Replace({division.output: build.op("Mul", numerator, gate)}) if numerator is not total else None


@rule("fuse-leaky-relu", root=("Max", "Where"))
def fuse_leaky_relu(node: Node, build: Builder) -> Proposal:
    """Put LeakyRelu in place of Where(x > 0, x, a * x), or of Max(x, a * x) with 0 < a < 1."""
    if node.output.type_name not in ("float16", "float32") or len(node.inputs) != 2 + (node.op == "Where"):
        return None
    pair = node.inputs[-2:]
    for x, scaled in (pair, pair[::-1]):
        line = None if x.is_constant else polynomial(scaled, x)
        if line is None or line.keys() != {(1, 0)} or x.shape != node.output.shape:
            continue
        if 0 < line[1, 0] < 1 if node.op == "Max" else _takes_where_positive(node, x):
            return build.op("LeakyRelu", x, alpha=line[1, 0])
    return None


def _takes_where_positive(where: Node, x: Tensor) -> bool:
    tests = ("Greater", "GreaterOrEqual") if where.inputs[1] is x else ("Less", "LessOrEqual")
    test = where.inputs[0].made_by(*tests)
    return test is not None and test.inputs[0] is x and test.inputs[1].scalar() == 0
