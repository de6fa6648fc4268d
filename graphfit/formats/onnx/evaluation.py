"""Compute the outputs of a constant node."""

from __future__ import annotations

import warnings

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from graphfit.errors import first_line
from graphfit.formats.onnx.child import transformed
from graphfit.formats.onnx.errors import Misfit
from graphfit.formats.onnx.kernels import KERNELS
from graphfit.formats.onnx.state import OnnxState
from graphfit.graph import Array, Node, Unknown

SMALL_ELEMENTS = 1024
LARGEST_BYTES = 2**28
# The reference rounds or orders these differently from ONNX Runtime.
RUNTIME_ONLY = frozenset({"Resize", "Upsample", "GridSample", "RoiAlign", "NonMaxSuppression", "LRN"})
# It runs operators with these in their names element by element, in Python.
SLOW_IN_REFERENCE = ("Conv", "Pool", "Scatter", "GatherND", "Col2Im", "DFT", "STFT", "LSTM", "GRU", "RNN")


def evaluate(node: Node, dialect: OnnxState) -> list[Array]:
    if sum(output.nbytes for output in node.outputs if output) > LARGEST_BYTES:
        raise Unknown(f"{node.name} would expand to more than {LARGEST_BYTES >> 20} MB")
    if (result := with_numpy(node)) is not None:
        return [result]
    is_small = all(tensor.size <= SMALL_ELEMENTS for tensor in (*node.inputs, *node.outputs) if tensor)
    if dialect.is_hurried:
        raise Unknown(f"{node.name} takes too long to compute")
    if is_small or not any(part in node.op for part in SLOW_IN_REFERENCE):
        results = with_reference(node, dialect)
        if results is not None:
            return results
    if node not in dialect.unfoldable:
        if (results := _with_onnxsim(node, dialect)) is not None:
            return results
        dialect.unfoldable.add(node)
    raise Unknown(f"onnxsim could not fold {node.name}")


def with_numpy(node: Node) -> Array | None:
    kernel = KERNELS.get(node.op)
    if kernel is None or len(node.outputs) != 1 or "broadcast" in node.attrs:
        return None
    values = [tensor.array() for tensor in node.inputs if tensor]
    if any(value.dtype.kind not in "fiub" or value.dtype.name.startswith("float8") for value in values):
        return None
    try:
        with np.errstate(all="ignore"):
            return np.asarray(kernel(node, values))
    except NotImplementedError:
        return None
    except (ValueError, IndexError, TypeError, KeyError, OverflowError, MemoryError) as error:
        raise Misfit(f"{node.op} node '{node.name}': {first_line(error)}") from error


def with_reference(node: Node, dialect: OnnxState) -> list[Array] | None:
    if node.op in RUNTIME_ONLY:
        return None
    from onnx.reference import ReferenceEvaluator

    model = _as_model(node, dialect)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = iter(ReferenceEvaluator(model).run(None, {}))
            values = [np.asarray(next(results), t.dtype) if t else np.empty(0) for t in node.outputs]
        fits = all(
            not t.is_static or t.shape == v.shape for t, v in zip(node.outputs, values, strict=True) if t
        )
        return values if fits else None
    except Exception:  # Its kernels fail in every way on cases that they do not cover.
        return None


def _with_onnxsim(node: Node, dialect: OnnxState) -> list[Array] | None:
    model = _as_model(node, dialect)
    # Its optimiser stays off: that adds operators without asking the profile.
    result = transformed(model, "onnxsim", "onnxsim.simplify(model, perform_optimization=False)[0]")
    graph = (result or ModelProto()).graph
    folded = {tensor.name: tensor for tensor in graph.initializer}
    folded |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    names = model.graph.node[0].output
    if any(name not in folded for name in names if name):
        return None
    return [numpy_helper.to_array(folded[name]) if name else np.empty(0) for name in names]


def _as_model(node: Node, dialect: OnnxState) -> ModelProto:
    proto = dialect.standalone(node)
    inputs = zip(proto.input, node.inputs, strict=True)
    outputs = zip(proto.output, node.outputs, strict=True)
    graph = helper.make_graph(
        [proto],
        "constant",
        [],
        [helper.make_value_info(name, dialect.type_of(tensor)) for name, tensor in outputs if name],
        [numpy_helper.from_array(tensor.array(), name) for name, tensor in inputs if name],
    )
    ir_version = max(dialect.ir_version, 4)
    return helper.make_model(graph, opset_imports=dialect.opset_imports, ir_version=ir_version)
