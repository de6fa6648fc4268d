"""Write a Col2Im (PyTorch's Fold) of constant sizes as one Gather and one ReduceSum.

Each pixel gathers the entries of every block that covers it, and a zero for each block fewer than the most
that cover any pixel. Blocks that do not overlap need no sum.
"""

import math

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.axes import storable
from graphfit.rewrite.term import Term, concat
from graphfit.rulebook.indexing._moves import take


@rule("col2im-to-gather", root="Col2Im", cures_only=True)
def col2im_to_gather(node: Node, build: Builder) -> Proposal:
    x, sizes, block = Term.of(node, build), node.arg("image_shape"), node.arg("block_shape")
    rank, entries = len(sizes), math.prod(block) * x.dims[2]
    storable([entries])
    batch, channels = x.dims[0], x.dims[1] // math.prod(block)
    dilations, strides = (np.array(node.attrs.get(name, [1] * rank)) for name in ("dilations", "strides"))
    if rank != 2 and dilations.max() > 1:
        return Skip("runtimes disagree on dilated blocks that are not two-dimensional")
    before, after = np.reshape(node.attrs.get("pads", [0] * 2 * rank), (2, rank))
    counts = (sizes + before + after - dilations * (np.array(block) - 1) - 1) // strides + 1
    within, origins = np.indices((*block, *counts)).reshape(2, rank, -1).transpose(0, 2, 1)
    places = within * dilations + origins * strides - before
    (sources,) = np.nonzero(((places >= 0) & (places < sizes)).all(1))
    pixels = np.ravel_multi_index(tuple(places[sources].T), sizes)
    order = np.argsort(pixels, kind="stable")
    sources, pixels = sources[order], pixels[order]
    layers = np.arange(len(pixels)) - np.searchsorted(pixels, pixels)
    table = np.full(storable([int(layers.max(initial=0)) + 1, math.prod(sizes)]), entries)
    table[layers, pixels] = sources
    flat = x.reshape([batch, channels, entries])
    if (table == entries).any():
        flat = concat([flat, x.zeros([batch, channels, 1])], 2)
    image = take(flat, 2, table.ravel())
    if len(table) > 1:
        image = image.reshape([batch, channels, *table.shape]).reduce("ReduceSum", [2])
    return image.reshape([batch, channels, *sizes]).tensor
