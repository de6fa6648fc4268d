"""Move arithmetic out of types that a target lacks."""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.numerics.ranges import Ranges
from graphfit.rewrite import Builder, Kind, Proposal, Skip, rule
from graphfit.rewrite.term import FLOAT16_WHOLE_NUMBERS, is_dequantized
from graphfit.rulebook.element_types._regions import CHOOSING, operands, region_around, retyped
from graphfit.rulebook.element_types.casts import survives

MAX_WIDENED = 1 << 16
WHOLE = CHOOSING | {"Add", "CumSum", "Mul", "ReduceSum", "Sign", "Sub"}
INTEGER = WHOLE | {"Div", "Mod"}
FLOAT = WHOLE | {"Cos", "Div", "Erf", "Exp", "Gemm", "Log", "MatMul", "Pow", "Reciprocal", "ReduceMean"}
FLOAT |= {"Relu", "Sigmoid", "Sin", "Softmax", "Sqrt", "Tanh"}


@rule("narrow-int64", root=sorted(INTEGER), cures_only=True, min_opset=12)
def narrow_int64(node: Node, build: Builder) -> Proposal:
    """Compute in int32 a connected group of int64 nodes whose values all provably fit.

    The bounds come from interval arithmetic, starting at constants, comparisons, index outputs and Casts
    from narrower types. An int64 input of the model may hold anything: see `--int32-inputs`.
    """
    if operands(node)[0].type_name != "int64":
        return None
    ranges = Ranges()
    region = region_around(node, INTEGER, lambda tensor: survives(tensor, np.dtype(np.int32), ranges))
    return retyped(region, np.int32, build) if region else Skip("its values may not fit int32")


@rule("integers-as-floats", root=sorted(WHOLE), cures_only=True, min_opset=11)
def integers_as_floats(node: Node, build: Builder) -> Proposal:
    """Compute in floats a connected group of integer or boolean nodes whose values stay within 2048.

    Float16 holds each such number exactly, so sums, products and comparisons give the same results.
    Division is not moved, since that of integers truncates.
    """
    dtype, ranges = operands(node)[0].dtype, Ranges()
    if dtype is None or dtype.kind not in "biu" or is_dequantized(node.output):
        return None
    if any(tensor.is_constant and tensor.size > MAX_WIDENED for tensor in operands(node)):
        return Skip("its weights would grow as floats")
    limit = FLOAT16_WHOLE_NUMBERS
    region = region_around(node, WHOLE, lambda tensor: ranges(tensor).within(-limit, limit))
    return retyped(region, np.float32, build) if region else Skip(f"its values may exceed {limit}")


@rule("narrow-float64", root=sorted(CHOOSING), cures_only=True)
def narrow_float64(node: Node, build: Builder) -> Proposal:
    """Compute in float32 a connected group of float64 nodes that only move, compare or choose float32 values.

    Nothing is rounded, so nothing changes. For arithmetic, see `round-float64`.
    """
    if operands(node)[0].type_name != "float64":
        return None
    ranges, exact = Ranges(), set()

    def fits(tensor: Tensor) -> bool:
        if tensor.is_constant:
            with np.errstate(over="ignore"):
                return bool((tensor.array().astype(np.float32) == tensor.array()).all())
        return tensor in exact or survives(tensor, np.dtype(np.float32), ranges)

    for member in region_around(node, CHOOSING, lambda _: True):
        if all(map(fits, operands(member))):
            exact.update(member.outputs)
    return retyped(region_around(node, CHOOSING, fits), np.float32, build)


@rule("round-float64", root=sorted(FLOAT), kind=Kind.APPROXIMATE, cures_only=True)
def round_float64(node: Node, build: Builder) -> Proposal:
    """Compute in float32 a connected group of float64 nodes.

    Most float64 in an exported model is an accident of a NumPy constant. But a model may rely on it, for a
    difference of large numbers or the sine of a large angle, so the error is measured.
    """
    if operands(node)[0].type_name != "float64":
        return None
    return retyped(region_around(node, FLOAT, lambda _: True), np.float32, build)
