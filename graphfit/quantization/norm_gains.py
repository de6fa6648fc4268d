"""Keep an RMS normalisation's gains out of its kernel, which holds them in 8 bits with one scale."""

import numpy as np

from graphfit.graph import Model
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor


def separate_gains(model: Model) -> int:
    """As a Mul of their own they have the activations' type. Gives how many were moved."""
    editor = Editor(model)
    norms = [node for node in model.graph.nodes if node.op == "RMSNormalization" and node.inputs[1].is_stored]
    norms = [node for node in norms if node.inputs[1].scalar() is None]
    for node in norms:
        build, (data, gains) = Builder(model.graph), node.inputs
        plain = build.again(node, data, np.ones(gains.dims, gains.dtype))
        editor.replace({node.output: build.op("Mul", plain, gains)}, build, node)
    return len(norms)
