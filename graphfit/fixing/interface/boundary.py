"""Swap a model's input or output for another, and say how the new interface maps to the old."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphfit.graph import Tensor
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor

Values = dict[str, Any]
Convert = Callable[[Values], Values]
Bridge = Callable[[Builder, Tensor], Tensor]


@dataclass(frozen=True)
class InterfaceChange:
    """The check runs the original on `original_feed(feed)`, and holds `original_outputs(got)` to the result.

    Both are plain NumPy, so they test the nodes that the change added instead of repeating them.
    """

    rule: str
    description: str
    original_feed: Convert = dict
    original_outputs: Convert = dict


def converting(name: str, convert: Callable[[Any], Any]) -> Convert:
    return lambda values: {key: convert(value) if key == name else value for key, value in values.items()}


def swap_input(editor: Editor, old: Tensor, new: Tensor, bridge: Bridge) -> None:
    """Put `new`, a fresh tensor, in the place of input `old`. `bridge` builds the old value from it."""
    graph, change = old.graph, editor.journal.set
    if old.is_output:
        raise ValueError(f"{old.name} is an output too")
    new.is_input = True
    build = Builder(graph)
    editor.replace({old: bridge(build, new)}, build)
    change(graph, "inputs", [new if tensor is old else tensor for tensor in graph.inputs])


def swap_output(editor: Editor, old: Tensor, bridge: Bridge) -> None:
    """Return `bridge`'s result, under the same name, where `old` was returned."""
    graph, change = old.graph, editor.journal.set
    build = Builder(graph)
    new = bridge(build, old)
    change(new, "name", old.name)
    change(old, "name", editor.fresh_name(old.name, "input"))
    editor.insert(build, [new], old.producer)
    change(graph, "outputs", [new if tensor is old else tensor for tensor in graph.outputs])
    change(old, "is_output", False)
    change(new, "is_output", True)
