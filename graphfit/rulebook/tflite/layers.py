"""Layers with weights in terms of one another, and custom operators that are built-in ones."""

import numpy as np

from graphfit.formats.tflite.operators import CUSTOM
from graphfit.formats.tflite.shapes import product
from graphfit.formats.tflite.views import is_hybrid, zero_bias
from graphfit.graph import Node, Tensor
from graphfit.graph.views import typed
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rewrite.axes import reshape, shape_of
from graphfit.rewrite.term import Term
from graphfit.rulebook.tflite._declare import approximate, cure

FLEX_BUILTINS = {
    "FlexAddV2": "ADD",
    "FlexMul": "MUL",
    "FlexSub": "SUB",
    "FlexRealDiv": "DIV",
    "FlexRelu": "RELU",
    "FlexRelu6": "RELU6",
    "FlexSigmoid": "LOGISTIC",
    "FlexTanh": "TANH",
    "FlexTranspose": "TRANSPOSE",
}
FLEX_FORMULAS = ("FlexSoftplus", "FlexSoftsign", "FlexReciprocal")
MEDIAPIPE_PADDING = {1: "SAME", 2: "VALID"}


def _bias(build: Builder, node: Node, count: int) -> Tensor:
    return node.input("bias") or zero_bias(build, node.inputs[0], node.inputs[1], count)


def _matmul_as_dense(node: Node, build: Builder) -> Proposal:
    data, weights = node.inputs
    if not weights.is_constant or data.is_constant or is_hybrid(node) or weights.rank > data.rank:
        return None
    if weights.size != weights.dim(-1) * weights.dim(-2):
        return None
    if weights.quantization and len(weights.quantization.scales) > 1:
        return None
    matrix = weights.array().reshape(weights.dims[-2:])
    matrix = matrix if node.attrs["adj_y"] else matrix.T
    if weights.quantization and weights.quantization.zero_points[0]:
        return Skip(f"{weights.name} has a zero point")
    if node.attrs["adj_x"]:
        data = build.transpose(data, [*range(data.rank - 2), data.rank - 1, data.rank - 2])
    rows = reshape(build, data, [product(shape_of(data)[:-1]), matrix.shape[1]])
    stored = build.constant(np.ascontiguousarray(matrix), weights.dtype, weights.quantization)
    result = build.op(
        "FULLY_CONNECTED", rows, stored, _bias(build, node, len(matrix)), like=typed(node.output)
    )
    return reshape(build, result, shape_of(node.output))


@cure("tflite-batch-matmul-to-dense", root="BATCH_MATMUL")
def batch_matmul_to_dense(node: Node, build: Builder) -> Proposal:
    """Write a float BATCH_MATMUL by one constant matrix as FULLY_CONNECTED."""
    return _matmul_as_dense(node, build) if node.output.is_float else None


@approximate("tflite-integer-matmul-to-dense", root="BATCH_MATMUL")
def integer_matmul_to_dense(node: Node, build: Builder) -> Proposal:
    """Write a quantised BATCH_MATMUL by one constant matrix as FULLY_CONNECTED, which may round one step
    apart.
    """
    return _matmul_as_dense(node, build) if node.output.quantization else None


@cure("tflite-plain-batch-matmul", root="BATCH_MATMUL")
def plain_batch_matmul(node: Node, build: Builder) -> Proposal:
    """Write BATCH_MATMUL on three axes and with explicit transposes, where both inputs have the same batch
    axes.
    """
    left, right = node.inputs
    if left.dims[:-2] != right.dims[:-2] or is_hybrid(node):
        return None
    if left.rank == 3 and not (node.attrs["adj_x"] or node.attrs["adj_y"]):
        return None
    if any(tensor.quantization and len(tensor.quantization.scales) > 1 for tensor in node.inputs):
        return None
    factors = []
    for tensor, flag in ((left, "adj_x"), (right, "adj_y")):
        flat = reshape(build, tensor, [product(tensor.dims[:-2]), *tensor.dims[-2:]])
        factors.append(build.transpose(flat, [0, 2, 1]) if node.attrs[flag] else flat)
    return reshape(build, build.op("BATCH_MATMUL", *factors, like=typed(node.output)), node.output.dims)


@cure("tflite-dense-to-convolution", root="FULLY_CONNECTED")
def dense_to_convolution(node: Node, build: Builder) -> Proposal:
    """Write a float FULLY_CONNECTED on two axes only, or else as a 1x1 CONV_2D."""
    data, weights = node.inputs[:2]
    if node.attrs["weights_format"] != "DEFAULT" or is_hybrid(node):
        return None
    (units, depth), shape = weights.dims, shape_of(node.output)
    rows = product(shape[:-1])
    if data.rank != 2 or node.attrs["keep_num_dims"]:
        flat = reshape(build, data, [rows, depth])
        result = build.again(node, flat, *node.inputs[1:], like=typed(node.output), keep_num_dims=False)
        if build.accepted(result.producer):
            return reshape(build, result, shape)
    if not data.is_float:
        return None
    image, kernel = reshape(build, data, [1, rows, 1, depth]), reshape(build, weights, [units, 1, 1, depth])
    activation = node.attrs["fused_activation_function"]
    result = build.op(
        "CONV_2D", image, kernel, _bias(build, node, units), fused_activation_function=activation
    )
    return reshape(build, result, shape)


@cure("tflite-mediapipe-transpose-conv", root=CUSTOM + "Convolution2DTransposeBias")
def mediapipe_transpose_conv(node: Node, build: Builder) -> Proposal:
    """Replace MediaPipe's custom Convolution2DTransposeBias by the built-in TRANSPOSE_CONV with a bias.

    The model then also runs on a LiteRT without MediaPipe's operators. The output's shape must be static.
    """
    options = node.attrs["custom_options"]
    if len(node.inputs) != 3 or len(options) < 12 or node.output.type_name != "float32":
        return None
    padding, stride_w, stride_h = np.frombuffer(options[:12].tobytes(), "<i4").tolist()
    if padding not in MEDIAPIPE_PADDING:
        return Skip(f"its padding has the unknown code {padding}")
    data, weights, bias = node.inputs
    settings = {"padding": MEDIAPIPE_PADDING[padding], "stride_w": stride_w, "stride_h": stride_h}
    return build.op("TRANSPOSE_CONV", None, weights, data, bias, output_shape=node.output.dims, **settings)


@cure("tflite-flex-to-builtin", root=[CUSTOM + name for name in (*FLEX_BUILTINS, *FLEX_FORMULAS)])
def flex_to_builtin(node: Node, build: Builder) -> Proposal:
    """Replace a float32 TensorFlow (Flex) operator that has no attributes by built-in operators.

    It covers AddV2, Sub, Mul, RealDiv, Reciprocal, Relu, Relu6, Sigmoid, Tanh, Softplus, Softsign and
    Transpose. LiteRT cannot run the original without the Flex delegate, so `fix` cannot check the result, and
    writes it only with `--unverified`.
    """
    name, x = node.op_type, Term.of(node, build)
    if x.tensor.type_name != "float32" or any(tensor.type_name == "int64" for tensor in node.inputs):
        return None
    if name in FLEX_BUILTINS:
        return build.op(FLEX_BUILTINS[name], *node.inputs)
    if name == "FlexSoftplus":
        return (x.maximum(0) + (1 + (-abs(x)).op("Exp")).op("Log")).tensor
    return (x / (1 + abs(x)) if name == "FlexSoftsign" else 1 / x).tensor
