"""Turn the name of a fact, such as `input1.shape[2:].product`, into a function of a node."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from graphfit.errors import suggest
from graphfit.graph import Node, Tensor, Unknown
from graphfit.profiles.facts import Reader, computed_facts
from graphfit.profiles.facts.tensors import PROPERTIES

NAME = re.compile(r"(\w+)((?:\.\w+|\[-?\d+\]|\[(?:-?\d+)?:(?:-?\d+)?\])*)")
STEP = re.compile(r"\.(\w+)|\[([-\d:]+)\]")
POSITION = re.compile(r"(input|output)(\d+)")
GROUPS: dict[str, Callable[[Node], list[Tensor]]] = {
    "inputs": lambda node: node.inputs,
    "outputs": lambda node: node.outputs,
    "tensors": lambda node: node.inputs + node.outputs,
    "activations": lambda node: [t for t in node.inputs if not t.is_constant] + node.outputs,
    "variables": lambda node: [t for t in node.inputs if not t.is_constant],
    "constants": lambda node: [t for t in node.inputs if t.is_constant],
}
SUMMARIES: dict[str, Callable[[list[Any]], Any]] = {
    "length": len,
    "sum": sum,
    "product": math.prod,
    "max": lambda values: max(values, default=None),
    "min": lambda values: min(values, default=None),
    "uniform": lambda values: all(value == values[0] for value in values),
    "abs": lambda values: [abs(value) for value in values],
}


class FactError(ValueError):
    """The name is not that of a fact."""


@cache
def parse(name: str) -> Reader:
    """The reader gives None where the fact does not apply to the node, or is only known at run time."""
    head, steps = split(name)
    read = _subject(name, head, steps)
    for step in steps:
        read = _then(read, _step(name, step))

    def known(node: Node) -> Any:
        try:
            return read(node)
        except Unknown:
            return None

    return known


def setting_name(name: str) -> str | None:
    """The attribute or named input that the fact is about, if it is about one."""
    head, _ = split(name)
    return None if head in GROUPS or POSITION.fullmatch(head) or head in computed_facts() else head


def split(name: str) -> tuple[str, list[str]]:
    match = NAME.fullmatch(name)
    if match is None:
        raise FactError(f"'{name}' is not the name of a fact, such as 'strides[0]' or 'input0.rank'")
    return match[1], [word or index for word, index in STEP.findall(match[2])]


def _subject(name: str, head: str, steps: list[str]) -> Reader:
    """Takes the tensor property, if there is one, off the front of `steps`."""
    position = POSITION.fullmatch(head)
    if not steps or steps[0] not in PROPERTIES:
        if position or head in GROUPS:
            hint = suggest(steps[0], PROPERTIES) if steps else ""
            raise FactError(f"'{name}' names no property of a tensor{hint or ', such as .type or .rank'}")
        return computed_facts().get(head) or (lambda node: _setting(node, head))
    property_name = steps.pop(0)
    get = PROPERTIES[property_name].read
    if head in GROUPS:
        return _of_group(GROUPS[head], get)
    absent = False if property_name == "present" else None
    which: int | str = int(position[2]) if position else head

    def of_input(node: Node) -> Any:
        tensor = node.input(which)
        return absent if tensor is None else get(tensor)

    def of_output(node: Node) -> Any:
        index = int(which)
        return get(node.outputs[index]) if index < len(node.outputs) and node.outputs[index] else absent

    return of_output if position and position[1] == "output" else of_input


def _of_group(members: Callable[[Node], list[Tensor]], get: Callable[[Tensor], Any]) -> Reader:
    def read(node: Node) -> list[Any]:
        values: list[Any] = []
        for tensor in members(node):
            try:
                value = get(tensor) if tensor.name else None
            except Unknown:
                continue
            if value is not None:
                values.append(value)
        return values

    return read


def _setting(node: Node, name: str) -> Any:
    value = node.arg(name)
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _step(name: str, step: str) -> Callable[[list[Any]], Any]:
    if step in SUMMARIES:
        summary = SUMMARIES[step]
        return lambda values: None if step != "length" and None in values else summary(values)
    if ":" in step:
        part = slice(*(int(end) if end else None for end in step.split(":")))
        return lambda values: values[part]
    if not step.lstrip("-").isdigit():
        raise FactError(f"'{name}' has an unknown part '{step}'{suggest(step, [*PROPERTIES, *SUMMARIES])}")
    index = int(step)
    return lambda values: values[index] if -len(values) <= index < len(values) else None


def _then(read: Reader, step: Callable[[list[Any]], Any]) -> Reader:
    def stepped(node: Node) -> Any:
        value = read(node)
        try:
            return None if value is None else step(value if isinstance(value, list) else [value])
        except TypeError:  # The sum of strings, say: the fact does not apply.
            return None

    return stepped
