"""What TFLite's operators mean to the simulator and the rewrite engine."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.formats.tflite import operators
from graphfit.formats.tflite.evaluate import ACTIVATION_RANGES, can_evaluate, evaluate
from graphfit.formats.tflite.operators import CUSTOM, INPUT_ALIASES, INPUT_NAMES, MOVERS, data_index
from graphfit.formats.tflite.schema import BUILTIN_CODES, blank
from graphfit.formats.tflite.shapes import output_shapes
from graphfit.formats.tflite.source import is_sparse, is_variable
from graphfit.formats.tflite.versions import version_of
from graphfit.formats.tflite.views import TfliteViews
from graphfit.formats.tflite.weights import dtype_of
from graphfit.graph import Array, Dialect, Graph, Model, Node, Tensor, Unknown

# Reads count too: two reads of one variable are not the same value, and neither may pass a write.
STATEFUL = frozenset(
    (
        *(
            "ASSIGN_VARIABLE",
            "READ_VARIABLE",
            "CALL_ONCE",
            "HASHTABLE_IMPORT",
            "HASHTABLE_FIND",
            "HASHTABLE_SIZE",
        ),
        *("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "STABLEHLO_CUSTOM_CALL"),
    )
)
# Any other custom operator might keep state.
PURE_CUSTOM = frozenset(
    (
        *(
            "TFLite_Detection_PostProcess",
            "Convolution2DTransposeBias",
            "MaxPoolingWithArgmax2D",
            "MaxUnpooling2D",
        ),
        *(
            "FlexErf",
            "FlexAddV2",
            "FlexMul",
            "FlexSub",
            "FlexRealDiv",
            "FlexBiasAdd",
            "FlexSoftplus",
            "FlexSoftsign",
        ),
        *("FlexSelu", "FlexTranspose", "FlexRelu", "FlexRelu6", "FlexSigmoid", "FlexTanh", "FlexReciprocal"),
    )
)
SAME_SCALE = MOVERS | {*operators.POOLS, "RESIZE_BILINEAR", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"}
RESULT_TYPES = {
    **dict.fromkeys(operators.COMPARISONS, "bool"),
    **dict.fromkeys(("DEQUANTIZE", "REAL", "IMAG", "COMPLEX_ABS"), "float32"),
    "RANK": "int32",
    "BUCKETIZE": "int32",
    "WHERE": "int64",
    "RFFT2D": "complex64",
}
TYPE_OPTIONS = {
    "SHAPE": "out_type",
    "ARG_MAX": "output_type",
    "ARG_MIN": "output_type",
    "CAST": "out_data_type",
}
TYPED_BY_INPUT = {"SELECT": 1, "SELECT_V2": 1, "FILL": 1, "ONE_HOT": 2, "SCATTER_ND": 1}
# Where the schema's default of zero is no use to a new node.
USUAL_OPTIONS = {
    "stride_w": 1,
    "stride_h": 1,
    "stride_d": 1,
    "beta": 1.0,
    "out_type": "INT32",
    "output_type": "INT32",
}


class TfliteDialect(Dialect):
    format = "tflite"
    views = TfliteViews()

    def infer(self, node: Node) -> None:
        shapes = output_shapes(node)
        for index, output in enumerate(node.outputs):
            if shapes is not None:
                old, new = output.shape, shapes[index]
                if old is not None and len(old) == len(new) and None in new:
                    new = tuple(known if size is None else size for size, known in zip(new, old, strict=True))
                output.shape = new
            if output.dtype is None and output.source is None and node.inputs:
                _set_type(node, index)
        self.classify(node)

    def classify(self, node: Node) -> None:
        """The part of `infer` that is left where the file gives the shapes."""
        constant = can_evaluate(node)
        for output in node.outputs:
            output.is_constant = constant and output.is_static
        node.kind = operators.kind_of(node)

    def evaluate(self, node: Node) -> Sequence[Array]:
        return evaluate(node)

    def input_index(self, node: Node, name: str) -> int | None:
        names, name = INPUT_NAMES.get(node.op, ("input",)), INPUT_ALIASES.get(name, name)
        return names.index(name) if name in names else None

    def make_node(
        self,
        op: str,
        graph: Graph,
        inputs: list[Tensor],
        outputs: list[Tensor],
        settings: Mapping[str, Any],
        constant: Callable[[Array], Tensor],
    ) -> Node:
        if op == "Identity":
            op, settings = _identity(inputs[0])
        elif op == "Clip":
            (op, inputs), settings = _clip(inputs, settings, constant), {}
        op = operators.NATIVE.get(op, op)
        if op.startswith(CUSTOM):
            return Node(op, graph, inputs, outputs, dict(settings))
        if op not in BUILTIN_CODES:
            raise Unknown(f"TFLite has no {op}")
        if op in ("MAXIMUM", "MINIMUM") and len(inputs) != 2:
            raise Unknown(f"{op} takes two inputs")
        table, names = operators.options_table(op), INPUT_NAMES.get(op, ())
        attrs = operators.to_attrs(blank(table)) if table else {}
        attrs |= {name: value for name, value in USUAL_OPTIONS.items() if name in attrs}
        inputs = list(inputs)
        for given, value in settings.items():
            if (name := INPUT_ALIASES.get(given, given)) in names:
                inputs += [Tensor("", graph) for _ in range(names.index(name) + 1 - len(inputs))]
                inputs[names.index(name)] = value if isinstance(value, Tensor) else constant(_indices(value))
            elif table and name in blank(table):
                attrs[name] = list(value) if isinstance(value, tuple) else value
            else:
                raise Unknown(f"{op} has no setting {name}")
        node = Node(op, graph, inputs, outputs, attrs)
        _derive_options(node, attrs, settings)
        if table:
            operators.to_options(table, attrs)
        node.version = version_of(node)
        return node

    def packed_bytes(self, tensor: Tensor) -> int | None:
        return len(tensor.source.data or b"") if is_sparse(tensor) else None

    def macs(self, node: Node) -> int:
        op = node.op.removeprefix(CUSTOM)
        if len(node.inputs) < 2 or not node.outputs:
            return 0
        weights = node.inputs[1]
        if op in ("CONV_2D", "FULLY_CONNECTED"):
            return node.output.size * math.prod(weights.dims[1:])
        if op in ("DEPTHWISE_CONV_2D", "CONV_3D"):
            return node.output.size * math.prod(weights.dims[:-1])
        if op in ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "Convolution2DTransposeBias"):
            return node.inputs[data_index(op)].size * math.prod(weights.dims[:-1])
        if op == "BATCH_MATMUL":
            return node.output.size * node.inputs[0].dim(-2 if node.attrs["adj_x"] else -1)
        if op in BUILTIN_CODES and op.endswith(("LSTM", "RNN", "SVDF")):
            matrices = (t.size for t in node.inputs[1:] if t.is_constant and len(t.shape or ()) == 2)
            return math.prod(node.inputs[0].dims[:-1]) * sum(matrices)
        return 0

    def write(self, model: Model, path: Path) -> list[Path]:
        from graphfit.formats.tflite.writer import write_model

        write_model(model, path)
        return [path]

    def has_side_effects(self, node: Node) -> bool:
        if node.op.startswith(CUSTOM):
            return node.op.removeprefix(CUSTOM) not in PURE_CUSTOM
        if node.op in STATEFUL or any(map(is_variable, node.inputs)):
            return True
        return any(
            self.has_side_effects(inner) for graph in node.subgraphs.values() for inner in graph.members
        )

    def definition(self, node: Node, as_in_runtime: bool = False) -> Graph | None:
        return node.subgraphs.get("decomposition") if node.op == "STABLEHLO_COMPOSITE" else None


def _indices(value: Any) -> Array:
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) and array.dtype != np.int64:
        return array
    if array.size and (array.dtype.kind != "i" or np.abs(array).max() >= 2**31):
        raise Unknown(f"{value} does not fit int32")
    return array.astype(np.int32)


def _identity(data: Tensor) -> tuple[str, dict[str, Any]]:
    if data.shape is not None and data.shape.count(None) <= 1:
        return "RESHAPE", {"shape": [-1 if size is None else size for size in data.shape]}
    return "TRANSPOSE", {"perm": list(range(data.rank))}


def _clip(
    inputs: list[Tensor], settings: Mapping[str, Any], constant: Callable[[Array], Tensor]
) -> tuple[str, list[Tensor]]:
    data, low, high = inputs[0], settings.get("min", -math.inf), settings.get("max", math.inf)
    if len(inputs) == 1 and data.is_float:
        for op, bounds in ACTIVATION_RANGES.items():
            if bounds == (low, high) and op != "NONE":
                return op, inputs
        if high == math.inf:
            return "MAXIMUM", [data, constant(np.array(low, data.dtype))]
        if low == -math.inf:
            return "MINIMUM", [data, constant(np.array(high, data.dtype))]
    raise Unknown("no one TFLite operator clips to these bounds")


def _derive_options(node: Node, attrs: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Fill in the options that only repeat what the tensors say."""
    if node.op == "PACK":
        attrs["values_count"] = len(node.inputs)
    elif node.op in ("SPLIT", "SPLIT_V", "UNPACK"):
        attrs["num" if node.op == "UNPACK" else "num_splits"] = len(node.outputs)
    elif node.op == "DEPTHWISE_CONV_2D":
        attrs["depth_multiplier"] = node.inputs[1].dim(3) // max(node.inputs[0].dim(3), 1)
    elif node.op == "RESHAPE" and len(node.inputs) == 1:
        attrs["shape"] = attrs.get("new_shape", [])
    elif node.op == "RESHAPE":
        attrs.pop("new_shape", None)
        if node.inputs[1].is_stored:
            attrs["new_shape"] = node.inputs[1].array().reshape(-1).tolist()
    elif node.op in TYPE_OPTIONS:
        if node.output.dtype is not None and TYPE_OPTIONS[node.op] not in given:
            attrs[TYPE_OPTIONS[node.op]] = node.output.type_name.upper()
        if node.op == "CAST":
            attrs["in_data_type"] = node.inputs[0].type_name.upper()


def _set_type(node: Node, index: int) -> None:
    op, output = node.op, node.outputs[index]
    if op in TYPE_OPTIONS:
        output.dtype = dtype_of(node.attrs[TYPE_OPTIONS[op]].lower())
    elif op in RESULT_TYPES or (op == "TOPK_V2" and index == 1):
        output.dtype = dtype_of(RESULT_TYPES.get(op, "int32"))
    elif op not in ("VAR_HANDLE", "READ_VARIABLE"):
        data = node.inputs[TYPED_BY_INPUT.get(op, data_index(op))]
        output.dtype = data.dtype
        if output.quantization is None and (op in SAME_SCALE or op in ("TOPK_V2", "SELECT", "SELECT_V2")):
            if data.quantization and len(data.quantization.scales) > 1:
                raise Unknown(f"{data.name} has a scale for each channel")
            output.quantization = data.quantization
