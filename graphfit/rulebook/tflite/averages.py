"""AVERAGE_POOL_2D on integers, for a target that lacks it."""

from functools import partial

import numpy as np

from graphfit.graph import Node, Quantization, Tensor
from graphfit.graph.views import keeps_scale, typed
from graphfit.graph.windows import sweeps_of
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rewrite.axes import accepted_form
from graphfit.rewrite.term import Term
from graphfit.rulebook.tflite._declare import approximate, cure
from graphfit.rulebook.tflite._integers import (
    F32,
    Grid,
    rescaled,
    whole_numbers,
)

MAX_WINDOW = 1024
MAX_FLOAT_WINDOW = 81  # Beyond this, float32 rounding in the sum could outweigh the nudge.


def _pool_as_depthwise(node: Node, build: Builder, weight: int) -> Tensor:
    data, (down, across) = node.inputs[0], sweeps_of(node)
    scale = F32(1 / (down.kernel * across.kernel * weight))
    shape = (1, down.kernel, across.kernel, data.dim(3))
    kernel = whole_numbers(build, np.full(shape, weight), scale, data)
    bias = build.constant(
        np.zeros(shape[3]), np.int32, Quantization((float(scale * Grid.of(data).scale),), (0,))
    )
    settings = {name: value for name, value in node.attrs.items() if not name.startswith("filter")}
    return build.op("DEPTHWISE_CONV_2D", data, kernel, bias, like=typed(node.output), **settings)


def _whole_windows(node: Node) -> int | None:
    """The pixels in each window of an int8 average, if none is cut by the border."""
    down, across = sweeps_of(node)
    if node.output.type_name != "int8" or not keeps_scale(node) or down.is_padded or across.is_padded:
        return None
    return down.kernel * across.kernel


@cure("tflite-average-to-depthwise", root="AVERAGE_POOL_2D")
def average_to_depthwise(node: Node, build: Builder) -> Proposal:
    """Write an int8 AVERAGE_POOL_2D over an odd number of pixels as a depthwise convolution, bit for bit.

    Every possible sum of a window is checked. An even number has ties, which the two kernels round
    differently. It does not apply where padding cuts a window.
    """
    count = _whole_windows(node)
    if count is None or count > MAX_WINDOW:
        return None
    if count % 2 == 0:
        return Skip("the two kernels round its ties differently")
    steps = Grid.of(node.output).steps
    sums = np.arange(steps[0] * count, steps[-1] * count + 1)
    wanted = (2 * sums + count) // (2 * count)

    def with_weight(weight: int) -> Tensor | None:
        results = (rescaled(sums * weight, F32(1 / (count * weight)), tie) for tie in (False, True))
        return (
            _pool_as_depthwise(node, build, weight)
            if all(np.array_equal(r, wanted) for r in results)
            else None
        )

    return accepted_form(build, [partial(with_weight, weight) for weight in (127, 113, 64)])


@approximate("tflite-even-average-to-depthwise", root="AVERAGE_POOL_2D")
def even_average_to_depthwise(node: Node, build: Builder) -> Proposal:
    """Write any int8 AVERAGE_POOL_2D without padding as a depthwise convolution. A tie may round the other
    way.
    """
    return _pool_as_depthwise(node, build, 127) if _whole_windows(node) else None


@cure("tflite-average-to-floats", root="AVERAGE_POOL_2D")
def average_to_floats(node: Node, build: Builder) -> Proposal:
    """Run an int8 AVERAGE_POOL_2D of up to 81 pixels in floats, bit for bit.

    The integer kernel rounds a tie away from the stored zero. So the average is nudged that way, by less than
    the distance between two possible averages, before it is quantised.
    """
    count = node.attrs["filter_height"] * node.attrs["filter_width"]
    if node.output.type_name != "int8" or not keeps_scale(node) or not 0 < count <= MAX_FLOAT_WINDOW:
        return None
    grid = Grid.of(node.output)
    average = Term(
        build, build.again(node, build.op("DEQUANTIZE", node.inputs[0]), fused_activation_function="NONE")
    )
    stored = average * float(1 / grid.scale) + grid.zero
    nudge = stored.op("RELU_N1_TO_1") * float(grid.scale / (4 * count))
    nudged = average.op("ADD", nudge, fused_activation_function=node.attrs["fused_activation_function"])
    return build.op("QUANTIZE", nudged.tensor, like=node.output)
