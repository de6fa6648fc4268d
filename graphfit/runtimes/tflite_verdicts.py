"""Turn a TFLite toolchain's answer into a placement of the main subgraph's operators."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import tflite

from graphfit.formats.tflite.schema import BUILTINS
from graphfit.runtimes import logs
from graphfit.runtimes.placement import PlacedNode, Placement

OPERATORS = dict(enumerate(BUILTINS))  # The package's own list is older than LiteRT's.


@dataclass(frozen=True)
class Operator:
    node: PlacedNode
    custom: str
    #: Survives a compiler's renumbering: the type, and the first output or else the first input.
    key: tuple[str, str]


def operators(model: bytes) -> list[Operator]:
    root = tflite.Model.GetRootAs(model)
    graph = root.Subgraphs(0)
    codes = [root.OperatorCodes(index) for index in range(root.OperatorCodesLength())]
    kinds = [
        (
            OPERATORS.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "UNKNOWN"),
            _text(code.CustomCode()),
        )
        for code in codes
    ]

    def tensor_name(count: int, tensor_at: Any) -> str:
        return _text(graph.Tensors(tensor_at(0)).Name()) if count and tensor_at(0) >= 0 else ""

    found = []
    for index in range(graph.OperatorsLength()):
        operator = graph.Operators(index)
        op, custom = kinds[operator.OpcodeIndex()]
        name = tensor_name(operator.OutputsLength(), operator.Outputs)
        key = (op, name or tensor_name(operator.InputsLength(), operator.Inputs))
        found.append(Operator(PlacedNode(name or f"{op}_{index}", op, index), custom, key))
    return found


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def read_tflite(verdict: Mapping[str, Any], model: bytes) -> Placement:
    original = operators(model)
    if "compiled" in verdict:
        compiled = operators(verdict["compiled"])
        left = [operator for operator in compiled if operator.custom != verdict["marker"]]
        partitions, cpu = len(compiled) - len(left), _originals(left, original)
    else:
        # A delegate appends one node for each of its partitions.
        plan = verdict.get("plan", range(len(original)))
        cpu = [original[step].node for step in plan if step < len(original)]
        partitions = len(plan) - len(cpu)
    refusals = logs.refusals(verdict["log"])
    on_cpu = {node.index for node in cpu}
    return Placement(
        loads=True,
        partitions=partitions,
        cpu=tuple(replace(node, reason=refusals.get(node.name) or refusals.get(node.op)) for node in cpu),
        accelerator=tuple(each.node for each in original if partitions and each.node.index not in on_cpu),
        reasons=tuple(logs.complaints(verdict["log"])),
    )


def _originals(left: list[Operator], original: list[Operator]) -> list[PlacedNode]:
    waiting: defaultdict[tuple[str, str], deque[PlacedNode]] = defaultdict(deque)
    for operator in original:
        waiting[operator.key].append(operator.node)
    return [
        waiting[operator.key].popleft()
        if waiting[operator.key]
        else replace(operator.node, index=None, inserted=True)
        for operator in left
    ]
