"""Convert a model to another opset, keeping what ONNX's converter drops."""

from collections.abc import Callable

from onnx import ModelProto, TensorProto, defs, helper, numpy_helper

from graphfit.errors import InputError
from graphfit.formats.onnx.child import transformed
from graphfit.formats.onnx.dialect import OnnxDialect
from graphfit.formats.onnx.loading import Shapes, read_model
from graphfit.formats.onnx.schemas import STANDARD_DOMAINS
from graphfit.formats.onnx.storage import Storage
from graphfit.formats.onnx.writer import to_proto
from graphfit.graph import Array, Model, Node

Has = Callable[[Node], bool]


class _Inline(Storage):
    def refer_to(self, array: Array) -> TensorProto:
        return numpy_helper.from_array(array)


def in_opset(
    model: Model, opset: int, shapes: Shapes, spell_out: Callable[[Model, Has], bool] | None = None
) -> Model | None:
    """The model as it was read, in `opset`. None if the converter cannot do that.

    `spell_out` is to replace the nodes that the opset lacks in a copy of the model, and says if it could.
    """
    dialect, original = model.dialect, model.source
    # The converter leaves function bodies in the old opset.
    if not isinstance(dialect, OnnxDialect) or original.functions:
        return None

    def has(node: Node) -> bool:
        return "." in node.op or defs.has(node.op, opset)

    if opset < dialect.opset:
        copy = read_model(original, dialect.weights, model.name, model.path, shapes)
        if not all(map(has, copy.walk())):
            if spell_out is None or not spell_out(copy, has):
                return None
            assert isinstance(copy.dialect, OnnxDialect)
            original = to_proto(copy, copy.dialect, _Inline(dialect.weights))
    expression = f"onnx.version_converter.convert_version(model, {opset})"
    converted = transformed(original, "onnx.version_converter", expression)
    if converted is None:
        return None
    try:
        result = read_model(
            _merged(original, converted, opset), dialect.weights, model.name, model.path, shapes
        )
    except InputError:
        return None
    result.frozen = model.frozen
    return result


def _merged(original: ModelProto, converted: ModelProto, opset: int) -> ModelProto:
    """The original with the converter's nodes and new constants."""
    proto = ModelProto()
    proto.CopyFrom(original)
    graph = proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    graph.initializer.extend(tensor for tensor in converted.graph.initializer if tensor.name not in weights)
    notes = {node.output[0]: node.metadata_props for node in original.graph.node}
    del graph.node[:]
    for node in converted.graph.node:
        graph.node.append(node)
        if not node.metadata_props:
            graph.node[-1].metadata_props.extend(notes.get(node.output[0], ()))
    if original.ir_version < 4:
        del graph.input[:]
        graph.input.extend(value for value in original.graph.input if value.name not in weights)
    for entry in proto.opset_import:
        if entry.domain in STANDARD_DOMAINS:
            entry.version = opset
    proto.ir_version = max(
        4, original.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    )
    return proto
