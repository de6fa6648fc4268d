"""Order a graph's nodes so that the accelerator's run in as few unbroken stretches as possible."""

from collections.abc import Collection
from functools import partial

from graphfit.graph import Graph, Node
from graphfit.rewrite.editor import Editor
from graphfit.simulate.policies import feeders

# These rules move no node off the CPU, so only the whole model shows their gain.
REORDER_NODES, JOIN_OUTPUTS, INDEX_ON_FOUR_AXES = "reorder-nodes", "join-outputs", "index-on-four-axes"
DROP_UNIFORM_LOOKUP = "drop-uniform-lookup"


def in_stages(graph: Graph, on_cpu: Collection[Node]) -> list[Node]:
    """Each node as early as it can run. Even stages are the CPU's, and odd ones the accelerator's."""
    stages: dict[Node, int] = {}
    for node in graph.nodes:
        stage = max((stages[feeder] for feeder in feeders(node)), default=0)
        is_misplaced = not node.is_constant and (stage % 2 == 0) != (node in on_cpu)
        stages[node] = stage + is_misplaced
    # On the CPU the longest chains start first. A compiler may run what follows a short one straight away.
    heights = dict.fromkeys(graph.nodes, 0)
    for node in graph.nodes[::-1]:
        for feeder in feeders(node):
            heights[feeder] = max(heights[feeder], heights[node] + 1)
    return sorted(stages, key=lambda node: (stages[node], 0 if stages[node] % 2 else -heights[node]))


def reorder(editor: Editor, on_cpu: Collection[Node]) -> None:
    graph = editor.model.graph
    old = {node: node.order for node in graph.nodes}
    new = {node: order for order, node in enumerate(in_stages(graph, on_cpu))}
    editor.journal.do(partial(_number, graph, new), partial(_number, graph, old))


def _number(graph: Graph, orders: dict[Node, int]) -> None:
    for node, order in orders.items():
        node.order = order
        graph.add(node)  # The graph then sorts its nodes afresh.
