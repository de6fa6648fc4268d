"""Copies of an ONNX model for ONNX Runtime's CPU kernels: one that computes as a target does, and one that
returns the range of each tensor.

The copies hold no weights. Each points into the model's own file, so a copy of a large model is small.
"""

from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from graphfit.formats.onnx.storage import pointing_into
from graphfit.graph import Model, Node, Tensor
from graphfit.numerics.arithmetic import Seen
from graphfit.numerics.half import FLOAT16_MAX, LARGE_WEIGHT, operands_of, peak_of
from graphfit.numerics.ranges import MOVES, Range
from graphfit.profiles.schema import FloatArithmetic

MARK = "graphfit.twin/"
LOW, HIGH = f"{MARK}low/", f"{MARK}high/"
# Of numbers that float16 holds, these give such numbers.
ROUND_NOTHING = MOVES | {"Abs", "Concat", "Max", "MaxPool", "Min", "Neg", "ReduceMax", "Relu", "Where"}
NEARLY_INFINITE = 3e38
TYPES = {"float16": TensorProto.FLOAT16, "float32": TensorProto.FLOAT, "float64": TensorProto.DOUBLE}


def home_of(model: Model) -> Path:
    """The file that the copies point into. A runtime follows no link out of that file's folder."""
    assert model.path is not None
    return model.path.absolute() if model.dialect.data_files() else model.path.resolve()


def in_float16(model: Model, steps: Mapping[Node, Iterable[Node]], arithmetic: FloatArithmetic) -> bytes:
    """The model with all that enters and leaves the steps rounded to float16.

    Each step is one kernel of the device, given with the model's nodes in it. Inside, it keeps more digits.
    """
    copy = _Copy(model)
    step_of = {node.output.name: step for step, nodes in steps.items() for node in nodes if node.outputs}
    rounded: dict[str, str] = {}
    for node in copy.old_nodes:
        step = step_of.get(node.output[0]) if node.output else None
        if step is None:
            copy.nodes.append(node)
            continue
        read = {tensor.name for tensor in operands_of(step)}
        for index, name in enumerate(node.input):
            if name in read and name in copy.types and name not in copy.plain_weights:
                if name not in rounded:
                    values = copy.as_float32(name)
                    if arithmetic.fill and name not in copy.computed:
                        values = copy.filled(values, arithmetic.fill)
                    rounded[name] = copy.rounded(values, name, arithmetic)
                node.input[index] = rounded[name]
        written = {tensor.name for tensor in step.outputs} & copy.types.keys()
        results = [(index, name) for index, name in enumerate(node.output) if name in written]
        rounded.update((name, name) for _, name in results)
        if step.op in ROUND_NOTHING:
            results = []
        for index, name in results:
            node.output[index] = copy.fresh_name()
            copy.types[node.output[index]] = copy.types[name]
        copy.nodes.append(node)
        for index, name in results:
            result = copy.as_float32(node.output[index])
            if node.op_type == step.op:
                result = copy.with_faults(result, node, step, arithmetic)
            copy.rounded(result, name, arithmetic, into=name)
    return copy.finished()


def with_ranges(model: Model) -> bytes:
    """The model with the least and greatest value of each computed float as further outputs."""
    copy = _Copy(model)
    copy.nodes += copy.old_nodes
    # ONNX Runtime starts from the last node. In this order it can free each tensor soon after making it.
    for name in reversed(copy.computed):
        values = copy.as_float32(name)
        for op, prefix in (("ReduceMin", LOW), ("ReduceMax", HIGH)):
            copy.proto.graph.output.append(ValueInfoProto(name=prefix + name))
            copy.add(op, values, into=prefix + name, keepdims=0)
    return copy.finished()


def ranges_in(runs: Iterable[Mapping[str, Any]]) -> Seen:
    """Read the outputs of `with_ranges`, over any number of runs."""
    seen: dict[str, Range] = {}
    for outputs in runs:
        for name in (key.removeprefix(LOW) for key in outputs if key.startswith(LOW)):
            low, high = float(outputs[LOW + name]), float(outputs[HIGH + name])
            if low <= high:  # Neither empty nor NaN.
                found = Range(low, high, infinite=bool(np.isinf([low, high]).any()))
                seen[name] = seen.get(name, found) | found
    return seen


def _is_plain_weight(tensor: Tensor) -> bool:
    """Large, and well within range. Rounding it on each run would take most of the time, and show nothing."""
    if not (tensor.is_constant and tensor.is_static and tensor.size > LARGE_WEIGHT):
        return False
    return not tensor.is_stored or 2**-10 < peak_of(tensor.array().flat[:LARGE_WEIGHT]) < 2**10


class _Copy:
    def __init__(self, model: Model) -> None:
        self.proto: ModelProto = pointing_into(model.source, home_of(model).name)
        self.old_nodes = [NodeProto.FromString(node.SerializeToString()) for node in self.proto.graph.node]
        self.nodes: list[NodeProto] = []
        self._opset, self._numbers = model.dialect.opset, count()
        self._constants: dict[float, str] = {}
        graph = model.graph
        tensors = [*graph.inputs, *(each for node in graph.nodes for each in (*node.inputs, *node.outputs))]
        floats = [tensor for tensor in dict.fromkeys(tensors) if tensor and tensor.is_float]
        self.types = {tensor.name: TYPES[tensor.type_name] for tensor in floats}
        self.computed = dict.fromkeys(tensor.name for tensor in floats if not tensor.is_constant)
        self.plain_weights = {tensor.name for tensor in floats if _is_plain_weight(tensor)}
        # A file need not list its nodes in running order, and a rounded copy is made at its first reader.
        place = {node.output.name: index for index, node in enumerate(graph.nodes) if node.outputs}
        self.old_nodes.sort(key=lambda node: place.get(node.output[0], -1) if node.output else -1)

    def finished(self) -> bytes:
        self.proto.ir_version = max(self.proto.ir_version, 4)
        del self.proto.graph.node[:]
        self.proto.graph.node.extend(self.nodes)
        return self.proto.SerializeToString()

    def fresh_name(self) -> str:
        return f"{MARK}{next(self._numbers)}"

    def add(self, op: str, *inputs: str, into: str | None = None, **attributes: Any) -> str:
        name = into or self.fresh_name()
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def number(self, value: float) -> str:
        if value not in self._constants:
            name = self._constants[value] = self.fresh_name()
            self.proto.graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
        return self._constants[value]

    def as_float32(self, name: str) -> str:
        is_float32 = self.types.get(name, TensorProto.FLOAT) == TensorProto.FLOAT
        return name if is_float32 else self.add("Cast", name, to=TensorProto.FLOAT)

    def rounded(self, values: str, like: str, arithmetic: FloatArithmetic, into: str | None = None) -> str:
        """float32 values, through float16 and into the type of the tensor `like`."""
        if arithmetic.overflow == "saturates" and self._opset >= 11:
            values = self.add("Clip", values, self.number(-FLOAT16_MAX), self.number(FLOAT16_MAX))
        elif arithmetic.overflow == "saturates":
            values = self.add("Clip", values, min=-FLOAT16_MAX, max=FLOAT16_MAX)
        half = self.add("Cast", values, to=TensorProto.FLOAT16)
        result = self.add("Cast", half, to=self.types[like], into=into)
        self.types[result] = self.types[like]
        return result

    def filled(self, values: str, fill: float) -> str:
        for test, sign in (("Less", -1), ("Greater", 1)) if self._opset >= 9 else ():
            beyond = self.add(test, values, self.number(sign * NEARLY_INFINITE))
            values = self.add("Where", beyond, self.number(sign * fill), values)
        return values

    def with_faults(self, result: str, node: NodeProto, step: Node, arithmetic: FloatArithmetic) -> str:
        """The node's result, but what the device gives where an input is beyond what it gets right."""
        for domain in arithmetic.domains if self._opset >= 9 else ():
            if step.op not in domain.ops or step.inputs[domain.input].is_constant:
                continue
            values = self.as_float32(node.input[domain.input])
            for test, bound in (("Less", domain.min), ("Greater", domain.max)):
                if bound is not None:
                    beyond = self.add(test, values, self.number(bound))
                    result = self.add("Where", beyond, self.number(domain.gives), result)
        return result
