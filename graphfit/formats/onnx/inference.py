"""Work out one node's output types, shapes, constness and small values from those of its inputs.

Carrying small values along is what lets shapes pass through Shape, Gather and Concat to a Reshape.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from onnx import ValueInfoProto, checker, numpy_helper, shape_inference

from graphfit.errors import first_line
from graphfit.formats.onnx import control_flow
from graphfit.formats.onnx.errors import Invalid, Misfit
from graphfit.formats.onnx.evaluation import SMALL_ELEMENTS, with_numpy, with_reference
from graphfit.formats.onnx.extra_shapes import check_sizes, complete_comparison, infer_without_schema
from graphfit.formats.onnx.kernels import BOUNDED, KERNELS
from graphfit.formats.onnx.schemas import Operator
from graphfit.formats.onnx.state import Facts, OnnxState
from graphfit.formats.onnx.types import is_container, read_type, type_proto
from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.graph.tensor import completed

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# Runtimes keep DequantizeLinear on a weight, to run the operator after it in integers.
NEVER_CONSTANT = RANDOM | {"DequantizeLinear", "Dropout"}
# Float inputs of these decide an output's shape. Elsewhere only integers can.
SHAPED_BY_FLOATS = frozenset({"Resize", "Upsample", "Range", "OneHot"})
# Their shapes follow from their values, which small inputs keep small.
SHAPED_BY_DATA = frozenset({"NonZero", "Compress", "Unique"})


def infer(node: Node, dialect: OnnxState) -> None:
    before = [(output.dtype, output.shape) for output in node.outputs]
    for output in node.outputs:
        output.dtype, output.shape, output.is_constant, output.value = None, None, False, None
    try:
        _infer(node, dialect)
    except Misfit as misfit:
        if node.graph.parent is None and dialect.misfits is not None:
            dialect.misfits[node.name] = str(misfit)
        # A branch that is never taken for these shapes need not fit them.
        elif node.source is None or node.graph.parent is None:
            raise
        for output in node.outputs:
            output.shape = None
    for output, (dtype, shape) in zip(node.outputs, before, strict=True):
        if output.dtype is None or not output.is_static:
            output.dtype, output.shape = output.dtype or dtype, completed(output.shape, shape)
            _complete_from_declaration(output, dialect)
        output.is_constant &= output.dtype is not None and output.is_static


def _complete_from_declaration(tensor: Tensor, dialect: OnnxState) -> None:
    if not isinstance(tensor.source, ValueInfoProto):
        return
    if is_container(tensor.source.type):
        dialect.container_types.setdefault(tensor, tensor.source.type)
        return
    dtype, shape = read_type(tensor.source.type)
    tensor.dtype = tensor.dtype or dtype
    # Exporters leave the sizes of their sample input in subgraphs, and runtimes do not hold them to those.
    if tensor.graph.parent is None:
        tensor.shape = completed(tensor.shape, shape)


def _infer(node: Node, dialect: OnnxState) -> None:
    known = dialect.operator(node.op)
    if known is not None:
        _check_arity(node, known)
    if node.subgraphs or dialect.is_function_call(node):
        control_flow.infer(node, dialect)
    elif known is None or known.schema.deprecated:
        infer_without_schema(node)
    elif not _infer_by_value(node):
        _infer_by_schema(node, known, dialect)
        complete_comparison(node)
        check_sizes(node)
        _infer_constness(node, dialect)


def _check_arity(node: Node, known: Operator) -> None:
    present = node.inputs[: known.input_range.start]
    if len(node.inputs) not in known.input_range or len(node.outputs) not in known.output_range:
        raise Invalid(f"{node.op} node '{node.name}' has the wrong number of inputs or outputs")
    if not node.subgraphs and present and not (present[0] and present[-1]):
        raise Invalid(f"{node.op} node '{node.name}' lacks an input")
    if node.op in ("If", "Loop", "Scan") and not node.subgraphs:
        raise Invalid(f"{node.op} node '{node.name}' has no subgraph")


def _infer_by_value(node: Node) -> bool:
    """Most nodes of an export are shape arithmetic, for which computing is quicker than inferring."""
    value: Array | None = None
    if node.op in ("Shape", "Size"):
        shape = node.inputs[0].shape
        sizes = None if shape is None else shape[node.attrs.get("start") : node.attrs.get("end")]
        if sizes is not None and None not in sizes:
            value = np.array(sizes, np.int64)
            value = value if node.op == "Shape" else np.asarray(value.prod())
    elif node.op in BOUNDED and _has_small_inputs(node):
        value = _try_numpy(node)
    if value is not None:
        _set_value(node.output, value)
    return value is not None


def _try_numpy(node: Node) -> Array | None:
    try:
        return with_numpy(node)
    except Misfit:
        raise
    except Unknown:
        return None


def _has_small_inputs(node: Node) -> bool:
    return all(small_value(tensor) is not None for tensor in node.inputs if tensor.name)


def small_value(tensor: Tensor) -> Array | None:
    if not tensor.is_constant or not tensor.is_static or tensor.size > SMALL_ELEMENTS:
        return None
    if tensor.value is None and tensor.load is not None:
        tensor.value = tensor.load()
    return tensor.value


def _set_value(tensor: Tensor, value: Array) -> None:
    tensor.dtype, tensor.shape, tensor.is_constant, tensor.value = value.dtype, value.shape, True, value


def _infer_constness(node: Node, dialect: OnnxState) -> None:
    if node.op in NEVER_CONSTANT or not all(tensor.is_constant for tensor in node.inputs if tensor.name):
        return
    outputs = [output for output in node.outputs if output]
    if any(output.dtype is None for output in outputs):
        return
    is_small = all(output.is_static and output.size <= SMALL_ELEMENTS for output in outputs)
    for output in outputs:
        output.is_constant = True
    if not (is_small or node.op in SHAPED_BY_DATA) or not _has_small_inputs(node):
        return
    value = _try_numpy(node) if node.op in KERNELS else None
    values = [value] if value is not None else with_reference(node, dialect)
    for output, result in zip(node.outputs, values or (), strict=False):
        _set_value(output, result)


def _infer_by_schema(node: Node, known: Operator, dialect: OnnxState) -> None:
    if any(t.name and t.dtype is None and t not in dialect.container_types for t in node.inputs):
        return
    values = [_shaping_value(node, tensor) for tensor in node.inputs]
    # Layers repeat, and asking ONNX costs more than looking the answer up.
    key: Hashable = (
        node.op,
        repr(node.attrs),
        *(bool(output.name) for output in node.outputs),
        *(
            (t.dtype, t.shape, v is not None and v.tobytes())
            for t, v in zip(node.inputs, values, strict=True)
        ),
        *(id(dialect.container_types.get(t)) for t in node.inputs if t.dtype is None),
    )
    if key not in dialect.inferred:
        dialect.inferred[key] = _ask_onnx(node, known, values, dialect)
    for output, (dtype, shape, container) in zip(node.outputs, dialect.inferred[key], strict=True):
        output.dtype, output.shape = dtype, shape
        if container is not None:
            dialect.container_types[output] = container


def _shaping_value(node: Node, tensor: Tensor) -> Array | None:
    if not tensor.is_constant or tensor.dtype is None:
        return None
    return small_value(tensor) if tensor.dtype.kind in "iu" or node.op in SHAPED_BY_FLOATS else None


def _ask_onnx(node: Node, known: Operator, values: list[Array | None], dialect: OnnxState) -> list[Facts]:
    proto = dialect.standalone(node)
    names = proto.input
    types = {name: dialect.type_of(tensor) for name, tensor in zip(names, node.inputs, strict=True) if name}
    if node.op == "STFT" and len(signal := node.inputs[0].shape or ()) == 2 and node.inputs[0].dtype:
        # PyTorch leaves out the axis of real and imaginary parts, and ONNX Runtime allows that.
        types[names[0]] = type_proto(node.inputs[0].dtype, (*signal, 1))
    data = {n: numpy_helper.from_array(v) for n, v in zip(names, values, strict=True) if v is not None}
    try:
        found = shape_inference.infer_node_outputs(
            known.schema, proto, types, data, opset_imports=dialect.opset_imports
        )
    except checker.ValidationError as error:
        raise Invalid(f"{node.op} node '{node.name}': {first_line(error)}") from error
    except (shape_inference.InferenceError, ValueError, RuntimeError, IndexError, MemoryError) as error:
        cause = first_line(error).removeprefix("[ShapeInferenceError] ")
        raise Misfit(f"{node.op} node '{node.name}': {cause}") from error
    return [
        (*read_type(found[name]), found[name] if is_container(found[name]) else None)
        if name in found
        else (None, None, None)
        for name in proto.output
    ]
