"""Float operators that a quantiser left between DEQUANTIZE and QUANTIZE."""

import numpy as np

from graphfit.formats.tflite.evaluate import quantized
from graphfit.formats.tflite.operators import MOVERS, POOLS, RESIZES, data_index
from graphfit.graph import Node, Quantization, Tensor, Unknown
from graphfit.graph.views import data_of, typed
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rewrite.axes import accepted_form
from graphfit.rulebook.tflite._declare import approximate, exact
from graphfit.rulebook.tflite._integers import Grid
from graphfit.rulebook.tflite._synthesis import Synthesis
from graphfit.rulebook.tflite._tables import (
    FIXED_GRIDS,
    TABULATED,
    Table,
    has_fixed_grid,
    integer_source,
    island_before,
)

MAX_DEPTH = 16
# Rounding keeps the order of values and keeps zero, so it may happen on either side of these.
CHOOSERS = (MOVERS - {"DENSIFY"}) | {"MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM"}
VALUE_INPUTS = {"PADV2": (0, 2)}
EVERY_INPUT = ("CONCATENATION", "PACK", "MAXIMUM", "MINIMUM")
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
KEEP_GRID = (*POOLS[:2], *RESIZES)
HAVE_INTEGER_KERNELS = (
    *("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU", "LEAKY_RELU", "HARD_SWISH", "RELU", "RELU6", "ABS"),
    *(
        "RELU_N1_TO_1",
        "RSQRT",
        "MEAN",
        "SUM",
        "BATCH_MATMUL",
        *TABULATED,
        *FIXED_GRIDS,
        *KEEP_GRID,
        *WEIGHTED,
    ),
)


def _values_of(node: Node) -> tuple[int, ...]:
    """The positions of the inputs whose values a chooser passes on."""
    if node.op in EVERY_INPUT:
        return tuple(range(len(node.inputs)))
    return tuple(
        index for index in VALUE_INPUTS.get(node.op, (data_index(node.op),)) if index < len(node.inputs)
    )


def _is_chooser(node: Node | None) -> bool:
    if node is None or node.op not in CHOOSERS or len(node.outputs) != 1 or node.is_constant:
        return False
    return bool(node.attrs.get("fused_activation_function", "NONE") == "NONE")


def _same_grid(first: Tensor, second: Tensor) -> bool:
    return (first.dtype, first.quantization) == (second.dtype, second.quantization)


def _quantize_early(build: Builder, tensor: Tensor, like: Tensor, depth: int = 0) -> Tensor:
    node = tensor.producer
    if (source := integer_source(tensor)) and _same_grid(source, like):
        return source
    if tensor.is_constant and like.quantization:
        return build.constant(
            quantized(tensor.array(), like.quantization, like.dtype), like.dtype, like.quantization
        )
    if node is None or not _is_chooser(node) or depth > MAX_DEPTH or (depth and not tensor.only_consumer):
        return build.op("QUANTIZE", tensor, like=typed(like))
    inputs = list(node.inputs)
    for index in _values_of(node):
        inputs[index] = _quantize_early(build, inputs[index], like, depth + 1)
    result = build.again(node, *inputs, like=typed(like))
    result.shape = tensor.shape
    return result


@exact("tflite-quantize-earlier", root="QUANTIZE")
def quantize_earlier(node: Node, build: Builder) -> Proposal:
    """Move QUANTIZE up through operators that only move or choose values, and cancel it against DEQUANTIZE.

    Reshapes, slices, padding, concatenation and maxima give the same integers on either side of the rounding.
    A QUANTIZE that changes nothing is dropped.
    """
    data, wanted = node.inputs[0], node.output.quantization
    if wanted is None or len(wanted.scales) > 1 or node.is_constant:
        return None
    if _same_grid(data, node.output):
        return data
    source = integer_source(data)
    if data.type_name == "float32" and (
        _is_chooser(data.producer) or (source and _same_grid(source, node.output))
    ):
        return _quantize_early(build, data, node.output)
    return None


@exact("tflite-dequantize-later", root=sorted(CHOOSERS), cures_only=True)
def dequantize_later(node: Node, build: Builder) -> Proposal:
    """Move DEQUANTIZE down through an operator that only moves or chooses values, so that it runs on
    integers.

    Several inputs must have the same quantisation.
    """
    if not _is_chooser(node):
        return None
    inputs, first = list(node.inputs), integer_source(data_of(node))
    for index in _values_of(node):
        source = integer_source(inputs[index])
        if first is None or source is None or not _same_grid(first, source):
            return None
        inputs[index] = source
    result = build.again(node, *inputs)
    result.shape = node.output.shape
    return build.op("DEQUANTIZE", result, like=node.output)


def _as_table(node: Node, build: Builder, slack: int) -> Proposal:
    if node.inputs[0].type_name != "float32" or (island := island_before(node.inputs[0])) is None:
        return None
    source, steps = island
    table = Table(Grid.of(source), Grid.of(node.output), steps)
    if not slack and not table.is_certain():
        return Skip("its rounding depends on the kernel")

    def own_kernel() -> Tensor | None:
        if (
            len(steps) != 1
            or steps[0].op not in TABULATED
            or {source.type_name, node.output.type_name} != {"int8"}
        ):
            return None
        return (
            build.again(steps[0], source, like=node.output)
            if has_fixed_grid(steps[0].op, table.result)
            else None
        )

    result = accepted_form(build, (own_kernel, Synthesis(build, source, node.output, table, slack).run))
    return result or Skip("the target has no integer operators that give the same 256 results")


@exact("tflite-float-island-to-integers", root="QUANTIZE")
def float_island_to_integers(node: Node, build: Builder) -> Proposal:
    """Replace DEQUANTIZE, elementwise float operators and QUANTIZE by 8-bit operators that give the same
    integers.

    The island has only 256 possible inputs. The rule works out all their results, and searches MUL, ADD,
    LEAKY_RELU, PRELU and pairs of them for constants that reproduce each one under LiteRT's fixed-point
    rounding. EXP, LOG, ELU, GELU, LOGISTIC and TANH become their own int8 kernels. Any other function of a
    small tensor becomes two 1x1 convolutions, with a channel for each step or bend of the table, in at most 2
    MB. It does not apply where a result lies so near a tie that kernels could round it differently.
    """
    return _as_table(node, build, 0)


@approximate("tflite-float-island-within-a-step", root="QUANTIZE")
def float_island_within_a_step(node: Node, build: Builder) -> Proposal:
    """As `tflite-float-island-to-integers`, but each of the 256 results may be one step off."""
    return _as_table(node, build, 1)


def _quantize_constant(build: Builder, tensor: Tensor, like: Tensor, axis: int | None = None) -> Tensor:
    """Symmetric, with one scale for each index of `axis` if that is given."""
    values = tensor.array()
    others = tuple(index for index in range(values.ndim) if index != axis)
    peaks = np.abs(values).max(axis=others, initial=0).reshape(-1)
    if like.type_name != "int8" or not np.isfinite(peaks).all():
        raise Unknown(f"{tensor.name} cannot be stored as int8")
    scales = tuple((np.where(peaks > 0, peaks, 1) / 127).astype(np.float32).tolist())
    quantization = Quantization(scales, (0,) * len(scales), axis if axis and len(scales) > 1 else 0)
    return build.constant(quantized(values, quantization, np.int8), np.int8, quantization)


def _quantize_layer(build: Builder, layer: Node, data: Tensor) -> list[Tensor]:
    axis = {"DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": None}.get(layer.op, 0)
    if not layer.inputs[1].is_float:
        raise Unknown(f"{layer.inputs[1].name} is quantised already")
    weights, inputs = _quantize_constant(build, layer.inputs[1], data, axis), list(layer.inputs)
    inputs[1], inputs[data_index(layer.op)] = weights, data
    if (bias := layer.input("bias")) and weights.quantization:
        scales = np.array(weights.quantization.scales, np.float32) * Grid.of(data).scale
        stored = np.rint(bias.array() / scales)
        if not np.abs(stored).max() < 2**30:
            raise Unknown(f"{bias.name} does not fit int32")
        inputs[-1] = build.constant(
            stored, np.int32, Quantization(tuple(scales.tolist()), (0,) * len(scales))
        )
    return inputs


@approximate("tflite-quantize-operator", root="QUANTIZE")
def quantize_operator(node: Node, build: Builder) -> Proposal:
    """Run one float operator between DEQUANTIZE and QUANTIZE on its integer kernel, with the scales around
    it.

    Float weights and constants are rounded to int8. An operator whose kernel has a fixed output scale gets a
    QUANTIZE after it.
    """
    inner = node.inputs[0].made_by(*HAVE_INTEGER_KERNELS)
    if inner is None or inner.output.type_name != "float32" or inner.is_constant:
        return None
    sources = [integer_source(t) if t.is_float and not t.is_constant else t for t in inner.inputs]
    data = next((t for t in sources if t and not t.is_constant), None)
    if data is None or None in sources or data.dtype != node.output.dtype:
        return None
    present = [tensor for tensor in sources if tensor is not None]
    if any(
        tensor.quantization and tensor.dtype != data.dtype and not tensor.is_constant for tensor in present
    ):
        return None
    if inner.op in WEIGHTED:
        inputs = _quantize_layer(build, inner, data)
    else:
        inputs = [_quantize_constant(build, t, data) if t.is_float else t for t in present]
    like, grid = node.output, Grid.of(node.output)
    if inner.op in KEEP_GRID:
        like = data
    elif not has_fixed_grid(inner.op, grid):
        steps, zero = FIXED_GRIDS[inner.op]
        like = typed(data, Quantization((1 / steps,), (grid.low + zero,)))
    result = build.again(inner, *inputs, like=typed(like))
    return result if _same_grid(result, node.output) else build.op("QUANTIZE", result, like=node.output)
