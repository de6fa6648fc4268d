"""The names of operators, of their inputs and of their options, and their twins in ONNX."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from graphfit.formats.tflite.schema import ENUMS, TABLES, Record
from graphfit.graph import Node, Unknown

CUSTOM = "custom."  # Before the name of a custom or Flex operator, like an ONNX domain.
ACTIVATION = "fused_activation_function"
REDUCERS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
BINARY = frozenset(
    (
        *(
            "ADD",
            "SUB",
            "MUL",
            "DIV",
            "POW",
            "MAXIMUM",
            "MINIMUM",
            "SQUARED_DIFFERENCE",
            "FLOOR_DIV",
            "FLOOR_MOD",
        ),
        *("PRELU", "ATAN2", "LOGICAL_AND", "LOGICAL_OR", "BITWISE_XOR", "RIGHT_SHIFT", *COMPARISONS),
    )
)
# These copy stored values from their data input, so its quantisation is their output's too.
MOVERS = frozenset(
    """
    RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE SPLIT SPLIT_V PACK UNPACK CONCATENATION
    PAD PADV2 MIRROR_PAD GATHER GATHER_ND TILE BROADCAST_TO REVERSE_V2 SPACE_TO_DEPTH DEPTH_TO_SPACE
    SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND RESIZE_NEAREST_NEIGHBOR DENSIFY
    """.split()  # noqa: SIM905
)

_INPUTS = {
    ("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FULLY_CONNECTED"): "input filter bias",
    ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"): "output_shape filter input bias",
    ("RESHAPE", "BROADCAST_TO"): "input shape",
    ("TRANSPOSE",): "input perm",
    (*REDUCERS, "ARG_MAX", "ARG_MIN", "EXPAND_DIMS", "CUMSUM", "REVERSE_V2"): "input axis",
    ("PAD", "MIRROR_PAD"): "input paddings",
    ("PADV2",): "input paddings constant_values",
    RESIZES: "input size",
    ("SLICE",): "input begin size",
    ("STRIDED_SLICE",): "input begin end strides",
    ("SPLIT",): "axis input",
    ("SPLIT_V",): "input size_splits axis",
    ("GATHER", "GATHER_ND"): "input indices",
    ("EMBEDDING_LOOKUP",): "indices input",
    ("TILE",): "input multiples",
    ("PRELU",): "input alpha",
    ("FILL",): "dims value",
    ("RANGE",): "start limit delta",
    ("TOPK_V2",): "input k",
    ("ONE_HOT",): "indices depth on_value off_value",
    ("SELECT", "SELECT_V2"): "condition x y",
    ("SPACE_TO_BATCH_ND",): "input block_shape paddings",
    ("BATCH_TO_SPACE_ND",): "input block_shape crops",
    ("SCATTER_ND",): "indices updates shape",
    ("BATCH_MATMUL",): "input filter",
    ("RFFT2D",): "input fft_length",
    ("ASSIGN_VARIABLE",): "resource input",
}
INPUT_NAMES = {op: tuple(names.split()) for ops, names in _INPUTS.items() for op in ops}
INPUT_ALIASES = {"weights": "filter", "data": "input", "repeats": "multiples", "slope": "alpha"}

KINDS = {
    **{
        op: op.title() for op in ("RESHAPE", "TRANSPOSE", "TILE", "GATHER", "ADD", "SUB", "MUL", "DIV", "POW")
    },
    **{op: op.title() for op in ("RELU", "TANH", "ABS", "NEG", "EXP", "LOG", "SQRT", "SIN", "COS", "SIGN")},
    **{op: op.title() for op in ("FLOOR", "CEIL", "ROUND", "EQUAL", "LESS", "GREATER")},
    "CONCATENATION": "Concat",
    "LOGISTIC": "Sigmoid",
    "HARD_SWISH": "HardSwish",
    "PRELU": "PRelu",
    "LEAKY_RELU": "LeakyRelu",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "SELECT_V2": "Where",
    "LESS_EQUAL": "LessOrEqual",
    "GREATER_EQUAL": "GreaterOrEqual",
    "BATCH_MATMUL": "MatMul",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "LOGICAL_NOT": "Not",
}
NATIVE = {kind: op for op, kind in KINDS.items()}

_OPTIONS = {
    **dict.fromkeys(REDUCERS, "Reducer"),
    **dict.fromkeys(POOLS, "Pool2D"),
    "MAXIMUM": "MaximumMinimum",
    "MINIMUM": "MaximumMinimum",
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    **dict.fromkeys(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"), "Random"),
}
_TYPE_FIELDS = (
    "quantized_bias_type",
    "in_data_type",
    "out_data_type",
    "output_type",
    "out_type",
    "idx_out_type",
)
_ENUM_FIELDS = {
    **dict.fromkeys((*_TYPE_FIELDS, "key_dtype", "value_dtype"), "TensorType"),
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "mode": "MirrorPadMode",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "combiner": "CombinerType",
    "type": "LSHProjectionType",
    "reduce_function": "ReduceWindowFunction",
}
SUBGRAPH_LISTS = ("branch_subgraph_indices", "called_computations")
OPTION_UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options2": "BuiltinOptions2"}


def data_index(op: str) -> int:
    """The position of the input that holds the data, as against weights and settings."""
    names = INPUT_NAMES.get(op, ())
    return names.index("input") if "input" in names else 0


def kind_of(node: Node) -> str:
    """ONNX's name, unless a fused activation, an option or quantised arithmetic makes the meaning differ."""
    kind, attrs = KINDS.get(node.op), node.attrs
    if kind is None or attrs.get("fused_activation_function", "NONE") != "NONE":
        return node.op
    if attrs.get("batch_dims") or attrs.get("adj_x") or attrs.get("adj_y"):
        return node.op
    if node.op in MOVERS:
        moved = node.inputs if node.op == "CONCATENATION" else node.inputs[:1]
        same = all(tensor.quantization == node.output.quantization for tensor in moved)
        return kind if same else node.op
    return node.op if any(tensor.quantization for tensor in (*node.inputs, *node.outputs)) else kind


@cache
def options_table(op: str) -> str | None:
    wanted = _OPTIONS.get(op, op).replace("_", "").lower() + "options"
    return next((table for table in TABLES if table.lower() == wanted), None)


def to_attrs(options: Record) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, tuple):
            attrs[name] = list(value)
        elif isinstance(value, memoryview):
            attrs[name] = np.frombuffer(value, np.uint8)
        elif name in _ENUM_FIELDS and value is not None:
            members = ENUMS[_ENUM_FIELDS[name]]
            attrs[name] = members[value] if 0 <= value < len(members) else str(value)
        elif value is not None:
            attrs[name] = value
    return attrs


def to_options(table: str, attrs: Mapping[str, Any]) -> Record:
    options = {name: attrs[name] for name in TABLES[table] if name in attrs}
    for name, value in options.items():
        if name in _ENUM_FIELDS and isinstance(value, str):
            if value not in ENUMS[_ENUM_FIELDS[name]]:
                raise Unknown(f"{name} cannot be {value}")
            options[name] = ENUMS[_ENUM_FIELDS[name]].index(value)
    return options


def called_subgraphs(op: str, attrs: Mapping[str, Any]) -> dict[str, int]:
    """The index of each subgraph that the options name: "then", "else", "cond", "body", "init" and so on."""
    called = {}
    for name, value in attrs.items():
        if name.endswith("subgraph_index") or (op == "CALL" and name == "subgraph"):
            called[name.removesuffix("_subgraph_index")] = value
        elif name in SUBGRAPH_LISTS:
            called |= {f"branch_{place}": index for place, index in enumerate(value)}
    return called


def calling(options: Record, indices: Mapping[str, int]) -> Record:
    """The options with other subgraph indices, keyed as `called_subgraphs` gives them."""
    changed = dict(options)
    for name in options:
        if name in SUBGRAPH_LISTS:
            changed[name] = list(indices.values())
        elif name.removesuffix("_subgraph_index") in indices:
            changed[name] = indices[name.removesuffix("_subgraph_index")]
    return changed
