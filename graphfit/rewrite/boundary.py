"""Change what a graph takes and returns."""

from collections.abc import Callable

from graphfit.graph import Tensor
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor, is_used

Bridge = Callable[[Builder, Tensor], Tensor]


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


def set_outputs(editor: Editor, tensors: list[Tensor]) -> None:
    """Return these, and drop the nodes that only the former outputs needed."""
    graph, change = editor.model.graph, editor.journal.set
    before = graph.outputs
    for tensor in before:
        change(tensor, "is_output", False)
    for tensor in tensors:
        change(tensor, "is_output", True)
    change(graph, "outputs", tensors)
    editor.sweep(before)


def drop_unused_inputs(editor: Editor) -> None:
    graph = editor.model.graph
    editor.journal.set(graph, "inputs", [tensor for tensor in graph.inputs if is_used(tensor)])


def fold_shapes(editor: Editor) -> None:
    """Store the sizes that nodes read off static tensors, so that those tensors are not needed for them."""
    graph = editor.model.graph
    build = Builder(graph)
    readers = [
        node for node in graph.nodes if node.is_constant and not all(t.is_constant for t in node.reads())
    ]
    sizes = [
        node.output for node in readers if node.op in ("Shape", "Size", "SHAPE") and not node.output.is_output
    ]
    editor.replace({size: build.constant(size.array()) for size in sizes}, build)
