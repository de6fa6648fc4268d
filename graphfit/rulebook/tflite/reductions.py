"""Reductions, running sums and operators of too many axes."""

import numpy as np

from graphfit.formats.tflite.operators import BINARY
from graphfit.formats.tflite.shapes import UNARY, product, setting
from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal
from graphfit.rewrite.axes import accepted_form
from graphfit.rulebook.rank._shared import broadcast_plan
from graphfit.rulebook.tflite._declare import approximate, cure
from graphfit.rulebook.tflite._moves import (
    MAX_MATRIX_SIZE,
    keeps_scale,
    mix,
    reshape,
    shape_of,
    typed,
    with_data,
)
from graphfit.rulebook.tflite._windows import sweeps_of

POOL_FOR = {"MEAN": "AVERAGE_POOL_2D", "REDUCE_MAX": "MAX_POOL_2D"}
NOT_ELEMENTWISE = (
    *("CUMSUM", "DENSIFY", "LOCAL_RESPONSE_NORMALIZATION", "REVERSE_V2", "REVERSE_SEQUENCE"),
    *("DYNAMIC_UPDATE_SLICE", "MATRIX_SET_DIAG"),
)


def _over_an_image(node: Node, build: Builder) -> Tensor | None:
    data, shape = node.inputs[0], shape_of(node.inputs[0])
    axes = sorted({axis % len(shape) for axis in setting(node, "axis")}) if shape else []
    if not axes or node.is_constant:
        return None
    before = [axis for axis in range(axes[-1]) if axis not in axes]
    after = list(range(axes[-1] + 1, len(shape)))
    height, width = data.dim(axes[0]), product([data.dim(axis) for axis in axes[1:]])
    outer, inner = (product([shape[axis] for axis in part]) for part in (before, after))

    def image(batched: bool) -> Tensor:
        if batched:
            return reshape(build, build.transpose(data, before + axes + after), [outer, height, width, inner])
        return reshape(
            build, build.transpose(data, axes + before + after), [1, height, width, product([outer, inner])]
        )

    def reduced(batched: bool) -> Tensor:
        return build.op(node.op, image(batched), axis=[1, 2], keep_dims=True, like=typed(node.output))

    def pooled() -> Tensor | None:
        if node.op not in POOL_FOR or not keeps_scale(node):
            return None
        return build.op(
            POOL_FOR[node.op], image(True), filter_height=height, filter_width=width, padding="VALID"
        )

    result = accepted_form(build, (lambda: reduced(True), pooled, lambda: reduced(False)))
    return result and reshape(build, result, shape_of(node.output))


@cure("tflite-reduce-over-image", root=("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"))
def reduce_over_image(node: Node, build: Builder) -> Proposal:
    """Lay a reduction's axes out as the height and width of an image, and reduce or pool over those.

    That is the one form that most NPUs have. For a quantised MEAN or SUM see
    `tflite-integer-reduce-over-image`.
    """
    return _over_an_image(node, build) if node.output.is_float or node.op.startswith("REDUCE") else None


@approximate("tflite-integer-reduce-over-image", root=("MEAN", "SUM"))
def integer_reduce_over_image(node: Node, build: Builder) -> Proposal:
    """As `tflite-reduce-over-image`, for a quantised MEAN or SUM, whose kernels for other axes may round a
    step apart.
    """
    return _over_an_image(node, build) if node.output.quantization else None


@cure("tflite-whole-pool-to-reduction", root=tuple(POOL_FOR.values()))
def whole_pool_to_reduction(node: Node, build: Builder) -> Proposal:
    """Write a pool over the whole image as MEAN or REDUCE_MAX. A quantised average is left alone."""
    if any(sweep.count > 1 or sweep.kernel - sweep.begin < sweep.size for sweep in sweeps_of(node)):
        return None
    is_average = node.op == "AVERAGE_POOL_2D"
    if node.attrs["fused_activation_function"] != "NONE" or (is_average and not node.output.is_float):
        return None
    return build.op("MEAN" if is_average else "REDUCE_MAX", node.inputs[0], axis=[1, 2], keep_dims=True)


@cure("tflite-cumsum-to-dense", root="CUMSUM")
def cumsum_to_dense(node: Node, build: Builder) -> Proposal:
    """Write a float CUMSUM of up to 1,024 finite values as a product with a triangular matrix of ones."""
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
            lambda view=view: with_data(build, node, reshape(build, node.inputs[0], view))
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
