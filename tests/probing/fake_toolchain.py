"""A toolchain whose limits are known. It reads the protobuf itself, and shares nothing with the probe."""

import onnx
from onnx import helper

from graphfit.runtimes import PlacedNode, Placement

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


class Interrupted(BaseException):
    pass


class FakeToolchain:
    """It takes Relu, Sigmoid, Tanh, Cast, Softmax and MaxPool, within the limits of `refuses`."""

    name, device = "ort-qnn", "local"

    def __init__(self, version="1.0", widest=1000, stop_after=None):
        self.options, self.versions = {}, {"fake": version}
        self.widest, self.stop_after, self.calls = widest, stop_after, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def refuses(self, op, dtype, shape, attrs):
        if op not in ("Relu", "Sigmoid", "Tanh", "Cast", "Softmax", "MaxPool") or None in shape:
            return True
        if op == "Relu":
            return dtype not in FLOATS or len(shape) > 4 or (len(shape) > 0 and shape[-1] > self.widest)
        if op == "Softmax":
            return attrs["axis"] % len(shape) != len(shape) - 1
        return op == "MaxPool" and attrs.get("ceil_mode") == 1 and max(attrs["strides"]) > 2

    def place(self, data):
        self.calls += 1
        if self.stop_after is not None and self.calls > self.stop_after:
            raise Interrupted
        graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(data)).graph
        types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info)}
        cpu, taken = [], []
        for node in graph.node:
            tensor = types.get(node.input[0], onnx.TypeProto.Tensor())
            shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
            attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            if self.refuses(node.op_type, tensor.elem_type, shape, attrs):
                cpu.append(PlacedNode(node.name, node.op_type))
                continue
            if node.op_type == "Sigmoid" and len(shape) == 3:
                return Placement(loads=False, error="the toolchain crashed (SIGSEGV)", crashed=True)
            if node.op_type == "Sigmoid" and tensor.elem_type == onnx.TensorProto.DOUBLE:
                return Placement(loads=False, error="no answer", crashed=True, timed_out=True)
            if node.op_type == "Softmax" and 0 in shape:
                return Placement(loads=False, error=f"cannot add node {node.name}")
            taken.append(PlacedNode(node.name, node.op_type))
        return Placement(loads=True, partitions=1, cpu=tuple(cpu), accelerator=tuple(taken))
