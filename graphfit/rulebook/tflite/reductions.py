"""Running sums and operators of too many axes."""

import numpy as np

from graphfit.formats.tflite.operators import BINARY
from graphfit.formats.tflite.shapes import UNARY, product, setting
from graphfit.graph import Node
from graphfit.graph.views import typed
from graphfit.rewrite import Builder, Proposal
from graphfit.rewrite.axes import MAX_MATRIX_SIZE, accepted_form, mix, reshape, shape_of
from graphfit.rulebook.rank._shared import broadcast_plan
from graphfit.rulebook.tflite._declare import cure

NOT_ELEMENTWISE = (
    *("CUMSUM", "DENSIFY", "LOCAL_RESPONSE_NORMALIZATION", "REVERSE_V2", "REVERSE_SEQUENCE"),
    *("DYNAMIC_UPDATE_SLICE", "MATRIX_SET_DIAG"),
)


@cure("tflite-cumsum-to-dense", root="CUMSUM")
def cumsum_to_dense(node: Node, build: Builder) -> Proposal:
    """Write a float CUMSUM of up to 2,048 finite values as a product with a triangular matrix of ones."""
    data = node.inputs[0]
    axis = setting(node, "axis")[0] % data.rank
    if not data.is_float or data.dim(axis) ** 2 > MAX_MATRIX_SIZE:
        return None
    matrix = np.tri(data.dim(axis), k=-int(node.attrs["exclusive"]))
    return mix(build, data, axis, matrix.T if node.attrs["reverse"] else matrix)


@cure(
    "tflite-fewer-axes",
    root=(*sorted(BINARY - {"PRELU"}), "SELECT_V2", *(op for op in UNARY if op not in NOT_ELEMENTWISE)),
)
def fewer_axes(node: Node, build: Builder) -> Proposal:
    """Run an elementwise operator or a softmax on fewer axes, by merging those that broadcast alike.

    Operators of several inputs need static shapes.
    """
    shape = shape_of(node.output)
    if node.is_constant or len(shape) <= 2:
        return None
    if any(t.quantization and len(t.quantization.scales) > 1 for t in (*node.inputs, node.output)):
        return None
    if len(node.inputs) == 1:
        views = [[product(shape[:-2]), *shape[-2:]], [product(shape[:-1]), shape[-1]]]
        forms = [
            lambda view=view: build.again(node, reshape(build, node.inputs[0], view), like=typed(node.output))
            for view in views
            if len(view) < len(shape)
        ]
        result = accepted_form(build, forms)
        return result and reshape(build, result, shape)
    plan = broadcast_plan([tensor.dims for tensor in node.inputs])
    if len(plan[0]) >= len(shape):
        return None
    inputs = [reshape(build, tensor, dims) for tensor, dims in zip(node.inputs, plan, strict=True)]
    return reshape(build, build.again(node, *inputs, like=typed(node.output)), shape)
