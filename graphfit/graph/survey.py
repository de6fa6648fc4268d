"""How each layer of a model is quantised, in the same terms for both formats."""

from contextlib import suppress
from dataclasses import dataclass

from graphfit.graph import Model, Node, Tensor, Unknown
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, WEIGHTED, Linear, of_tensor, parameters

TFLITE_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL")
CONVERTERS = frozenset((*QUANTIZE, *DEQUANTIZE, "QUANTIZE", "DEQUANTIZE"))
DYNAMIC = frozenset(
    ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulInteger", "ConvInteger")
)
# Inputs 1 and 4 of these are the scales of the data and of the weights. The zero point follows each.
WEIGHTED_QOPERATORS = ("QLinearConv", "QLinearMatMul", "QGemm")


@dataclass(frozen=True)
class Layer:
    node: Node
    form: str  # "qdq", "qoperator", "dynamic", or "integer" for TFLite's ordinary form.
    inputs: tuple[Linear, ...] = ()  # Of the activations.
    weights: Linear | None = None
    output: Linear | None = None


def quantized_layers(model: Model) -> list[Layer]:
    describe = _onnx_layer if model.format == "onnx" else _tflite_layer
    layers = []
    for node in model.walk():
        with suppress(Unknown):
            if node.op not in CONVERTERS and node.outputs and (layer := describe(node)):
                layers.append(layer)
    return layers


def is_quantized(model: Model) -> bool:
    """Whether any layer computes on integers. A quantised input that is made float at once does not count."""
    return any(layer.output or layer.weights or layer.form != "qdq" for layer in quantized_layers(model))


def has_weights(node: Node) -> bool:
    return node.op in WEIGHTED or node.op in TFLITE_WEIGHTED


def is_dequantization(node: Node) -> bool:
    is_of_integers = node.op == "DEQUANTIZE" and not node.inputs[0].is_float
    return (is_of_integers or node.op in DEQUANTIZE) and not node.inputs[0].is_constant


def is_quantization(node: Node) -> bool:
    return node.op in QUANTIZE or (node.op == "QUANTIZE" and node.inputs[0].is_float)


def _onnx_layer(node: Node) -> Layer | None:
    if node.op_type in DYNAMIC:
        return Layer(node, "dynamic")
    if node.op_type in WEIGHTED_QOPERATORS:
        return Layer(node, "qoperator", (_pair(node, 1),), _pair(node, 4))
    if node.op_type.startswith("QLinear"):
        return Layer(node, "qoperator")
    sources = [t.producer for t in node.inputs if t.producer is not None and t.producer.op in DEQUANTIZE]
    if not sources:
        return None
    inputs = tuple(parameters(source) for source in sources if not source.inputs[0].is_constant)
    source = node.inputs[1].producer if has_weights(node) else None
    weights = parameters(source) if source and source in sources and source.inputs[0].is_constant else None
    reader = next((each for each in node.output.consumers if each.op in QUANTIZE), None)
    return Layer(node, "qdq", inputs, weights, parameters(reader) if reader else None)


def _pair(node: Node, at: int) -> Linear:
    return Linear(node.inputs[at].array(), node.inputs[at + 1].array())


def _tflite_layer(node: Node) -> Layer | None:
    stored: Tensor | None = node.input(1) if has_weights(node) else None
    weights = of_tensor(stored) if stored and stored.is_constant else None
    inputs = tuple(found for t in node.inputs if not t.is_constant and (found := of_tensor(t)))
    if inputs:
        return Layer(node, "integer", inputs, weights, of_tensor(node.output))
    return Layer(node, "dynamic", weights=weights) if weights else None
