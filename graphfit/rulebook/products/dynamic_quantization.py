"""Dynamic quantisation, which is made for CPUs, in the float operators of an accelerator."""

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.rewrite import Builder, Kind, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import Term

INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")
LEVELS = 255
SAFE_IN_FLOAT16 = 2**15


def _quantized(x: Term) -> tuple[Term, Term, Term]:
    """The three outputs of DynamicQuantizeLinear, all as floats."""
    axes = range(x.rank)
    low, high = x.reduce("ReduceMin", axes, False).minimum(0), x.reduce("ReduceMax", axes, False).maximum(0)
    span = high - low
    # ONNX Runtime gives a tensor of zeros the scale 1.
    scale = span / LEVELS + (1 - span.op("Sign"))
    zero_point = (-low / scale).clip(0, LEVELS).op("Round")
    return ((x / scale).op("Round") + zero_point).clip(0, LEVELS), scale, zero_point


@rule("decompose-dynamic-quantize", root="DynamicQuantizeLinear", cures_only=True)
def decompose_dynamic_quantize(node: Node, build: Builder) -> Proposal:
    """Write DynamicQuantizeLinear with ReduceMin, ReduceMax, Round and Clip. It gives the same integers."""
    values, scale, zero_point = _quantized(Term.of(node, build))
    return [values.cast(np.uint8).tensor, scale.tensor, zero_point.cast(np.uint8).tensor]


def _centred_weights(product: Node) -> Array:
    weights, zero_point = product.inputs[1].array().astype(np.float32), product.input(3)
    offsets = zero_point.array().astype(np.float32) if zero_point else np.zeros((), np.float32)
    if product.op == "ConvInteger" and offsets.size > 1:
        offsets = offsets.reshape([-1] + [1] * (weights.ndim - 1))
    return np.asarray(weights - offsets)


def _float_product(product: Node, x: Term, weights: Array) -> Term:
    return x @ weights if product.op == "MatMulInteger" else x.op("Conv", weights, **product.attrs)


def _cast_to_float(product: Node) -> Node | None:
    cast = product.output.only_consumer
    return cast if cast and cast.op == "Cast" and cast.output.type_name == "float32" else None


def _rescaling(cast: Node) -> tuple[Node, Tensor, Array] | None:
    """The Mul after the Cast, and the factors of its scale: the input's, and the weights' constant."""
    rescale = cast.output.only_consumer
    if rescale is None or rescale.op != "Mul":
        return None
    scales = rescale.inputs[rescale.inputs[0] is cast.output].made_by("Mul")
    if scales is None:
        return None
    of_input, of_weights = sorted(scales.inputs, key=lambda tensor: tensor.is_constant)
    return (rescale, of_input, of_weights.array()) if of_weights.is_constant else None


@rule("integer-product-to-float", root=INTEGER_PRODUCTS, cures_only=True)
def integer_product_to_float(product: Node, build: Builder) -> Proposal:
    """Compute a MatMulInteger or ConvInteger with constant weights, whose result is rescaled, in floats.

    The same whole numbers are multiplied, so in float32 the result is the same to the last bit while the sums
    stay under 2**24, and is rounded beyond. So that they fit float16, the weights are divided by a power of
    two and the scale is multiplied by it. A DynamicQuantizeLinear in front is decomposed too.
    """
    cast, zero_point = _cast_to_float(product), product.input(2)
    rescaling = _rescaling(cast) if cast else None
    if rescaling is None or (zero_point and zero_point.size != 1):
        return None
    (rescale, input_scale, weight_scale), weights = rescaling, _centred_weights(product)
    quantize, scale = product.inputs[0].made_by("DynamicQuantizeLinear"), Term(build, input_scale)
    if quantize and [product.inputs[0], input_scale, zero_point] == quantize.outputs:
        values, scale, offset = _quantized(Term.of(quantize, build))
        x = values - offset
    else:
        x = Term.of(product, build).cast(np.float32)
        x = x - Term(build, zero_point).cast(np.float32) if zero_point else x
    summed = tuple(range(1, weights.ndim)) if product.op == "ConvInteger" else max(weights.ndim - 2, 0)
    largest = LEVELS * np.abs(weights).sum(summed).max(initial=1)
    shift = 2.0 ** max(np.ceil(np.log2(largest / SAFE_IN_FLOAT16)), 0)
    result = _float_product(product, x, weights / shift) * (scale * (weight_scale * shift))
    return Replace({rescale.output: result.tensor})


@rule("drop-dynamic-quantization", root=INTEGER_PRODUCTS, kind=Kind.APPROXIMATE, cures_only=True)
def drop_dynamic_quantization(product: Node, build: Builder) -> Proposal:
    """Replace a dynamically quantised MatMul or Conv by the float one, on the dequantised weights.

    The input is no longer rounded to 8 bits, so the result moves towards that of the model before
    quantisation.
    """
    quantize, cast = product.inputs[0].made_by("DynamicQuantizeLinear"), _cast_to_float(product)
    rescaling = _rescaling(cast) if cast else None
    if quantize is None or rescaling is None:
        return None
    (rescale, input_scale, weight_scale), weights = rescaling, _centred_weights(product)
    if [product.inputs[0], input_scale, product.input(2)] != quantize.outputs:
        return None
    per_column = product.op == "MatMulInteger" and weight_scale.shape == weights.shape[-1:]
    if weight_scale.ndim > 0 and weight_scale.shape != (1,) and not per_column:
        return Skip("the scale of the weights is neither one number nor one for each column")
    return Replace(
        {rescale.output: _float_product(product, Term.of(quantize, build), weights * weight_scale).tensor}
    )


@rule("dequantize-table", root="DequantizeLinear", cures_only=True)
def dequantize_table(node: Node, build: Builder) -> Proposal:
    """Dequantise a constant table before a Gather looks rows up in it, instead of the rows afterwards.

    The file keeps the table as integers, like any other quantised weight. It must have one scale.
    """
    gather = node.inputs[0].made_by("Gather")
    if gather is None or not gather.inputs[0].is_constant:
        return None
    if not all(tensor.is_constant and tensor.size == 1 for tensor in node.inputs[1:] if tensor):
        return Skip("it has more than one scale")
    return build.again(gather, build.again(node, gather.inputs[0], *node.inputs[1:]), gather.inputs[1])
