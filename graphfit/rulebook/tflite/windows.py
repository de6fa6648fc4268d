"""The padding, stride, dilation and groups of convolutions and pools."""

from functools import partial

import numpy as np

from graphfit.formats.tflite.operators import POOLS
from graphfit.formats.tflite.source import is_block_quantized
from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rewrite.axes import accepted_form
from graphfit.rulebook.tflite._declare import approximate, cure, exact
from graphfit.rulebook.tflite._moves import cut, join, pad, take, typed, with_data
from graphfit.rulebook.tflite._windows import (
    CONVOLUTIONS,
    borders_of,
    channels_of,
    is_hybrid,
    padded_window,
    sweeps_of,
)
from graphfit.rulebook.tflite.blocks import space_to_depth
from graphfit.rulebook.tflite.selections import edges_of, pads_with_zero

MAX_GROUPS = 64
MAX_FILTER_SIZE = 1 << 24
HYBRID = Skip("it scales its input by that input's range at run time")


def _stretched(build: Builder, weights: Tensor, kernel: Array) -> Tensor:
    return build.constant(kernel, weights.dtype, weights.quantization)


def _spread_kernel(node: Node, rows: int, columns: int) -> Array:
    """The filter with its dilation spelled out in zeros, and more zeros after it up to this size."""
    weights = node.inputs[1]
    if is_block_quantized(weights) or weights.dim(0) * rows * columns * weights.dim(3) > MAX_FILTER_SIZE:
        raise Unknown(f"{weights.name} would be too large, or is quantised in blocks")
    zero_points = set(weights.quantization.zero_points) if weights.quantization else {0}
    if len(zero_points) > 1:
        raise Unknown(f"{weights.name} has several zero points")
    down, across = sweeps_of(node)
    kernel = np.full((weights.dim(0), rows, columns, weights.dim(3)), zero_points.pop(), weights.dtype)
    kernel[:, : down.span : down.dilation, : across.span : across.dilation] = weights.array()
    return kernel


@exact("tflite-pad-to-same", root=CONVOLUTIONS)
def pad_to_same(node: Node, build: Builder) -> Proposal:
    """Merge a PAD of zeros into the convolution that reads it, where SAME padding gives the same windows.

    TFLite has no other padding than SAME, which puts an odd pixel at the far side. So it does not apply to
    PyTorch's even borders at a stride of 2.
    """
    padding = node.inputs[0].made_by("PAD", "PADV2")
    if padding is None or not pads_with_zero(padding) or is_hybrid(node):
        return None
    edges, own = edges_of(padding), borders_of(sweeps_of(node))
    if not edges.keys() <= own.keys():
        return None
    total = {
        axis: (a + edges.get(axis, (0, 0))[0], b + edges.get(axis, (0, 0))[1]) for axis, (a, b) in own.items()
    }
    result = padded_window(build, node, padding.inputs[0], total)
    return result if len(build.nodes) == 1 else Skip("SAME padding would place the windows elsewhere")


@cure("tflite-same-to-pad", root=CONVOLUTIONS)
def same_to_pad(node: Node, build: Builder) -> Proposal:
    """Move a convolution's SAME padding into a PAD before it."""
    if node.attrs["padding"] != "SAME" or is_hybrid(node):
        return None
    return with_data(build, node, pad(build, node.inputs[0], borders_of(sweeps_of(node))), padding="VALID")


@cure("tflite-stride-to-channels", root="CONV_2D")
def stride_to_channels(node: Node, build: Builder) -> Proposal:
    """Write a strided convolution as one without stride, on blocks of pixels moved into the channels.

    This suits the patch embedding of a vision transformer, whose work stays the same. It does not apply to
    grouped convolutions, or to float data with integer weights.
    """
    (data, weights, *bias), sweeps = node.inputs, sweeps_of(node)
    if all(sweep.stride == 1 for sweep in sweeps) or data.dim(3) != weights.dim(3):
        return None
    if is_hybrid(node):
        return HYBRID
    taps = [-(-sweep.span // sweep.stride) for sweep in sweeps]
    needed = {axis: (s.count - 1 + n) * s.stride for axis, s, n in zip((1, 2), sweeps, taps, strict=True)}
    edges = {axis: (s.begin, max(needed[axis] - s.begin - s.size, 0)) for axis, s in enumerate(sweeps, 1)}
    data = cut(build, pad(build, data, edges), {axis: range(size) for axis, size in needed.items()})
    rows, columns = (sweep.stride for sweep in sweeps)
    kernel = _spread_kernel(node, taps[0] * rows, taps[1] * columns)
    kernel = (
        kernel.reshape(len(kernel), taps[0], rows, taps[1], -1).swapaxes(2, 3).reshape(len(kernel), *taps, -1)
    )
    plain = dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1)
    inputs = (space_to_depth(build, data, rows, columns), _stretched(build, weights, kernel), *bias)
    return build.again(node, *inputs, like=typed(node.output), padding="VALID", **plain)


@cure("tflite-stride-to-slice", root=(*CONVOLUTIONS, *POOLS))
def stride_to_slice(node: Node, build: Builder) -> Proposal:
    """Run a convolution or pool at a smaller stride that the target takes, and keep every nth result."""
    sweeps = sweeps_of(node)
    if all(sweep.stride == 1 for sweep in sweeps):
        return None

    def at_most(limit: int) -> Tensor | None:
        strides = [max(n for n in range(1, limit + 1) if sweep.stride % n == 0) for sweep in sweeps]
        changes = {"stride_h": strides[0], "stride_w": strides[1]}
        result = with_data(build, node, node.inputs[0], **changes)
        for axis, old, new in zip((1, 2), sweeps, sweeps_of(node, None, **changes), strict=True):
            first, misfit = divmod(new.begin - old.begin, new.stride)
            if misfit:
                return None
            if (kept := range(first, new.count, old.stride // new.stride)[: old.count]) != range(new.count):
                result = take(build, result, axis, kept)
        return result if result.shape == node.output.shape else None

    largest = max(sweep.stride for sweep in sweeps)
    return accepted_form(build, [partial(at_most, limit) for limit in (3, 2, 1) if limit < largest])


@cure("tflite-dilation-to-zeros", root=CONVOLUTIONS)
def dilation_to_zeros(node: Node, build: Builder) -> Proposal:
    """Write a dilated convolution as a plain one whose larger filter has zeros between the taps."""
    (data, weights, *bias), (down, across) = node.inputs, sweeps_of(node)
    if down.dilation == across.dilation == 1 or is_hybrid(node):
        return None
    kernel = _stretched(build, weights, _spread_kernel(node, down.span, across.span))
    return build.again(node, data, kernel, *bias, like=node.output, dilation_h_factor=1, dilation_w_factor=1)


@cure("tflite-groups-to-convolutions", root="CONV_2D")
def groups_to_convolutions(node: Node, build: Builder) -> Proposal:
    """Write a grouped float convolution as one convolution for each group, up to 64, and a CONCATENATION."""
    return _by_group(node, build) if node.output.is_float else None


@approximate("tflite-integer-groups-to-convolutions", root="CONV_2D")
def integer_groups_to_convolutions(node: Node, build: Builder) -> Proposal:
    """As `tflite-groups-to-convolutions`, for quantised data. The two kernels round ties differently."""
    return _by_group(node, build) if node.output.quantization else None


def _by_group(node: Node, build: Builder) -> Proposal:
    data, *stored = (tensor for tensor in node.inputs if tensor)
    depth, count = stored[0].dim(3), stored[0].dim(0)
    groups = data.dim(3) // depth
    if not 1 < groups <= MAX_GROUPS or count % groups:
        return None
    if is_hybrid(node):
        return HYBRID
    results = []
    for group in range(groups):
        own = range(group * count // groups, (group + 1) * count // groups)
        parts = (
            build.constant(t.array()[own.start : own.stop], t.dtype, channels_of(t, own)) for t in stored
        )
        piece = cut(build, data, {3: range(group * depth, (group + 1) * depth)})
        results.append(build.again(node, piece, *parts, like=typed(node.output)))
    return join(build, results, 3)


@cure("tflite-separate-max-pool", root="MAX_POOL_2D")
def separate_max_pool(node: Node, build: Builder) -> Proposal:
    """Write a MAX_POOL_2D with too large a window as smaller ones: down and then across, or in stages."""
    down, across = sweeps_of(node)

    def separated() -> Tensor:
        rows = with_data(build, node, node.inputs[0], filter_width=1, stride_w=1)
        return with_data(build, node, rows, filter_height=1, stride_h=1)

    def staged(limit: int) -> Tensor | None:
        # Windows of a and then b cover a + b - 1. With SAME padding they stay centred if each is odd.
        left, data = [down.kernel - 1, across.kernel - 1], node.inputs[0]
        if node.attrs["padding"] == "SAME" and (down.stride, across.stride) != (1, 1):
            return None
        while max(left) >= limit:
            step = [min(size - size % 2, limit - 1) for size in left]
            sizes = {"filter_height": step[0] + 1, "filter_width": step[1] + 1}
            data = with_data(build, node, data, stride_h=1, stride_w=1, **sizes)
            left = [size - done for size, done in zip(left, step, strict=True)]
        return with_data(build, node, data, filter_height=left[0] + 1, filter_width=left[1] + 1)

    largest = max(down.kernel, across.kernel)
    stages = [partial(staged, limit) for limit in (255, 15, 7, 3) if limit < largest <= 16 * limit]
    return accepted_form(build, [separated, *stages] if min(down.kernel, across.kernel) > 1 else stages)
