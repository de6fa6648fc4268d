"""The lowest version of an operator that has the types and options of a new node."""

from graphfit.formats.tflite.operators import COMPARISONS, RESIZES, data_index
from graphfit.graph import Node

_BY_TYPE: dict[tuple[str, ...], dict[str, int]] = {
    ("CONV_2D",): {"int8": 3, "int16": 4},
    ("DEPTHWISE_CONV_2D",): {"int8": 3, "int16": 5},
    ("FULLY_CONNECTED",): {"int8": 4, "int16": 7},
    ("TRANSPOSE_CONV", "SUB", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "L2_NORMALIZATION"): {"int8": 2},
    ("SQUARED_DIFFERENCE", "LOG_SOFTMAX", "EXP", "LOG", "SUM", "REDUCE_PROD"): {"int8": 2, "int16": 2},
    ("ADD",): {"int8": 2, "int16": 3, "int64": 4},
    ("MUL",): {"int8": 2, "int16": 4, "int64": 5},
    ("DIV",): {"int8": 2},
    ("AVERAGE_POOL_2D", "MAX_POOL_2D", "CONCATENATION", "SOFTMAX", "MEAN", "PAD", "PADV2"): {
        "int8": 2,
        "int16": 3,
    },
    ("REDUCE_MAX", "REDUCE_MIN", "RELU6", "LOGISTIC", "TANH", "PACK", "MIRROR_PAD"): {"int8": 2, "int16": 3},
    ("BATCH_MATMUL", "RSQRT", "ABS", *RESIZES): {"int8": 2, "int16": 3},
    ("RELU",): {"int8": 2, "uint8": 2, "int16": 3},
    ("LEAKY_RELU",): {"int16": 2},
    ("GELU", "ARG_MAX", "ARG_MIN", "TOPK_V2", *COMPARISONS): {"int8": 2},
    ("MAXIMUM", "MINIMUM", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"): {"int8": 2, "int16": 4},
    ("TRANSPOSE",): {"int8": 2, "bool": 3, "int16": 5},
    ("SLICE",): {"int8": 2, "string": 3, "int16": 4},
    ("STRIDED_SLICE",): {"int8": 2, "bool": 3, "string": 5},
    ("SPLIT",): {"int8": 2, "int32": 3, "int16": 4},
    ("SPLIT_V",): {"int8": 2},
    ("UNPACK",): {"int8": 2, "uint8": 2, "bool": 3, "int16": 4},
    ("GATHER",): {"int8": 2, "bool": 3, "int16": 4},
    ("TILE",): {"string": 2, "int8": 3},
    ("REVERSE_V2",): {"bool": 2, "int8": 3},
    ("DEQUANTIZE",): {"int8": 2, "int16": 3, "float16": 3},
    # Version 1 of this one was withdrawn.
    ("BROADCAST_TO",): {"int8": 3, "int16": 3},
}
BY_TYPE = {op: versions for ops, versions in _BY_TYPE.items() for op in ops}
ABOVE_RANK_4 = {"TRANSPOSE": 4, "STRIDED_SLICE": 4, "SLICE": 5, "PAD": 4, "PADV2": 4, "SUB": 3, "DIV": 2}
ABOVE_RANK_4 |= {"MAXIMUM": 3, "MINIMUM": 3}
HYBRID = {"CONV_2D": (2, 5), "DEPTHWISE_CONV_2D": (4, 6), "FULLY_CONNECTED": (3, 12)}  # Per tensor, per axis.
INT4_WEIGHTS = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 10}
BY_OPTION = {
    "FULLY_CONNECTED": {"keep_num_dims": 5, "asymmetric_quantize_inputs": 9},
    "RESIZE_BILINEAR": {"half_pixel_centers": 3},
    "RESIZE_NEAREST_NEIGHBOR": {"half_pixel_centers": 3, "align_corners": 3},
    "STRIDED_SLICE": {"ellipsis_mask": 6, "new_axis_mask": 6, "offset": 8},
    "GATHER": {"batch_dims": 5},
    "BATCH_MATMUL": {"asymmetric_quantize_inputs": 4},
}


def version_of(node: Node) -> int:
    op, index = node.op, data_index(node.op)
    if index >= len(node.inputs):
        return 1
    data = node.inputs[index]
    needs = [2 if op == "BROADCAST_TO" else 1, BY_TYPE.get(op, {}).get(data.type_name, 1)]
    needs += [version for name, version in BY_OPTION.get(op, {}).items() if node.attrs.get(name)]
    if any(len(tensor.shape or ()) > 4 for tensor in node.inputs):
        needs.append(ABOVE_RANK_4.get(op, 1))
    if op in HYBRID and len(node.inputs) > 1:
        needs += _weighted_needs(node)
    elif op == "TRANSPOSE_CONV":
        needs += [3 * (len(node.inputs) > 3), 4 * (node.attrs["fused_activation_function"] != "NONE")]
    elif op == "DEQUANTIZE" and data.quantization and len(data.quantization.scales) > 1:
        needs.append(5)
    elif op == "QUANTIZE" and node.output.type_name == "int16":
        needs.append(2)
    return max(needs)


def _weighted_needs(node: Node) -> list[int]:
    op, (data, weights, *_) = node.op, node.inputs
    needs = []
    if data.is_float and weights.quantization:
        needs.append(HYBRID[op][len(weights.quantization.scales) > 1])
    if weights.type_name == "int4":
        needs.append(INT4_WEIGHTS[op])
    if op == "FULLY_CONNECTED" and len(node.inputs) == 2:
        needs.append(6)
    if op == "CONV_2D" and data.shape and weights.shape and data.shape[-1] not in (None, weights.shape[-1]):
        needs.append(6)
    if op == "DEPTHWISE_CONV_2D" and (node.attrs["dilation_h_factor"], node.attrs["dilation_w_factor"]) != (
        1,
        1,
    ):
        needs.append(2)
    return needs
