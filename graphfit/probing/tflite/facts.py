"""The facts that a limit on a TFLite operator may name, and how likely each is to be a cause."""

from graphfit.formats.tflite.operators import BINARY, INPUT_NAMES, POOLS, REDUCERS, RESIZES, data_index
from graphfit.formats.tflite.operators import options_table as table_of
from graphfit.formats.tflite.schema import TABLES

Costs = dict[str, float]

GENERAL: Costs = {
    "quantized": 0.85,
    "DATA.type": 0.8,
    "data_ranks": 0.88,
    "tensors.rank": 0.9,
    "DATA.rank": 0.95,
    "output0.type": 1.0,
    "output0.rank": 1.1,
    "DATA.constant": 1.1,
    "DATA.quantization": 1.2,
    "has_variable_input": 1.05,
    "same_scale": 1.25,
    "output_count": 1.2,
    "input_count": 1.4,
    "version": 2.4,
    "keeps_type": 1.1,
    "has_packed_weights": 1.9,
    "DATA.shape[0]": 2.0,
    "DATA.shape[-1]": 2.2,
    "DATA.shape[-2]": 2.4,
    "DATA.shape[-3]": 2.4,
    "DATA.shape[-4]": 2.1,
    "tensors.shape": 2.5,
    "DATA.shape[:-1].product": 2.6,
    "DATA.elements": 3.2,
    "output0.shape[0]": 2.3,
    "output0.shape[-1]": 2.6,
}
OF_INPUT: Costs = {"constant": 1.0, "present": 1.1, "type": 1.15, "rank": 1.4}
AXES: Costs = {"data_axes_from_end": 1.1, "data_axes": 1.2, "data_axes.length": 1.7, "axis": 2.0}
AXES |= {"data_axis_sizes": 2.0, "data_axis_sizes.product": 2.3}
WINDOW: Costs = {"kernel": 1.3, "adds_border": 1.5, "window_strides": 0.95, "stride_exceeds_kernel": 1.2}
WINDOW |= {"kernel[0]": 1.6, "kernel[1]": 1.6, "kernel.product": 1.8, "window_strides.uniform": 1.8}
WINDOW |= {"output0.shape[1]": 2.0, "output0.shape[2]": 2.0, "output0.shape[1:3].product": 2.0}
WEIGHTS: Costs = {"filter.quantization": 1.3, "filter.symmetric": 1.4, "filter.shape[0]": 2.3}
WEIGHTS |= {"filter.shape[-1]": 2.3, "filter.quantized_axis": 1.7, "log2_product_rescale": 1.8}
CONVOLUTION: Costs = (
    WINDOW | WEIGHTS | {"dilated_kernel": 1.8, "window_dilations": 0.95, "filter_groups": 1.2}
)
BROADCAST: Costs = {
    "broadcast": 1.4,
    "inputs.rank.uniform": 1.6,
    "inputs.constant": 1.3,
    "input1.elements": 2.0,
}
BROADCAST |= {
    "stretched_axes": 1.8,
    "mixed_rank_broadcast": 1.7,
    "variables.rank": 1.5,
    "constants.rank": 1.5,
}
RESCALE: Costs = {"log2_rescale": 1.3}
RESIZE: Costs = {
    "upscale": 0.7,
    "power_of_two_scales": 1.3,
    "shrinks": 1.3,
    "resize_scale[1:3].uniform": 2.6,
}
PADDING: Costs = {"resized_axes": 1.2, "paddings.value": 1.8}
SPECIAL: dict[str, Costs] = {
    **dict.fromkeys(BINARY, BROADCAST),
    **dict.fromkeys(("ADD", "SUB"), BROADCAST | RESCALE),
    **dict.fromkeys(("SELECT", "SELECT_V2", "ADD_N"), BROADCAST | {"input0.rank": 1.4}),
    **dict.fromkeys(POOLS, WINDOW),
    **dict.fromkeys(REDUCERS, AXES | {"input0.shape[-3:].min": 1.6}),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D"), CONVOLUTION),
    **dict.fromkeys(RESIZES, RESIZE),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), PADDING),
    "MUL": BROADCAST | {"log2_product_rescale": 1.3},
    "PRELU": BROADCAST | {"alpha.shape[:-1].product": 1.5},
    "POW": BROADCAST | {"input1.value.uniform": 1.8},
    "QUANTIZE": RESCALE,
    "LEAKY_RELU": RESCALE | {"log2_slope_rescale": 1.3},
    "TRANSPOSE_CONV": WINDOW
    | WEIGHTS
    | {"output_follows_stride": 1.3, "stride_divides_input": 1.2, "input.shape[1]": 2.0},
    "FULLY_CONNECTED": WEIGHTS | {"one_row_a_batch": 1.3},
    "BATCH_MATMUL": WEIGHTS | {"inputs.rank.uniform": 1.6, "inputs.type.uniform": 1.2, "same_batches": 1.4},
    "TRANSPOSE": {
        "permutation": 1.8,
        "moves_batch": 1.2,
        "has_negative_setting": 1.4,
    },
    "RESHAPE": {"has_negative_setting": 1.2, "keeps_batch": 1.8},
    "SLICE": {"has_negative_setting": 1.2, "resized_axes": 1.5},
    "STRIDED_SLICE": {
        "strides": 0.8,
        "strided_axes": 1.7,
        "resized_axes": 1.6,
        "has_negative_setting": 1.7,
        "names_every_axis": 1.1,
    },
    "TILE": {"resized_axes": 1.3, "resized_axes.length": 1.5},
    "GATHER": AXES | {"indices.elements": 2.0, "axis_is_batch_dims": 1.3},
    "CONCATENATION": AXES | {"inputs.constant": 1.4},
    "PACK": AXES | {"inputs.constant": 1.4},
    "SCATTER_ND": {"indices.shape[-1]": 1.5},
}
# Options that another fact says better.
RESTATED = {"new_shape", "num", "num_splits", "values_count", "in_data_type", "out_data_type", "out_type"}
RESTATED |= {
    "output_type",
    "quant_spec",
    "quantized_bias_type",
    "filter_height",
    "filter_width",
    "boundaries",
}
# A resize's sizes matter only through its factors. In the others, size is too easily mistaken for rank.
SIZELESS = (*RESIZES, "SOFTMAX", "SPLIT", "TRANSPOSE")
UNNAMED_INPUTS = ("input1", "input2")


def facts_of(op: str) -> Costs:
    names, table = INPUT_NAMES.get(op), table_of(op)
    data = "input" if data_index(op) else "input0"
    costs = {fact.replace("DATA", data): cost for fact, cost in GENERAL.items()}
    for name in [name for name in names if name != "input"] if names else UNNAMED_INPUTS:
        costs |= {f"{name}.{quality}": cost for quality, cost in OF_INPUT.items()}
    options = list(TABLES[table]) if table else []
    costs |= {name: 1.0 for name in options if name not in RESTATED}
    if "axis" in (*options, *(names or ())):
        costs |= AXES
    if op in SIZELESS:
        costs = {name: cost for name, cost in costs.items() if cost <= GENERAL["DATA.shape[0]"]}
    return costs | SPECIAL.get(op, {})
