"""Compute PyTorch's GroupNorm on the image itself, for a target that reshapes the image on the CPU.

The exporter writes a Reshape to one row a group, an InstanceNormalization, and a Reshape back. A group's
mean is the mean of its channels' means, which is a product with a small matrix.
"""

import numpy as np

from graphfit.graph import Node
from graphfit.rewrite import Builder, Proposal, Term, rule
from graphfit.rulebook.normalizations._moments import SQUARABLE, epsilon_of


@rule("group-norm-by-channels", root="Reshape", cures_only=True)
def group_norm_by_channels(restore: Node, build: Builder) -> Proposal:
    norm = restore.inputs[0].made_by("InstanceNormalization")
    flatten = norm.inputs[0].made_by("Reshape") if norm and norm.output.only_consumer else None
    if norm is None or flatten is None or flatten.inputs[0].dims != restore.output.dims:
        return None
    x, (batch, groups) = Term.of(flatten, build), norm.output.dims[:2]
    if x.rank != 4 or x.dims[0] != batch or x.dims[1] % groups:
        return None
    group_of = np.arange(x.dims[1]) // (x.dims[1] // groups)
    averaging = ((group_of[:, None] == group_of) * groups / x.dims[1])[..., None, None]

    def group_mean(values: Term) -> Term:
        return values.op("GlobalAveragePool").op("Conv", averaging, kernel_shape=[1, 1])

    centred = x.needs(SQUARABLE / 2) - group_mean(x)
    normal = centred / (group_mean(centred * centred) + epsilon_of(norm)).op("Sqrt")
    scale, bias = (tensor.array()[group_of, None, None] for tensor in norm.inputs[1:])
    return (normal * scale + bias).tensor
