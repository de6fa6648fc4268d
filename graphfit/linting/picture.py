"""The graph reduced to what a person can take in: each partition one box, and the CPU nodes between."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import networkx as nx

from graphfit.graph import Node
from graphfit.simulate import Simulation
from graphfit.simulate.crossings import size_of

# A connected group of CPU nodes is drawn node by node up to this size, while the picture has room.
LARGEST_OPEN_GROUP = 6
MOST_OPEN_NODES = 60
Entry = tuple[str, str]  # A node's name and operator.


@dataclass(frozen=True)
class Box:
    place: str  # "accelerator", "island", "head", "tail", "input" or "output".
    title: str
    subtitle: str
    nodes: tuple[Entry, ...]
    layer: int = 0


@dataclass(frozen=True)
class Link:
    source: int
    destination: int
    tensors: tuple[str, ...]
    bytes: int | None
    is_crossing: bool


@dataclass(frozen=True)
class Picture:
    boxes: tuple[Box, ...]
    links: tuple[Link, ...]
    runs: tuple[tuple[int, int], ...]  # The nodes in running order, as a box's index and a count.


def picture_of(simulation: Simulation) -> Picture:
    graphs = simulation.assignment.graphs
    steps = [step for graph in graphs for step in graph.nodes]
    counted: dict[Node, list[Entry]] = {}  # The nodes of each CPU step, as the verdict counts them.
    for each in simulation.cpu:
        counted.setdefault(each.step, []).append((each.name, each.op))
    cpu_groups = _cpu_groups(simulation, steps)
    groups = [*simulation.groups, *(group for group in cpu_groups if not counted.keys().isdisjoint(group))]
    box_of = {step: index for index, group in enumerate(groups) for step in group}
    # A copy that the runtime made of a node belongs in the box of that node.
    holder = {each.node: box_of[each.step] for each in simulation.cpu}
    for step in simulation.places.keys() - box_of.keys():
        box_of.update((step, holder[node]) for node in simulation.plan.listed[step] if node in holder)
    entry, exit_ = len(groups), len(groups) + 1
    flows: dict[tuple[int, int], dict[str, int | None]] = {}
    reads = [(tensor, box_of[step]) for step in steps if step in box_of for tensor in step.reads()]
    reads += [(tensor, exit_) for graph in graphs if graph.parent is None for tensor in graph.outputs]
    for tensor, reader in reads:
        source = box_of.get(tensor.producer) if tensor.producer else entry if tensor.is_input else None
        if source is not None and source != reader:
            flows.setdefault((source, reader), {})[tensor.name] = size_of(tensor)
    layers = _layers(exit_ + 1, list(flows))
    layers[exit_] = max(layers[index] for index in range(exit_)) + 1
    main = simulation.model.graph
    boxes = [_box(simulation, index, group, layers[index], counted) for index, group in enumerate(groups)]
    for place, tensors, index in (("input", main.inputs, entry), ("output", main.outputs, exit_)):
        names = tuple((tensor.name, tensor.type_name) for tensor in tensors)
        boxes.append(Box(place, f"{place}s", ", ".join(name for name, _ in names), names, layers[index]))
    links = []
    for ends, sizes in flows.items():
        total = None if None in sizes.values() else sum(size or 0 for size in sizes.values())
        is_crossing = min(ends) < len(simulation.groups) and max(ends) < entry
        links.append(Link(*ends, tuple(sizes), total, is_crossing))
    order = groupby(box_of[step] for step in steps if step in box_of)
    return Picture(tuple(boxes), tuple(links), tuple((box, len(list(run))) for box, run in order))


def _cpu_groups(simulation: Simulation, steps: list[Node]) -> list[list[Node]]:
    """Connected CPU nodes that wait for the same partition. Grouping across partitions would make cycles."""
    stage: dict[Node | None, int] = {}
    links: nx.Graph[int] = nx.Graph()
    number = {step: index for index, step in enumerate(steps)}
    for step in steps:
        sources = [tensor.producer for tensor in step.reads() if tensor.producer in number]
        stage[step] = max([simulation.index_of.get(step, -1), *(stage.get(each, -1) for each in sources)])
        if step in simulation.places:
            links.add_node(number[step])
            beside = (
                each for each in sources if each in simulation.places and stage.get(each) == stage[step]
            )
            links.add_edges_from((number[step], number[each]) for each in beside)
    groups: list[list[Node]] = []
    for component in sorted(nx.connected_components(links), key=min):
        members = [steps[index] for index in sorted(component)]
        is_open = len(members) <= LARGEST_OPEN_GROUP and len(links) <= MOST_OPEN_NODES
        groups += [[step] for step in members] if is_open else [members]
    return groups


def _layers(count: int, edges: list[tuple[int, int]]) -> dict[int, int]:
    graph: nx.DiGraph[int] = nx.DiGraph(edges)
    graph.add_nodes_from(range(count))
    acyclic = nx.condensation(graph)
    depth = {part: layer for layer, parts in enumerate(nx.topological_generations(acyclic)) for part in parts}
    return {index: depth[part] for index, part in acyclic.graph["mapping"].items()}


def _box(
    simulation: Simulation, index: int, steps: list[Node], layer: int, counted: dict[Node, list[Entry]]
) -> Box:
    if index < len(simulation.groups):
        nodes = tuple((node.name, node.op_type) for node in simulation.partitions[index].nodes)
    else:
        nodes = tuple(entry for step in steps for entry in counted.get(step, ()))
    commonest = ", ".join(op for op, _ in Counter(op for _, op in nodes).most_common(3))
    count = f"{len(nodes):,} node{'s' * (len(nodes) != 1)}"
    if index < len(simulation.groups):
        partition = simulation.partitions[index]
        contents = count if nodes else "added by the runtime"
        return Box("accelerator", f"{partition.device} {index}: {contents}", commonest, nodes, layer)
    place = simulation.places[steps[0]]
    if len(nodes) == 1:
        return Box(place, f"CPU: {nodes[0][1]}", nodes[0][0], nodes, layer)
    return Box(place, f"CPU: {count}", commonest, nodes, layer)
