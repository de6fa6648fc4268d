"""Make attention masks shallow: a mask of -3.4e38 would set the scale, and round every score to zero."""

import math
from collections.abc import Sequence

import numpy as np

from graphfit.graph import Model, Node, Tensor
from graphfit.graph.survey import has_weights
from graphfit.preprocessing.arrays import Feed
from graphfit.quantization.constants import set_constants
from graphfit.quantization.observation import observe

#: A value as large as this, on its way to a Softmax, is a mask.
MASK_SIZE = 1e3
#: A masked score ends this far below the best of its row, where it weighs 6 millionths as much.
MARGIN = 12


def clamp_masks(model: Model, feeds: Sequence[Feed]) -> dict[str, int]:
    """Gives the depth of each, by name. One that is fed is calibrated to that, and saturates on entry."""
    sources = {node: _masks_before(node, feeds) for node in model.graph.nodes if node.op == "Softmax"}
    softmaxes = [node for node, masks in sources.items() if masks]
    if not softmaxes:
        return {}
    depths = dict.fromkeys(softmaxes, 0.0)
    for values in observe(model, (node.inputs[0].name for node in softmaxes), feeds, "Measuring attention"):
        for node in softmaxes:
            best = values[node.inputs[0].name].max(node.attrs.get("axis", -1))
            if (real := best[best > -MASK_SIZE / 2]).size:
                depths[node] = max(depths[node], float(real.max() - real.min()))
    masks = {tensor for node in softmaxes for tensor in sources[node]}
    depth = math.ceil(max(depths.values())) + MARGIN
    set_constants(model, {each: each.array().clip(-depth, depth) for each in masks if each.is_stored})
    return {tensor.name: depth for tensor in masks}


def _masks_before(softmax: Node, feeds: Sequence[Feed]) -> list[Tensor]:
    """The huge constants and inputs that reach it other than through a product of matrices."""
    pending, seen = [softmax.inputs[0]], {softmax.inputs[0]}
    masks = []
    for tensor in pending:
        node = tensor.producer
        if node is None:
            values = (
                [tensor.array()]
                if tensor.is_stored
                else [feed[tensor.name] for feed in feeds if tensor.name in feed]
            )
            if any(np.abs(each).max(initial=0) >= MASK_SIZE for each in values):
                masks.append(tensor)
        elif not has_weights(node):
            # A divisor that is large makes small values.
            operands = node.inputs[:1] if node.op == "Div" else node.inputs
            new = [each for each in operands if each and each.is_float and each not in seen]
            seen.update(new)
            pending += new
    return masks
