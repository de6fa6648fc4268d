"""Instantiate a function, local or from ONNX's own definitions, for one call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, ValueInfoProto

from graphfit.formats.onnx.control_flow import copy_facts
from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.reader import read_body
from graphfit.formats.onnx.schemas import Operator
from graphfit.formats.onnx.state import OnnxState
from graphfit.graph import Graph, Node


def instantiate(
    function: FunctionProto, call: Node, dialect: OnnxState, defaults: Iterable[AttributeProto] = ()
) -> Graph:
    if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
        raise Invalid(f"node '{call.name}' does not match function {function.name}")
    given = (*defaults, *function.attribute_proto, *dialect.standalone(call).attribute)
    absent = {name for index, name in enumerate(function.input) if call.input(index) is None}
    proto = GraphProto(name=function.name, node=function.node)
    proto.input.extend(ValueInfoProto(name=name) for name in function.input)
    # The body need not make an output that the call leaves out, so another holds its place.
    wanted = [name if output else "" for name, output in zip(function.output, call.outputs, strict=False)]
    proto.output.extend(ValueInfoProto(name=name or max(wanted)) for name in wanted)
    _bind(proto.node, {attribute.name: attribute for attribute in given}, absent)
    body = read_body(proto, dialect)
    for formal, actual in zip(body.inputs, call.inputs, strict=False):
        copy_facts(actual, formal, dialect)
        if actual.is_constant:
            formal.is_constant, formal.load = True, actual.array
    for node in body.nodes:
        node.name = f"{call.name}/{node.name}"
        dialect.infer(node)
    return body


def standard_definition(call: Node, known: Operator, dialect: OnnxState) -> Graph | None:
    schema = known.schema
    fixed = [version for version in schema.function_opset_versions if version <= dialect.opset]
    varying = [v for v in schema.context_dependent_function_opset_versions if v <= dialect.opset]
    try:
        if varying:
            types = [dialect.type_of(tensor) if tensor else TypeProto() for tensor in call.inputs]
            data = schema.get_context_dependent_function_with_opset_version(
                max(varying),
                dialect.standalone(call).SerializeToString(),
                [t.SerializeToString() for t in types],
            )
        else:
            data = schema.get_function_with_opset_version(max(fixed)) if fixed else b""
        if not data:
            return None
        defaults = []
        for name, attribute in schema.attributes.items():
            if attribute.default_value.type:
                defaults.append(AttributeProto(name=name))
                defaults[-1].MergeFrom(attribute.default_value)
        return instantiate(FunctionProto.FromString(data), call, dialect, defaults)
    except (Invalid, ValueError, RuntimeError):
        return None  # ONNX defines the operator for some types and settings only.


def _bind(nodes: Iterable[NodeProto], attributes: Mapping[str, AttributeProto], absent: set[str]) -> None:
    for node in nodes:
        if absent:
            node.input[:] = ["" if name in absent else name for name in node.input]
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
            elif attribute.type == AttributeProto.GRAPH:
                _bind(attribute.g.node, attributes, absent)
