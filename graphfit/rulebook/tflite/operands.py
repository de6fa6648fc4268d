"""Operands in another form: not the same one twice, not a scalar, or on four axes."""

from graphfit.formats.tflite.operators import BINARY, REDUCERS
from graphfit.graph import Node, Tensor
from graphfit.graph.views import keeps_scale, typed
from graphfit.rewrite import Builder, Proposal
from graphfit.rewrite.axes import reshape, shape_of
from graphfit.rulebook.tflite._declare import cure

SELECTS = ("SELECT", "SELECT_V2")
UNARY = (
    *("ABS", "CAST", "COS", "DEQUANTIZE", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG"),
    *("LOGISTIC", "NEG", "QUANTIZE", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "RSQRT", "SIGN", "SIN"),
    *("SQRT", "SQUARE", "TANH"),
)


@cure("tflite-distinct-operands", root=(*sorted(BINARY), "BATCH_MATMUL", "FULLY_CONNECTED", "PACK", *SELECTS))
def distinct_operands(node: Node, build: Builder) -> Proposal:
    """Keep an operator from reading one tensor twice.

    MAXIMUM(x, x) and MINIMUM(x, x) are x. Any other float operator reads x * 1 the second time.
    """
    repeated = [n for n, tensor in enumerate(node.inputs) if tensor and tensor in node.inputs[:n]]
    if not repeated or node.inputs[repeated[0]].is_constant:
        return None
    if node.op in ("MAXIMUM", "MINIMUM"):
        return node.inputs[0] if keeps_scale(node) else None
    if not all(node.inputs[n].is_float for n in repeated):
        return None
    inputs = [build.op("MUL", t, 1) if n in repeated else t for n, t in enumerate(node.inputs)]
    return build.again(node, *inputs, like=node.output)


@cure("tflite-on-four-axes", root=("CONCATENATION", *SELECTS))
def on_four_axes(node: Node, build: Builder) -> Proposal:
    """Run a CONCATENATION or SELECT of two or three axes on four, as a class token's needs on a GPU."""
    shape = shape_of(node.output)
    if len(shape) not in (2, 3) or any(
        tensor.rank != len(shape) for tensor in node.inputs if tensor.size > 1
    ):
        return None
    added = 4 - len(shape)

    def widened(tensor: Tensor) -> Tensor:
        if tensor.rank != len(shape):
            return tensor
        first, *rest = tensor.dims
        sizes = [first, *[1] * added, *rest]
        if tensor.is_stored:
            return build.constant(tensor.array().reshape(sizes), tensor.dtype, tensor.quantization)
        return reshape(build, tensor, sizes)

    changes = {}
    if node.op == "CONCATENATION":
        axis = node.attrs["axis"] % len(shape)
        changes["axis"] = axis + added if axis else 0
    result = build.again(node, *map(widened, node.inputs), like=typed(node.output), **changes)
    return reshape(build, result, shape)


@cure("tflite-scalars-to-vectors", root=(*sorted(BINARY), *UNARY, *REDUCERS))
def scalars_to_vectors(node: Node, build: Builder) -> Proposal:
    """Compute on a vector of one value in place of a scalar, such as the peak of a whole tensor.

    A SQUEEZE or EXPAND_DIMS stays only where the scalar is still wanted, as at the model's edge.
    """

    def vector(tensor: Tensor) -> Tensor:
        if tensor.is_constant or tensor.rank:
            return tensor
        maker = tensor.made_by("SQUEEZE", "RESHAPE")
        return reshape(build, maker.inputs[0], [1]) if maker else build.op("EXPAND_DIMS", tensor, axis=0)

    inputs, like = [vector(tensor) for tensor in node.inputs], typed(node.output)
    if node.op in REDUCERS:
        if node.output.rank or not node.inputs[0].rank:
            return None
        result = reshape(build, build.again(node, *node.inputs, like=like, keep_dims=True), [1])
    elif inputs == node.inputs:
        return None
    else:
        result = build.again(node, *inputs, like=like)
    return result if node.output.rank else build.op("SQUEEZE", result, squeeze_dims=[0])
