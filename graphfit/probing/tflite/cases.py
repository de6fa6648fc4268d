"""TFLite's side of the probe."""

import hashlib
import math
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module

import numpy as np

from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.formats.tflite.weights import dtype_of
from graphfit.graph import Node, Tensor
from graphfit.probing.cases import Case, Cases, Outcome
from graphfit.probing.choices import Choices, require
from graphfit.probing.tflite.facts import facts_of
from graphfit.probing.tflite.sketch import RECIPES, Call, Habits, Operand, Sketch
from graphfit.profiles import Profile
from graphfit.runtimes import Placement, Toolchain, open_toolchain
from graphfit.runtimes.adapters import find_adapter

LARGEST_TENSOR = 1 << 23
ELEMENTS_PER_LOAD = 20_000
TAKE_FED_INDICES = ("DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND")


class TfliteCases(Cases):
    format = "tflite"

    def __init__(self, profile: Profile) -> None:
        import_module("graphfit.probing.tflite.recipes")
        self._habits = Habits(
            usual_type="int8" if profile.quantization and profile.quantization.integer_only else "float32",
            reads_versions=profile.toolchain is None or find_adapter(profile.toolchain.adapter).runs,
            has_cap=profile.partitioning.max_partitions is not None,
            unpacks=any(name.endswith("-weights") for name in profile.runtime.lowerings),
        )

    def operators(self) -> list[str]:
        # Its recipe is float, which says nothing of an integer device.
        left_out = {"UNIDIRECTIONAL_SEQUENCE_LSTM"} if self._habits.usual_type == "int8" else set()
        return sorted(RECIPES.keys() - left_out)

    def make(self, op: str, choices: Choices) -> Case:
        call = RECIPES[op](Sketch(op, choices, self._habits))
        operands = [operand for operand in (*call.inputs, *call.results) if operand]
        largest = max(math.prod(operand.shape or ()) for operand in operands)
        require(largest <= LARGEST_TENSOR)
        require(not self._habits.has_cap or all(operand.origin != "float16" for operand in operands))
        drawn = hashlib.sha256(repr((op, sorted(choices.settings.items()))).encode()).hexdigest()
        data = repr((op, call)).encode()
        risky = any(map(_is_risky, operands)) and op not in TAKE_FED_INDICES
        load = 1 + largest // ELEMENTS_PER_LOAD
        return Case(op, f"case{drawn[:12]}", data, load=load, risky=risky, extra=call)

    def pack(self, cases: Sequence[Case]) -> bytes:
        builder = ModelBuilder()
        # Qualcomm's compiler fails if it is left with no operator, or with no input.
        anchor = builder.op("LOGISTIC", builder.input("anchor", (1, 4)))
        outputs = [output for case in cases for output in _add(builder, case).outputs]
        return builder.to_bytes(anchor, *(_as_output(builder, output) for output in outputs))

    def is_valid(self, case: Case) -> bool:
        builder = ModelBuilder()
        outputs = _add(builder, case).outputs
        if not all(output.is_static and 0 < output.size <= LARGEST_TENSOR for output in outputs):
            return False
        return self._reference.place(builder.to_bytes(*outputs)).loads

    @cached_property
    def _reference(self) -> Toolchain:
        """In a child process, since a kernel may abort on a case that it was not written for."""
        toolchain = open_toolchain("litert-cpu")
        weakref.finalize(self, toolchain.close)
        return toolchain

    def outcomes(self, cases: Sequence[Case], placement: Placement) -> list[Outcome]:
        left = {node.name for node in placement.cpu}
        return [Outcome.REFUSED if case.name in left else Outcome.ACCEPTED for case in cases]

    def nodes(self, cases: Sequence[Case]) -> list[Node]:
        builder = ModelBuilder()
        nodes = [_add(builder, case) for case in cases]
        for node in nodes:
            for tensor in node.inputs:
                tensor.is_constant = tensor.is_stored or (self._habits.unpacks and tensor.is_constant)
            for tensor in node.outputs:
                tensor.is_constant = False
        return nodes

    def facts(self, op: str) -> Mapping[str, float]:
        return facts_of(op)


def _is_risky(operand: Operand) -> bool:
    """Some toolchains refuse a whole file for state, complex numbers, or a size that is fed."""
    is_fed_setting = operand.origin == "fed" and operand.values is not None
    return is_fed_setting or operand.origin == "state" or operand.dtype == "complex64"


def _add(builder: ModelBuilder, case: Case) -> Node:
    call: Call = case.extra
    inputs = [
        None if operand is None else _tensor(builder, f"{case.name}/in{index}", operand)
        for index, operand in enumerate(call.inputs)
    ]
    first = call.results[0]
    outputs = builder.multi(
        case.op, len(call.results), *inputs, name=case.name, dtype=first.dtype, **dict(call.options)
    )
    for output, result in zip(outputs, call.results, strict=True):
        output.dtype, output.quantization = dtype_of(result.dtype), result.quantization
        output.shape = output.shape if result.shape is None else result.shape
    for tensor in inputs:
        if tensor is not None and tensor.is_input:
            tensor.is_constant, tensor.value = False, None
    node = outputs[0].producer
    assert node is not None
    node.version = call.version or node.version
    return node


def _as_output(builder: ModelBuilder, tensor: Tensor) -> Tensor:
    """No bool is left at the graph's edges, where it makes Vela fail whatever the operator."""
    return builder.op("CAST", tensor, dtype="float32") if tensor.type_name == "bool" else tensor


def _tensor(builder: ModelBuilder, name: str, operand: Operand) -> Tensor:
    shape, dtype = operand.shape or (), dtype_of(operand.dtype)
    if operand.origin == "state":
        return builder.variable(shape, dtype, operand.quantization)
    if operand.origin == "fed" and operand.dtype == "bool":
        return builder.op("CAST", builder.input(f"{name}/numbers", shape), dtype="bool", name=name)
    if operand.origin == "fed":
        tensor = builder.input(name, shape, dtype, operand.quantization)
        if operand.values is not None:  # Until the output's shape has been worked out.
            tensor.is_constant, tensor.value = True, np.asarray(operand.values, dtype).reshape(shape)
        return tensor
    # Small positive values that are not all alike, so that nothing treats them as a special case.
    values = np.arange(math.prod(shape)) % 5 + 2 if operand.values is None else np.asarray(operand.values)
    if operand.origin == "float16":
        return builder.op("DEQUANTIZE", values.astype(np.float16).reshape(shape), name=name)
    return builder.constant(values.astype(dtype).reshape(shape), None, operand.quantization)
