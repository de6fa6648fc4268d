"""An operator with DequantizeLinear before it and QuantizeLinear after it is one unit to ONNX Runtime.

The unit is judged as a node on the integer tensors, and goes to the accelerator or the CPU as a whole. Where
no unit forms, the operator is a float one and each conversion is judged by itself.
"""

from __future__ import annotations

from dataclasses import dataclass

from graphfit.graph import Node, Quantization, Tensor
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, stand_in

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")


@dataclass(frozen=True)
class Form:
    """What an operator needs around it to be a unit."""

    dequantized: tuple[int, ...] | None = (0,)  # The inputs that must be dequantised; None for all.
    has_weights: bool = False  # Only the first input must have the output's type.
    needs_quantize: bool = True
    only_moves_data: bool = False  # The scale must be the same on both sides.


def _forms(ops: str, form: Form) -> dict[str, Form]:
    return dict.fromkeys(ops.split(), form)


FORMS = {
    **_forms(
        "Gather GatherElements Reshape Expand Flatten Transpose MaxPool Resize Squeeze Unsqueeze Tile",
        Form(only_moves_data=True),
    ),
    **_forms(
        "AveragePool GlobalAveragePool GlobalMaxPool LeakyRelu ReduceMean ReduceMin ReduceMax ReduceProd "
        "ReduceSum Relu Gelu Elu Erf HardSigmoid HardSwish Sigmoid Slice LogSoftmax Softmax Sqrt Atan Asin "
        "Sin Cos Sign Tanh Exp Log LRN Ceil Floor Round Abs Neg DepthToSpace SpaceToDepth LpNormalization "
        "ReduceLogSumExp Clip Split Pad CumSum Reciprocal com.microsoft.Gelu",
        Form(),
    ),
    **_forms("Add Div Mul Pow Sub PRelu GridSample Concat Max Min", Form(None)),
    **_forms(
        "Conv ConvTranspose MatMul InstanceNormalization LayerNormalization RMSNormalization",
        Form(None, has_weights=True),
    ),
    **_forms("Gemm Einsum", Form(None, has_weights=True, needs_quantize=False)),
    **_forms("Equal Greater GreaterOrEqual Less LessOrEqual ArgMax ArgMin", Form(None, needs_quantize=False)),
    "BatchNormalization": Form((0, 1, 2), has_weights=True),
    "Where": Form((1, 2)),
    "ScatterElements": Form((0, 2)),
}


def quantization_of(conversion: Node) -> Quantization:
    """That of a QuantizeLinear or DequantizeLinear. Raises `Unknown` if it is not constant."""
    scales = conversion.inputs[1].array().reshape(-1).tolist()
    zero_point = conversion.input(2)
    points = zero_point.array().reshape(-1).astype(int).tolist() if zero_point else [0] * len(scales)
    return Quantization(tuple(scales), tuple(points), conversion.attrs.get("axis", 1) if scales[1:] else 0)


@lowering("qdq-groups", roots=list(FORMS))
def group_qdq(node: Node, context: Context) -> Lowered | None:
    """DequantizeLinear, an operator and QuantizeLinear count as one integer operator."""
    form = FORMS[node.op]
    sources = [_dequantizer(tensor, node) for tensor in node.inputs]
    needed = form.dequantized or [index for index, tensor in enumerate(node.inputs) if tensor]
    if not all(index < len(sources) and sources[index] for index in needed):
        return None
    clip = None if form.only_moves_data else _redundant_clip(node)
    sinks = [_quantizer(tensor) for tensor in (clip or node).outputs if tensor]
    before, after = [each for each in sources if each], [each for each in sinks if each]
    if len(after) < len(sinks) and (after or form.needs_quantize):
        return None
    if not _types_agree(form, node, before, after):
        return None
    if form.only_moves_data and quantization_of(before[0]).scales != quantization_of(after[0]).scales:
        return None
    pairs = list(zip(node.inputs, sources, strict=True))
    unit = like(node, inputs=[dq.inputs[0] if dq else tensor for tensor, dq in pairs])
    seen = like(node, inputs=[_with_quantization(dq.inputs[0], dq) if dq else tensor for tensor, dq in pairs])
    if after:
        unit.outputs = [each.output for each in after]
        seen.outputs = [_with_quantization(each.output, each) for each in after]
    members = [node, *([clip] if clip else []), *after]
    return Lowered(members, [unit], shared=list(dict.fromkeys(before)), is_group=True, seen_as=seen)


@lowering("ort-double-qdq", roots=DEQUANTIZE)
def remove_inner_pair(dequantize: Node, context: Context) -> Lowered | None:
    """Of two QuantizeLinear, DequantizeLinear pairs in a row, the runtime keeps the outer two nodes."""
    first, second = dequantize.inputs[0].made_by(*QUANTIZE), _quantizer(dequantize.output)
    if first is None or second is None or first.output.only_consumer is None or second.output.is_output:
        return None
    readers = list(second.output.consumers)
    if first.output.dtype != second.output.dtype or not all(each.op in DEQUANTIZE for each in readers):
        return None
    if any(len(quantization_of(each).scales) > 1 for each in (first, second)):
        return None
    return Lowered([second, dequantize], forward=first.outputs)


def _dequantizer(tensor: Tensor, reader: Node) -> Node | None:
    node = tensor.made_by(*DEQUANTIZE)
    return node if node and node.graph is reader.graph else None


def _quantizer(tensor: Tensor) -> Node | None:
    node = tensor.only_consumer
    return node if node and node.op in QUANTIZE and node.inputs[0] is tensor else None


def _redundant_clip(node: Node) -> Node | None:
    clip = node.output.only_consumer if len(node.outputs) == 1 else None
    return clip if clip and clip.op in ("Relu", "Clip") and _quantizer(clip.output) else None


def _types_agree(form: Form, node: Node, before: list[Node], after: list[Node]) -> bool:
    types = [each.inputs[0].type_name for each in before]
    if len({*(types[:1] if form.has_weights else types), *(each.output.type_name for each in after)}) > 1:
        return False
    if not form.has_weights or node.op == "Einsum":
        return True
    is_norm = node.op in ("InstanceNormalization", "LayerNormalization", "RMSNormalization")
    if types[0] == "int8" and types[1:2] not in ([], ["int8"]) and not is_norm:
        return False
    return node.op == "BatchNormalization" or types[2:3] in ([], ["int32"])


def _with_quantization(tensor: Tensor, conversion: Node) -> Tensor:
    seen = stand_in(tensor)
    seen.quantization = quantization_of(conversion)
    return seen
