"""Turn a recipe's call into a piece of graph, with the variations that apply to every operator."""

import hashlib
import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper

from graphfit.probing.cases import Case
from graphfit.probing.choices import Choices, Impossible, require
from graphfit.probing.onnx.fragment import Fragment
from graphfit.probing.onnx.qdq import OTHER_WIDTH, Scheme, conversion
from graphfit.probing.onnx.sketch import Call, Operand, Sketch, schema_of, type_code

ELEMENTS_PER_LOAD = 20_000
FLOATS = ("float32", "float16")
CASTABLE = ("int32", "int64", "uint8", "int8", "bool")
PLACES = ("alone", "between", "first", "last")


def assemble(s: Sketch, call: Call, choices: Choices, between: bool) -> Case:
    operands = [operand for operand in (*call.inputs, call.captured) if operand is not None]
    fed = [operand for operand in operands if operand.value is None]
    # The runtime would fold a node of constants, unless it dequantises weights.
    require(fed or not operands or s.op.endswith("DequantizeLinear"))
    results = _results(s, call)
    scheme = Scheme(s, operands) if s.stored_as else None
    dynamic = s.pick("dynamic", None, "batch", "last") if any(each.shape for each in fed) else None
    # Real models keep quantised and 64-bit tensors inside, and toolchains treat them otherwise at an edge.
    is_inner = between or bool(scheme) or any(each.dtype == "int64" for each in fed)
    place = s.pick("place", PLACES[is_inner], *PLACES, follows=not scheme)
    follows_data = any(operand.typical is not None for operand in operands)
    # Left undeclared, the dynamic output would seem to be why a fed setting is refused.
    declared = not dynamic and (not follows_data or s.flag("output declared", True))
    tensors = [each for each in (*fed, *results) if each]
    _avoid_edge_faults(tensors, place)

    digest = hashlib.sha256(repr((s.op, sorted(choices.settings.items()))).encode()).hexdigest()
    fragment = Fragment(f"c{digest[:11]}", s.opset)
    around = _Surroundings(fragment, s.op, scheme, dynamic)
    before, after = (place in ("between", side) for side in ("last", "first"))
    inputs = [
        around.input(f"x{index}", each, before) if each else "" for index, each in enumerate(call.inputs)
    ]
    node = _node(s.op, call, inputs, [fragment.named(f"y{index}") for index in range(call.outputs)])
    node.name = fragment.name
    if call.captured:
        _capture(node, around.input("captured", call.captured, before))
    fragment.graph.node.append(node)
    for index, result in enumerate(results):
        if index not in call.unused:
            around.output(node.output[index], result, declared, after)
    elements = sum(math.prod(each.shape) for each in (*operands, *results) if each and None not in each.shape)
    data = fragment.graph.SerializeToString(deterministic=True)
    is_empty = any(0 in each.shape for each in tensors)
    return Case(s.op, fragment.name, data, s.opset, 1 + elements // ELEMENTS_PER_LOAD, risky=is_empty)


def _avoid_edge_faults(tensors: list[Operand], place: str) -> None:
    """Toolchains convert 64-bit tensors at a partition's edge. A fault there would be blamed on the node."""
    for tensor in tensors:
        require(tensor.dtype != "float64" or place == "alone")
        require(tensor.dtype not in ("int64", "uint64") or len(tensor.shape) != 5)


def _node(op: str, call: Call, inputs: list[str], outputs: list[str]) -> NodeProto:
    domain, _, op_type = op.rpartition(".")
    outputs = ["" if index in call.unused else name for index, name in enumerate(outputs)]
    while not outputs[-1]:
        outputs.pop()
    return helper.make_node(op_type, inputs, outputs, domain=domain or None, **call.attributes)


def _capture(node: NodeProto, name: str) -> None:
    """Let the branches read `name`, and keep their own names apart from those of other cases."""
    for attribute in node.attribute:
        for inner in attribute.g.node:
            inner.input[:] = [name if each == "captured" else each for each in inner.input]
            inner.output[:] = [node.name + each for each in inner.output]
        for output in attribute.g.output:
            output.name = node.name + output.name


def _type(operand: Operand, shape: Any) -> TypeProto:
    tensor = helper.make_tensor_type_proto(type_code(operand.dtype), shape)
    wrap = {"sequence": helper.make_sequence_type_proto, "optional": helper.make_optional_type_proto}
    return wrap[operand.role](tensor) if operand.role in wrap else tensor


def _results(s: Sketch, call: Call) -> list[Operand | None]:
    """The type and shape of each output, were every setting constant. A size may be None."""
    schema = schema_of(s.op, s.opset)
    if call.results or schema is None:
        return list(call.results)
    present = {f"x{index}": operand for index, operand in enumerate(call.inputs) if operand}
    names = [f"x{index}" if operand else "" for index, operand in enumerate(call.inputs)]
    node = _node(s.op, call, names, [f"y{index}" for index in range(call.outputs)])
    values = {
        name: numpy_helper.from_array(value)
        for name, operand in present.items()
        if operand.role == "setting"
        and (value := operand.typical if operand.value is None else operand.value) is not None
    }
    types = {name: _type(operand, operand.shape) for name, operand in present.items()}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, values)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Impossible from error
    return [_described(found[name]) if name in found else None for name in node.output]


def _described(proto: TypeProto) -> Operand | None:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        inner = _described(getattr(proto, kind).elem_type)
        return inner and replace(inner, role=kind.removesuffix("_type"))
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return None
    sizes: list[Any] = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    require(all(size is None or size >= 0 for size in sizes))
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)).name
    if not tensor.HasField("shape"):
        sizes = [None]
    return Operand(tuple(sizes), dtype)


class _Surroundings:
    """The graph's inputs and outputs, and the nodes between them and the probed node."""

    def __init__(self, fragment: Fragment, op: str, scheme: Scheme | None, dynamic: str | None) -> None:
        self.fragment = fragment
        self.scheme = scheme
        self.dynamic = dynamic
        self.on_quantized = fragment.opset >= 10 and bool(re.search("(?i)quantize|QLinear|QGemm|Integer", op))

    def _neighbour(self, operand: Operand) -> str | None:
        """The kind of node that may stand beside such a tensor and will not itself be at fault."""
        if operand.role in ("sequence", "optional") or 0 in operand.shape:
            return None
        if operand.dtype in FLOATS:
            return "Tanh"
        if self.on_quantized and operand.dtype in OTHER_WIDTH:
            return "conversion"
        return "Cast" if operand.dtype in CASTABLE and len(operand.shape) < 5 else None

    def input(self, name: str, operand: Operand, inside: bool) -> str:
        """The name of the tensor that the probed node reads."""
        fragment, name = self.fragment, self.fragment.named(name)
        scheme = self.scheme if self.scheme and self.scheme.covers(operand) else None
        if operand.value is not None:
            return (
                scheme.constant(fragment, name, operand)
                if scheme
                else fragment.constant(operand.value, name=name)
            )
        shape: list[int | str] = list(operand.shape)
        if self.dynamic and shape and operand.role != "setting":
            axis = 0 if self.dynamic == "batch" else -1
            shape[axis] = fragment.named(f"n{shape[axis]}")
        outer, source = operand.dtype, name
        neighbour = self._neighbour(operand) if inside else None
        if scheme:
            outer, source = scheme.feed(fragment, name, inside)
        elif neighbour == "Tanh":
            source = fragment.add("Tanh", [name], f"{name}_in")
        elif neighbour == "Cast":
            outer, source = "float32", fragment.add("Cast", [name], f"{name}_in", to=type_code(operand.dtype))
        elif neighbour:
            outer, source = "float32", conversion(fragment, "Quantize", name, operand.dtype)
        fragment.graph.input.append(helper.make_value_info(name, _type(replace(operand, dtype=outer), shape)))
        return source

    def output(self, name: str, result: Operand | None, declared: bool, inside: bool) -> None:
        fragment, graph = self.fragment, self.fragment.graph
        if result is None:
            graph.output.add(name=name)
            return
        shape = result.shape if declared and None not in result.shape else None
        outer, last = result.dtype, name
        neighbour = self._neighbour(result) if inside else None
        if self.scheme and self.scheme.covers(result):
            outer, last = self.scheme.drain(fragment, name, inside)
        elif neighbour == "Tanh":
            last = fragment.add("Tanh", [name], f"{name}_out")
        elif neighbour == "Cast":
            outer, last = "float32", fragment.add("Cast", [name], f"{name}_out", to=type_code("float32"))
        elif neighbour:
            outer, last = "float32", conversion(fragment, "Dequantize", name, result.dtype)
        if last != name:
            graph.value_info.append(helper.make_value_info(name, _type(result, shape)))
        graph.output.append(helper.make_value_info(last, _type(replace(result, dtype=outer), shape)))
