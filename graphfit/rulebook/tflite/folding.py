"""Fold constant scales and shifts into the weights of the layer beside them."""

import numpy as np

from graphfit.formats.tflite.evaluate import real_values
from graphfit.formats.tflite.operators import ACTIVATION
from graphfit.formats.tflite.views import CONVOLUTIONS, is_hybrid
from graphfit.graph import Array, Node, Quantization, Tensor, Unknown
from graphfit.graph.views import data_of
from graphfit.graph.windows import sweeps_of
from graphfit.rewrite import Builder, Kind, Proposal, Skip
from graphfit.rewrite.axes import along
from graphfit.rulebook.affine._shared import Affine, narrowed, shift_response, spread_over_groups
from graphfit.rulebook.tflite._declare import exact

LAYERS = (*CONVOLUTIONS, "FULLY_CONNECTED", "TRANSPOSE_CONV")
STEPS = ("MUL", "ADD", "SUB", "DIV", "NEG")


def _step(node: Node | None) -> tuple[Tensor, Affine] | None:
    """The node as its one variable input and what it does to each channel of that, before any activation."""
    if node is None or node.op not in STEPS or node.is_constant:
        return None
    if node.op == "NEG":
        return node.inputs[0], Affine.of(-1)
    data, constant = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if (
        not constant.is_constant
        or not data.shape
        or constant.per_channel(-1, data.rank, data.dim(-1)) is None
    ):
        return None
    values, is_first = real_values(constant).astype(np.float64).reshape(-1), data is node.inputs[0]
    if node.op == "DIV":
        return (data, Affine.of(1 / values)) if is_first and values.all() else None
    if node.op == "SUB":
        return data, Affine.of(1, -values) if is_first else Affine.of(-1, values)
    return data, Affine.of(values) if node.op == "MUL" else Affine.of(1, values)


def _chain(end: Node | None) -> tuple[Tensor, Affine, int] | None:
    """The steps that end at this node and feed nothing else: their input, their effect and their number."""
    if (found := _step(end)) is None:
        return None
    (source, affine), count = found, 1
    while source.only_consumer and (step := _step(source.producer)) and not _is_activated(source):
        source, affine, count = step[0], step[1].then(affine), count + 1
    ones = np.ones(source.dim(-1))
    return source, Affine(affine.scale * ones, affine.shift * ones, affine.peak * ones), count


def _is_activated(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.producer.attrs.get(ACTIVATION, "NONE") != "NONE"


def _float_parameters(layer: Node) -> tuple[Array, Array]:
    weights, bias = layer.inputs[1], layer.input("bias")
    widening = weights.made_by("DEQUANTIZE")
    if is_hybrid(layer) or (widening and widening.inputs[0].quantization):
        raise Unknown(f"{weights.name} is quantised")
    biases = np.zeros(layer.output.dim(-1)) if bias is None else bias.array().astype(np.float64).reshape(-1)
    return weights.array().astype(np.float64), biases


def _rebuilt(build: Builder, layer: Node, data: Tensor, weights: Tensor, bias: Tensor, last: Node) -> Tensor:
    inputs = [layer.inputs[0], weights, data, bias] if layer.op == "TRANSPOSE_CONV" else [data, weights, bias]
    activation = last.attrs.get(ACTIVATION, "NONE")
    return build.again(layer, *inputs, like=last.output, fused_activation_function=activation)


def _floats(build: Builder, values: Array) -> Tensor:
    if (stored := narrowed(values, np.float32)) is None:
        raise Unknown("the folded weights do not fit float32")
    return build.constant(stored)


def _output_axis(layer: Node) -> int:
    return 3 if layer.op == "DEPTHWISE_CONV_2D" else 0


def _layer_before(node: Node) -> tuple[Node, Affine] | None:
    chain = _chain(node)
    layer = chain[0].made_by(*LAYERS) if chain else None
    if chain is None or layer is None or chain[0].only_consumer is None or _is_activated(chain[0]):
        return None
    return (layer, chain[1]) if layer.attrs.get("weights_format", "DEFAULT") == "DEFAULT" else None


@exact("tflite-fold-into-layer-before", root=STEPS)
def fold_into_layer_before(node: Node, build: Builder) -> Proposal:
    """Fold per-channel float MUL, ADD, SUB and DIV, such as a batch normalisation, into the layer before
    them.

    (W x + b) * s + t is (W * s) x + (b * s + t). The last step's fused activation moves to the layer. It does
    not apply across an activation, where the layer's output is also read elsewhere, or to quantised weights.
    """
    if node.output.type_name != "float32" or (found := _layer_before(node)) is None:
        return None
    layer, affine = found
    kernel, bias = _float_parameters(layer)
    weights = layer.inputs[1]
    if affine.scales:
        weights = _floats(build, kernel * along(affine.scale, _output_axis(layer), kernel.ndim))
    return _rebuilt(
        build, layer, data_of(layer), weights, _floats(build, bias * affine.scale + affine.shift), node
    )


@exact("tflite-fold-into-integer-layer", root=STEPS, kind=Kind.APPROXIMATE)
def fold_into_integer_layer(node: Node, build: Builder) -> Proposal:
    """Fold per-channel int8 MUL, ADD and SUB into the scales and bias of the int8 layer before them.

    The stored weights stay, apart from their sign. Results change because the rounding and clipping between
    the operators are gone.
    """
    if node.output.type_name != "int8" or (found := _layer_before(node)) is None:
        return None
    layer, affine = found
    data, weights, bias, axis = data_of(layer), layer.inputs[1], layer.input("bias"), _output_axis(layer)
    if (
        not data.quantization
        or not weights.quantization
        or weights.type_name != "int8"
        or not affine.scale.all()
    ):
        return None
    if any(weights.quantization.zero_points):
        return None
    scales = (np.array(weights.quantization.scales) * np.abs(affine.scale)).astype(np.float32)
    steps = scales * np.float32(data.quantization.scales[0])
    biases = np.rint(((0 if bias is None else real_values(bias)) * affine.scale + affine.shift) / steps)
    if not np.abs(biases).max() < 2**30:
        return Skip("the shift does not fit the bias")
    signed = np.clip(
        weights.array() * along(np.sign(affine.scale).astype(np.int16), axis, weights.rank), -127, 127
    )
    count = 1 if (scales == scales[0]).all() else len(scales)
    filter_scales = Quantization(tuple(scales[:count].tolist()), (0,) * count, axis if count > 1 else 0)
    new_bias = build.constant(biases, np.int32, Quantization(tuple(steps[:count].tolist()), (0,) * count))
    return _rebuilt(build, layer, data, build.constant(signed, np.int8, filter_scales), new_bias, node)


@exact("tflite-fold-into-layer-after", root=(*CONVOLUTIONS, "FULLY_CONNECTED"))
def fold_into_layer_after(layer: Node, build: Builder) -> Proposal:
    """Fold a per-channel float normalisation, such as (x - mean) / std, into the layer that reads it.

    W (x * s + t) + b is (W * s) x + (W t + b). A shift would change the zeros of SAME padding, so there it
    stays as one ADD. It also stays if it is so large that moving it would cancel digits. It does not apply
    across an activation, or to quantised weights.
    """
    read = layer.inputs[0]
    if read.type_name != "float32" or read.only_consumer is None or _is_activated(read):
        return None
    if (chain := _chain(read.producer)) is None:
        return None
    (data, affine, count), (kernel, bias) = chain, _float_parameters(layer)
    if layer.op == "FULLY_CONNECTED" and kernel.shape[1] != len(affine.scale):
        return None
    # Filters as (out, in of one group, ...), which the shared algebra expects.
    order = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2)}.get(layer.op, (0, 1))
    filters = kernel.transpose(order)
    groups = len(affine.scale) // filters.shape[1]
    is_padded = layer.op in CONVOLUTIONS and any(sweep.is_padded for sweep in sweeps_of(layer))
    if affine.shifts and (is_padded or affine.may_cancel("float32")):
        if count == 1 or not affine.scale.all():
            return Skip("its shift would change the padding, or cancel digits")
        data = build.op("ADD", data, _floats(build, affine.shift / affine.scale))
    else:
        bias = bias + shift_response(filters, affine.shift, groups)
    scaled = (filters * spread_over_groups(affine.scale, filters, groups)).transpose(np.argsort(order))
    return _rebuilt(build, layer, data, _floats(build, scaled), _floats(build, bias), layer)
