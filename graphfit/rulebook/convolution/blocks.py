"""Do a Conv with a long 1-D kernel as one with a short kernel, on a signal cut into blocks.

Each block of samples becomes a row, or else channels, and each output channel one of the windows that start
in a block. The weights form a banded matrix: filters of 256 taps on blocks of 16 have a kernel of 17 x 16.
Audio front ends (STFT, constant-Q) have such banks of filters, at any stride.

It needs static sizes, plain constant weights, several filters in one group, and no dilation. Any other
spatial axis must be 1.
"""

import math
from functools import partial
from itertools import product

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.windows import Conv, Sweep, sweeps_of
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import accepted_form, pad_or_crop
from graphfit.rulebook.convolution._convs import MAX_GROWN_WEIGHTS, plain_filters

WINDOWS_PER_BLOCK = (1, 8, 16, 32, 64)
SHORTEST_KERNEL = 8
SWAP_ENDS = [0, 3, 2, 1]


def _banded(weights: Array, stride: int, windows: int) -> Array:
    """From (filters, channels, taps) to (filters * windows, channels, blocks, block)."""
    filters, channels, taps = weights.shape
    block = stride * windows
    blocks = math.ceil((taps + block - stride) / block)
    band = np.zeros((filters, windows, channels, blocks * block), weights.dtype)
    for window in range(windows):
        band[:, window, :, window * stride : window * stride + taps] = weights
    return band.reshape(filters * windows, channels, blocks, block)


def _in_blocks(build: Builder, conv: Node, sweep: Sweep, windows: int, as_rows: bool) -> Tensor | None:
    (batch, channels), filters = conv.inputs[0].dims[:2], conv.output.dim(1)
    block = sweep.stride * windows
    if block == 1 or filters * windows * channels * (sweep.kernel + 2 * block) > MAX_GROWN_WEIGHTS:
        return None
    weights = _banded(plain_filters(Conv.of(conv)).reshape(filters, channels, -1), sweep.stride, windows)
    count = math.ceil(sweep.count / windows)
    length = count + weights.shape[2] - 1
    signal = build.reshape(conv.inputs[0], [batch, channels, 1, sweep.size])
    signal = pad_or_crop(build, signal, [sweep.begin], [length * block - sweep.size - sweep.begin])
    if as_rows:
        image = build.reshape(signal, [batch, channels, length, block])
    else:
        rows = build.reshape(signal, [batch * channels, length, 1, block])
        image = build.reshape(build.transpose(rows, SWAP_ENDS), [batch, channels * block, 1, length])
        weights = weights.swapaxes(2, 3).reshape(len(weights), channels * block, 1, -1)
    bias = [np.repeat(tensor.array(), windows) for tensor in conv.inputs[2:] if tensor]
    result = build.op("Conv", image, weights, *bias, kernel_shape=list(weights.shape[2:]))
    if windows > 1:
        woven = build.transpose(build.reshape(result, [batch * filters, windows, 1, count]), SWAP_ENDS)
        result = build.reshape(woven, [batch, filters, 1, count * windows])
        result = pad_or_crop(build, result, [0], [sweep.count - count * windows])
    return build.reshape(result, conv.output.dims)


@rule("conv-by-blocks", root="Conv", cures_only=True)
def conv_by_blocks(conv: Node, build: Builder) -> Proposal:
    long = [sweep for sweep in sweeps_of(conv) if sweep.padded_size > 1]
    if len(long) != 1 or conv.attrs["group"] != 1 or long[0].dilation > 1:
        return None
    if long[0].kernel < SHORTEST_KERNEL or build.accepted(conv):
        return None
    if conv.output.dim(1) == 1:
        return Skip(
            "what a lone filter removes is left as rounding noise, which another order of sums changes"
        )
    forms = product(WINDOWS_PER_BLOCK, (True, False))
    return accepted_form(build, (partial(_in_blocks, build, conv, long[0], *form) for form in forms))
