"""Cut post-processing, such as NMS or decoding, into a second model that runs on the CPU.

The cut lies just before the nodes that stay on the CPU after accelerator work, so the first model is
one accelerator block. The second is written beside it as `NAME.tail.onnx` (or `.tflite`). Feed it by
name from the first model's outputs, and from the original inputs where it asks for one. It returns
all of the original's outputs.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from graphfit.graph import Graph, Node, Tensor
from graphfit.rewrite.boundary import set_outputs
from graphfit.rewrite.editor import Editor

RULE = "split-tail"
FLAG = "--split-tail"


@dataclass(frozen=True)
class Cut:
    tail: dict[Node, None]
    tensors: list[Tensor]  # What the first model returns and the second takes.


def find_cut(graph: Graph, on_cpu: Collection[Node]) -> Cut | None:
    """None if there is no CPU work after the accelerator's, or no accelerator work before it."""
    working = working_nodes(graph)
    cpu = {node for node in working if node in on_cpu or any(n in on_cpu for n in node.nested())}
    after_accelerator: set[Node | None] = set()
    tail: set[Node | None] = set()
    for node in working:
        sources = {tensor.producer for tensor in node.reads()}
        if not sources.isdisjoint(tail) or (node in cpu and not sources.isdisjoint(after_accelerator)):
            tail.add(node)
        elif node not in cpu:
            after_accelerator.add(node)
    # CPU work that only the tail needs goes with it.
    read_by_first: set[Tensor] = set()
    for node in reversed(working):
        if node in cpu and read_by_first.isdisjoint(node.outputs):
            tail.add(node)
        if node not in tail:
            read_by_first.update(node.reads())
    return cut_before(graph, tail)


def cut_before(graph: Graph, tail: Collection[Node | None]) -> Cut | None:
    working = working_nodes(graph)
    first = {node for node in working if node not in tail}
    wanted = [tensor for node in working if node in tail for tensor in node.reads()] + graph.outputs
    tensors = [tensor for tensor in dict.fromkeys(wanted) if tensor.producer in first]
    return Cut({node: None for node in working if node in tail}, tensors) if tail and tensors else None


def working_nodes(graph: Graph) -> list[Node]:
    """Without those that only make constants, which each part does for itself."""
    return [node for node in graph.nodes if not node.is_constant and not _unpacks_weight(node)]


def _unpacks_weight(node: Node) -> bool:
    return node.op_type == "DequantizeLinear" and node.inputs[0].is_constant


def keep_first_part(editor: Editor, cut: Cut) -> None:
    set_outputs(editor, cut.tensors)
    editor.sweep(output for node in cut.tail for output in node.outputs)


def keep_tail(editor: Editor, cut: Cut) -> None:
    graph, change = editor.model.graph, editor.journal.set
    needed: set[Tensor] = {*graph.outputs}
    cut_tensors = set(cut.tensors)
    for node in reversed(graph.nodes):
        if node in cut.tail or any(t in needed and t not in cut_tensors for t in node.outputs):
            needed.update(node.reads())
        else:
            editor.journal.do(partial(graph.remove, node), partial(graph.add, node))
    for tensor in cut.tensors:
        change(tensor, "producer", None)
        change(tensor, "is_input", True)
    change(graph, "inputs", cut.tensors + [tensor for tensor in graph.inputs if tensor in needed])
