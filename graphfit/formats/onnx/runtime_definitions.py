"""An operator's definition as ONNX Runtime has it. It bundles an older ONNX than the `onnx` package."""

from __future__ import annotations

from functools import lru_cache

from onnx import FunctionProto, ModelProto, helper

from graphfit.formats.onnx.child import transformed
from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.functions import instantiate
from graphfit.formats.onnx.state import OnnxState
from graphfit.graph import Graph, Node

# It shows its definitions only in the models that it saves.
EXPAND = """
def expanded(model):
    import tempfile
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = os.path.join(folder, "expanded.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
"""


def runtime_definition(call: Node, dialect: OnnxState) -> Graph | None:
    """None if the runtime does not expand the node."""
    proto = dialect.standalone(call)
    inputs = zip(proto.input, call.inputs, strict=True)
    graph = helper.make_graph(
        [proto],
        "call",
        [helper.make_value_info(name, dialect.type_of(tensor)) for name, tensor in inputs if name],
        [helper.make_empty_tensor_value_info(name) for name in proto.output if name],
    )
    model = helper.make_model(graph, opset_imports=dialect.opset_imports, ir_version=dialect.ir_version)
    expanded = _expanded(model.SerializeToString())
    if expanded is None or any(node.op_type == call.op_type for node in expanded.graph.node):
        return None
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in expanded.graph.initializer]
    function = FunctionProto(
        name=call.op_type,
        input=[f"in{index}" for index in range(len(call.inputs))],
        output=proto.output,
        node=[*constants, *expanded.graph.node],
    )
    try:
        return instantiate(function, call, dialect)
    except Invalid:
        return None


@lru_cache(maxsize=64)  # The layers of a model repeat, and each child takes a third of a second.
def _expanded(model: bytes) -> ModelProto | None:
    return transformed(ModelProto.FromString(model), "onnxruntime", "expanded(model)", EXPAND)
