"""Faults in floating point that any rewrite may have, however right its algebra."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.numerics.half import FLOAT16_MAX, peak_of, sinks
from graphfit.numerics.ranges import MOVES

PRODUCTS = frozenset({"Conv", "ConvTranspose", "Div", "Einsum", "Gemm", "MatMul", "Mul", "PRelu"})
PRODUCTS |= {"BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
COMPUTING = PRODUCTS | {"Add", "Sub", "Sum"}
MEANS = frozenset({"AveragePool", "GlobalAveragePool", "Mean", "ReduceMean", "AVERAGE_POOL_2D"})
ROUNDINGS = frozenset({"Ceil", "Floor", "Mod", "Round"})
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
# Whole numbers and masks come through these as round numbers, which can meet a threshold exactly.
PLAIN = MOVES | MEANS | {"Abs", "Add", "Cast", "Clip", "Concat", "Div", "Max", "MaxPool", "Min", "Mul", "Neg"}
PLAIN |= {"CAST", "Pad", "ReduceMax", "ReduceMin", "ReduceSum", "Relu", "Resize", "Sub", "Sum", "Where"}
# These make a large error of a small one near 0.
MAGNIFIERS = frozenset({"Log", "Reciprocal", "ReduceLogSum"})
SAME_KIND = {"Sub": "Add", "Sum": "Add", "Gemm": "MatMul"}
LARGEST_PRODUCT = 1e30  # No folding comes to more than this.
MOST_VISITED = 48
SHORT_MANTISSA = 2**12


def lost_constant(added: Sequence[Node], removed: Sequence[Node]) -> str | None:
    """How a constant of the new nodes is beyond float16, where those of the old nodes were not."""
    old = dict.fromkeys(tensor for node in removed for tensor in node.inputs if _is_stored_float(tensor))
    for node in added:
        if node.kind not in COMPUTING or node.is_constant:
            continue
        for index, tensor in enumerate(node.inputs):
            if not _is_stored_float(tensor) or tensor in old:
                continue
            values = tensor.array()
            if (peak := peak_of(values)) > FLOAT16_MAX:
                if not _was_as_large(node, peak, removed):
                    return f"it would make a constant of {peak:.3g}, beyond float16's 65504"
                continue
            is_factor = node.kind in PRODUCTS and index in ((1,) if node.kind == "Div" else (0, 1))
            if (
                is_factor
                and sinks(values)
                and not any(t.size == tensor.size and sinks(t.array()) for t in old)
            ):
                return f"it would make factors of at most {peak:.3g}, too small for float16"
    return None


def _was_as_large(reader: Node, peak: float, removed: Sequence[Node]) -> bool:
    """Whether a constant beyond float16 does what it did before, such as fill a mask."""
    kinds = {
        SAME_KIND.get(node.kind, node.kind)
        for node in removed
        if any(_is_stored_float(each) and peak_of(each.array()) > FLOAT16_MAX for each in node.inputs)
    }
    if not kinds:
        return peak > LARGEST_PRODUCT  # It was an attribute.
    return SAME_KIND.get(reader.kind, reader.kind) in kinds or not kinds <= COMPUTING


def disturbed_tie(added: Sequence[Node], removed: Sequence[Node], results: Iterable[Tensor]) -> str | None:
    """How the new nodes round round numbers differently, ahead of a step that makes a whole unit of that.

    The mean of 25 ones is 1, and 25 times 1/25 is less. Behind learnt weights no value meets a threshold
    exactly, and there the last digit does not matter.
    """
    if not any(node.kind in MEANS or node.kind in ("Div", "Mul") for node in removed):
        return None
    if any(node.kind not in PLAIN for node in removed if not node.is_constant):
        return None
    step = next((step for tensor in results if tensor.is_float for step in _steps_after(tensor)), None)
    if step is None or _inexact_factors(added) == _inexact_factors(removed):
        return None
    made = {tensor for node in removed for tensor in node.outputs}
    sources = [tensor for node in removed for tensor in node.inputs if tensor and tensor not in made]
    if not _holds_round_numbers(sources):
        return None
    return f"it would round differently, and {step.name} ({step.op_type}) makes a whole unit of that"


def magnifier_of(tensor: Tensor) -> Node | None:
    """A node that needs the digits of this tensor's smallest values, such as a Log."""
    for source, reader in _readers_through(tensor, MOVES | {"Add", "Clip", "Concat", "Mul"}):
        is_divisor = reader.kind == "Div" and reader.inputs[1] is source
        is_root = reader.kind == "Sqrt" or (reader.kind == "Pow" and (reader.inputs[1].scalar() or 0) < 1)
        if (reader.kind in MAGNIFIERS or is_divisor or is_root) and not _is_kept_from_zero(source):
            return reader
    return None


def _is_kept_from_zero(tensor: Tensor) -> bool:
    shift = tensor.made_by("Add")
    return shift is not None and any((each.scalar() or 0) >= 2**-4 for each in shift.inputs)


def _is_stored_float(tensor: Tensor) -> bool:
    return tensor.is_stored and tensor.is_float


def _readers_through(tensor: Tensor, passed: frozenset[str]) -> Iterator[tuple[Tensor, Node]]:
    reached = [tensor]
    for source in reached:
        for reader in source.consumers:
            yield source, reader
            if reader.kind in passed and len(reached) < MOST_VISITED:
                reached += [each for each in reader.outputs if each.is_float and each not in reached]


def _steps_after(tensor: Tensor) -> Iterator[Node]:
    for _, reader in _readers_through(tensor, PLAIN):
        truncates = reader.kind in ("Cast", "CAST") and reader.output.type_name.startswith(("int", "uint"))
        if truncates or reader.kind in ROUNDINGS or reader.kind in COMPARISONS:
            yield reader


def _holds_round_numbers(tensors: Iterable[Tensor]) -> bool:
    """Whether only plain steps lie between these and the model's inputs or whole numbers."""
    reached = list(dict.fromkeys(tensors))
    for tensor in reached:
        node = tensor.producer
        if node is None or tensor.is_constant or not tensor.is_float or node.kind in ROUNDINGS:
            continue
        if node.kind not in PLAIN or len(reached) > MOST_VISITED:
            return False
        reached += [source for source in node.inputs if source and source not in reached]
    return True


def _inexact_factors(nodes: Iterable[Node]) -> set[tuple[str, float]]:
    """The divisions, and the products with long numbers, that the nodes make."""
    found = set()
    for node in (node for node in nodes if not node.is_constant):
        if node.kind in MEANS:
            found.add(("mean", 0.0))
        elif node.kind in PRODUCTS:
            for tensor in (each for each in node.inputs[:2] if each.is_constant and each.is_float):
                mantissas = np.frexp(tensor.array())[0]
                is_exact = (
                    abs(mantissas) == 0.5 if node.kind == "Div" else mantissas * SHORT_MANTISSA % 1 == 0
                )
                if not is_exact.all():
                    found.add((node.kind, math.frexp(peak_of(tensor.array()))[0]))
    return found
