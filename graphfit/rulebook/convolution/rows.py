"""Do a 1x1 Conv on an image of a few rows as one on a single row, with the rows among the channels.

The weights become block-diagonal. A box decoder such as YOLO's, which weighs 16 bins for each of 4 sides,
then needs no Transpose that some compilers turn into a batch.

It needs static sizes, plain constant weights, at most 8 rows, one group, and no stride or padding.
"""

import numpy as np

from graphfit.graph import Node
from graphfit.graph.windows import Conv, Sweep, sweeps_of
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rulebook.convolution._convs import MAX_GROWN_WEIGHTS, plain_filters
from graphfit.rulebook.rank._views import in_place_of

MOST_ROWS = 8


@rule("conv-rows-to-channels", root="Conv", cures_only=True)
def conv_rows_to_channels(conv: Node, build: Builder) -> Proposal:
    data = conv.inputs[0]
    if data.rank != 4 or conv.attrs["group"] != 1 or not 1 < data.dim(2) <= MOST_ROWS:
        return None
    batch, channels, rows, width = data.dims
    if sweeps_of(conv) != [Sweep(rows), Sweep(width)] or conv.inputs[1].size * rows**2 > MAX_GROWN_WEIGHTS:
        return None
    weights = plain_filters(Conv.of(conv))[:, :, 0, 0]
    blocks = np.zeros((len(weights), rows, rows, channels), weights.dtype)
    blocks[:, range(rows), range(rows)] = weights[:, None]
    line = build.reshape(build.transpose(data, [0, 2, 1, 3]), [batch, rows * channels, 1, width])
    bias = [np.repeat(tensor.array(), rows) for tensor in conv.inputs[2:] if tensor]
    result = build.op("Conv", line, blocks.reshape(-1, rows * channels, 1, 1), *bias, kernel_shape=[1, 1])
    return in_place_of(build, result, conv.output)
