"""The facts that a limit on an ONNX operator may name, and how likely each is to be a cause."""

from collections.abc import Iterator

import onnx
from onnx.defs import OpSchema

from graphfit.probing.onnx.sketch import schemas_of

Costs = dict[str, float]

GENERAL: Costs = {
    "quantized": 0.3,
    "tensors.static": 0.5,
    "inputs.static": 0.8,
    "outputs.static": 0.8,
    "tensors.rank": 0.9,
    "input0.type": 0.9,
    "input0.rank": 0.95,
    "tensors.type": 1.0,
    "output0.type": 1.1,
    "output0.rank": 1.1,
    "version": 0.9,
    "input_count": 1.3,
    "output_count": 1.2,
    "activations.type.uniform": 1.2,
    "variables.type.uniform": 1.3,
    "inputs.type": 1.3,
    "inputs.rank": 1.3,
    "same_quantization": 1.3,
    "has_empty_tensor": 0.9,
    "input0.constant": 1.5,
    "input0.static": 1.5,
    "input0.symmetric": 1.8,
    "input0.graph_input": 1.8,
    "output0.graph_output": 1.8,
    "tensors.shape": 2.2,
    "input0.shape[0]": 2.3,
    "input0.shape[1]": 2.3,
    "input0.shape[-1]": 2.3,
    "input0.shape[-2]": 2.4,
    "input0.elements": 2.6,
    "output0.elements": 2.7,
    "output0.shape[1]": 2.6,
    "output0.shape[-1]": 2.6,
}
OF_INPUT: Costs = {"constant": 1.0, "present": 0.95, "type": 1.2, "rank": 1.4, "quantization": 1.4}
OF_INPUT |= {"symmetric": 1.6, "quantized_axis": 1.7, "elements": 2.6}
AXES: Costs = {"axes_from_end": 1.1, "normalized_axes": 1.3, "normalized_axes.length": 1.8, "axis_size": 2.2}
WINDOW: Costs = {"kernel": 1.3, "adds_border": 1.5, "dilated_kernel": 1.8, "even_border": 1.8}
WINDOW |= {
    "kernel.uniform": 2.0,
    "strides.uniform": 2.0,
    "kernel.product": 2.2,
    "input0.shape[2:].product": 2.5,
}
CONVOLUTION: Costs = WINDOW | {
    "depthwise": 1.4,
    "input1.shape[1:].product": 2.2,
    "input1.shape[0]": 2.3,
    "input1.shape[1]": 2.3,
}
POOL: Costs = WINDOW | {"has_partial_window": 1.4, "skips_last_window": 0.9, "window_exceeds_input": 0.9}
RESIZE: Costs = {"changed_axes": 1.1, "whole_scales": 1.5, "scales_match_sizes": 1.4, "resize_scale": 1.8}
RESIZE |= {"nearest_rounding": 1.0}
RECURRENT: Costs = {"gate_functions": 1.0, "sequence_lens.uniform": 1.4, "output0.present": 1.4}
BROADCAST: Costs = {"broadcast": 1.5, "inputs.rank.uniform": 1.8}
SPECIAL: dict[str, Costs] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"), CONVOLUTION),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), POOL),
    **dict.fromkeys(("Resize", "Upsample"), RESIZE),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), RECURRENT),
    **{op: {"scale_form": 1.2} for op in ("LayerNormalization", "RMSNormalization")},
    **{op: {"input0.shape[2:].product": 2.3} for op in ("GlobalAveragePool", "GlobalMaxPool")},
    **{op: {"indices.value.min": 1.6} for op in ("GatherElements", "GatherND")},
    **{op: {"indices.value.min": 1.6} for op in ("ScatterElements", "ScatterND")},
    "SimplifiedLayerNormalization": AXES | {"scale_form": 1.2},
    "Attention": {"attn_mask.shape[-1]": 2.5},
    "Einsum": {"einsum_form": 0.8},
    "Expand": {"changed_axes": 1.8},
    "MatMul": {"broadcasts_batch": 1.2},
    "Gather": {"indices.value.min": 1.6, "tensors.zero_point.uniform": 1.0, "tensors.scale.uniform": 1.0},
    "Gemm": {"gemm_bias": 1.1},
    "Pad": {"pad_reaches_across": 1.3, "changed_axes": 1.6},
    "Tile": {"changed_axes": 1.8},
    "Transpose": {"axis_order": 2.0},
    "com.microsoft.FusedMatMul": {"broadcasts_batch": 1.2, "alpha": 1.0, "transA": 1.0, "transB": 1.0},
    "com.microsoft.GroupQueryAttention": {"softcap": 1.0, "local_window_size": 1.0},
    "com.microsoft.MatMulNBits": {"bits": 1.0, "block_size": 1.0, "N": 2.0, "whole_blocks": 1.0},
}
for _name in ("QuantizeLinear", "DequantizeLinear"):
    SPECIAL[_name] = SPECIAL[f"com.microsoft.{_name}"] = {"input1.elements": 1.0}
BROADCASTING = {
    *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater", "Less"),
    *(
        "GreaterOrEqual",
        "LessOrEqual",
        "Max",
        "Mean",
        "Min",
        "Mod",
        "Mul",
        "Or",
        "Pow",
        "PRelu",
        "Sub",
        "Sum",
    ),
    *("Where", "Xor"),
}
# Inputs whose values are settings, as an attribute's are.
SETTING_INPUTS = {"pads", "steps", "constant_value", "K", "repeats", "split", "max_output_boxes_per_class"}
# Attributes that another fact says better.
RESTATED = {
    "axis",
    "axes",
    "equation",
    "kernel_shape",
    "nearest_mode",
    "perm",
    "activations",
    "to",
    "shape",
    "seed",
    "starts",
    "ends",
}
UNSCHEMATISED_INPUTS = 7
INDEX_TYPES = ({"tensor(int64)"}, {"tensor(int32)", "tensor(int64)"})
VALUE_TYPES = {
    getattr(OpSchema.AttrType, name) for name in ("FLOAT", "INT", "STRING", "FLOATS", "INTS", "STRINGS")
}


def facts_of(op: str) -> Costs:
    schemas = schemas_of(op)
    costs = GENERAL | (BROADCAST if op in BROADCASTING else {})
    for name in _input_names(schemas):
        costs |= {f"{name}.{quality}": cost for quality, cost in OF_INPUT.items()}
    for schema in schemas:
        inputs = [formal.name for formal in schema.inputs]
        values = [
            name for name, attribute in sorted(schema.attributes.items()) if attribute.type in VALUE_TYPES
        ]
        if {"axis", "axes"} & {*values, *inputs} and op not in ("Unsqueeze", "OneHot"):
            costs |= AXES | ({"axis": 2.2} if "axis" in values else {})
        costs |= {name: 1.0 for name in values if name not in RESTATED}
        costs |= {name: 1.2 for name in inputs if name in SETTING_INPUTS}
        if "axes" in values + inputs:
            costs["axes.length"] = 1.05
    if any(formal.types in INDEX_TYPES for schema in schemas for formal in schema.inputs):
        # A fed index makes the types differ, which its own `.constant` says better.
        costs = {fact: cost for fact, cost in costs.items() if not fact.endswith(".type.uniform")}
    return costs | SPECIAL.get(op, {})


def _input_names(schemas: list[OpSchema]) -> Iterator[str]:
    """Each input after the first: by name where every version agrees on it, or else by position."""
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    if any(formal.option == variadic for schema in schemas for formal in schema.inputs):
        yield "input1"
        return
    for index in range(1, max((len(schema.inputs) for schema in schemas), default=UNSCHEMATISED_INPUTS)):
        names = {schema.inputs[index].name for schema in schemas if index < len(schema.inputs)}
        yield names.pop() if len(names) == 1 else f"input{index}"
    if schemas and schemas[0].name == "Resize":
        yield "scales"
