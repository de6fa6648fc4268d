"""Apply a proposal to the graph. Every guard that rules would otherwise repeat is here.

A replaced tensor's readers move to the new one, in subgraphs too. A graph output keeps its name and
place. A node goes only when nothing reads it, and no weight is ever changed in place.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from graphfit.graph import Graph, Model, Node, Tensor, Unknown
from graphfit.graph.tensor import completed
from graphfit.numerics.arithmetic import ANY_ARITHMETIC, Arithmetic, Assumption
from graphfit.rewrite.builder import NEW, Builder
from graphfit.rewrite.journal import Journal

MADE_MARK = "/gf_"
FACTS = ("dtype", "shape", "is_constant", "value")


@dataclass
class Change:
    added: list[Node] = field(default_factory=list)
    removed: list[Node] = field(default_factory=list)
    altered: list[Node] = field(default_factory=list)  # They stay, with other inputs or better-known ones.
    released: list[Tensor] = field(default_factory=list)  # They lost their readers to a replacement.
    received: list[Tensor] = field(default_factory=list)  # The replacements.


class Editor:
    def __init__(self, model: Model, arithmetic: Arithmetic = ANY_ARITHMETIC) -> None:
        self.model, self.arithmetic = model, arithmetic
        self.assumptions: tuple[Assumption, ...] = ()  # Of the edits that stand.
        self.journal = Journal()
        self._names: set[str] | None = None
        self._made: Counter[str] = Counter()

    def replace(self, pairs: Mapping[Tensor, Tensor], build: Builder, near: Node | None = None) -> Change:
        """Make each value stand for its key. Raises `Unknown`, perhaps half-way, if one cannot."""
        pairs = {old: new for old, new in pairs.items() if old and old is not new and is_used(old)}
        for old, new in pairs.items():
            _check_fit(old, new)
        pairs = self._with_own_outputs(pairs, build)
        change = Change(released=list(pairs), received=list(pairs.values()))
        readers = {old: list(old.consumers) for old in pairs}
        better_known = [node for old, new in pairs.items() if _knows_more(new, old) for node in readers[old]]
        for old, new in pairs.items():
            self._hand_over(old, new, readers[old])
        added = self.insert(build, pairs.values(), near)
        change.removed = self.sweep(pairs)
        altered = [node for nodes in readers.values() for node in nodes] + self.infer_again(better_known)
        change.added = [node for node in added if is_live(node)]
        change.altered = [node for node in dict.fromkeys(altered) if is_live(node)]
        _inherit_names(change, self.journal)
        return change

    def insert(self, build: Builder, results: Iterable[Tensor], near: Node | None = None) -> list[Node]:
        """Add those of the builder's nodes that `results` need, and name what is new."""
        stem = near.name.partition(MADE_MARK)[0] if near else "graph"
        needed, nodes = dict.fromkeys(results), []
        for node in reversed(build.nodes):
            if any(output in needed for output in node.outputs):
                nodes.append(node)
                needed.update(dict.fromkeys(node.reads()))
        added = []
        for node in reversed(nodes):
            node.order = near.order if near else -1
            added += [node, *node.nested()]
        for node in added:
            node.name, node.made_for = self.fresh_name(stem, node.op_type), near
            inner_inputs = (tensor for graph in node.subgraphs.values() for tensor in graph.inputs)
            for tensor in (*node.inputs, *node.outputs, *inner_inputs):
                if tensor.name == NEW:
                    tensor.name = self.fresh_name(stem, "constant" if tensor.is_stored else "output")
            self.journal.do(partial(node.graph.add, node), partial(node.graph.remove, node))
        return added

    def sweep(self, tensors: Iterable[Tensor]) -> list[Node]:
        """Remove the producers of these tensors if nothing reads them, and so on upwards."""
        pending, removed = [tensor.producer for tensor in tensors], []
        while pending:
            node = pending.pop()
            if node is None or not is_live(node) or any(map(is_used, node.outputs)):
                continue
            if node.graph.dialect.has_side_effects(node):
                continue
            pending += [tensor.producer for tensor in node.reads()]
            for dead in [node, *node.nested()]:
                self.journal.do(partial(dead.graph.remove, dead), partial(dead.graph.add, dead))
                removed.append(dead)
        return removed

    def infer_again(self, nodes: Iterable[Node]) -> list[Node]:
        """Carry new knowledge downstream from these nodes. Returns the nodes that it reached."""
        ticket, reached = count(), []
        queue = [(outer.order, next(ticket), outer) for outer in map(self._outermost, nodes)]
        heapq.heapify(queue)
        waiting = {node for _, _, node in queue}
        while queue:
            node = heapq.heappop(queue)[2]
            if node not in waiting or not is_live(node):
                continue
            waiting.remove(node)
            reached += [node, *node.nested()]
            for output in self._infer(node):
                for reader in map(self._outermost, output.consumers):
                    waiting.add(reader)
                    heapq.heappush(queue, (reader.order, next(ticket), reader))
        return reached

    def fresh_name(self, stem: str, role: str) -> str:
        if self._names is None:
            nodes = list(self.model.walk())
            tensors = [tensor for graph in self.model.graphs for tensor in graph.inputs]
            tensors += [tensor for node in nodes for tensor in (*node.inputs, *node.outputs)]
            names = (*(node.name for node in nodes), *(tensor.name for tensor in tensors))
            self._names = {name for name in names if MADE_MARK in name}
        while True:
            self._made[stem] += 1
            if (name := f"{stem}{MADE_MARK}{role}_{self._made[stem]}") not in self._names:
                return name

    def _with_own_outputs(self, pairs: dict[Tensor, Tensor], build: Builder) -> dict[Tensor, Tensor]:
        """A graph output needs a tensor that can take its name. If there is none, an Identity makes one."""
        taken, result = set(pairs), {}
        for old, new in pairs.items():
            if old.is_output:
                if old.producer is None or old.graph is not build.graph:
                    raise Unknown(f"output {old.name} cannot be replaced from here")
                if new.producer is None or new.is_output or new.graph is not old.graph or new in taken:
                    new = build.op("Identity", new, like=old)
                taken.add(new)
            result[old] = new
        return result

    def _hand_over(self, old: Tensor, new: Tensor, readers: Sequence[Node]) -> None:
        change = self.journal.set
        if old.is_output or (new.name == NEW and old.producer is not None):
            # The name stays with the value, so that the two models can be compared layer by layer.
            name, spare = old.name, self.fresh_name(old.name.partition(MADE_MARK)[0], "input")
            change(old, "name", spare)
            change(new, "name", name)
            if new.producer is not None:
                source = old.source
                change(old, "source", new.source)
                change(new, "source", source)
        elif new.name == NEW:
            new.name = self.fresh_name(old.name.partition(MADE_MARK)[0], "constant")
        if new.producer is not None and not new.is_static and _knows_more(old, new):
            change(new, "dtype", new.dtype or old.dtype)
            change(new, "shape", completed(old.shape, new.shape))
        if old.is_output:
            change(old.graph, "outputs", [new if tensor is old else tensor for tensor in old.graph.outputs])
            change(old, "is_output", False)
            change(new, "is_output", True)
        for node in readers:
            for _ in range(node.inputs.count(old)):
                connect = partial(node.graph.set_input, node, node.inputs.index(old))
                self.journal.do(partial(connect, new), partial(connect, old))

    def _infer(self, node: Node) -> list[Tensor]:
        tensors = [*node.outputs]
        for owner in [node, *node.nested()] if node.subgraphs else ():
            tensors += [tensor for graph in owner.subgraphs.values() for tensor in graph.inputs]
            tensors += owner.outputs if owner is not node else []
        before = _facts(tensors)
        try:
            node.graph.dialect.infer(node)
        finally:
            after = _facts(tensors)
            self.journal.do(partial(_restore, tensors, after), partial(_restore, tensors, before))
        changes = zip(node.outputs, before, after, strict=False)
        return [tensor for tensor, old, new in changes if old[:3] != new[:3]]

    def _outermost(self, node: Node) -> Node:
        """The node of an entry graph that holds `node`: shapes in a body are settled by its owner."""
        while (parent := node.graph.parent) is not None:
            inner = node.graph
            owner = next((other for other in parent.members if inner in other.subgraphs.values()), None)
            if owner is None:
                break
            node = owner
        return node


def is_live(node: Node) -> bool:
    return node in node.graph.members


def is_used(tensor: Tensor) -> bool:
    return tensor.is_output or bool(tensor.consumers)


def _check_fit(old: Tensor, new: Tensor) -> None:
    scope: Graph | None = old.graph
    while scope is not None and scope is not new.graph:
        scope = scope.parent
    if not new or scope is None:
        raise Unknown(f"the replacement for {old.name} is out of its reach")
    if old.dtype is not None and new.dtype is not None and old.dtype != new.dtype:
        raise Unknown(f"the replacement for {old.name} is {new.type_name}, not {old.type_name}")
    if old.quantization != new.quantization:
        raise Unknown(f"the replacement for {old.name} is quantised differently")
    if old.shape is None or new.shape is None:
        return
    sizes = zip(old.shape, new.shape, strict=False)
    if len(old.shape) != len(new.shape) or any(a != b and None not in (a, b) for a, b in sizes):
        raise Unknown(f"the replacement for {old.name} has shape {new.shape}, not {old.shape}")


def _knows_more(tensor: Tensor, other: Tensor) -> bool:
    if tensor.is_constant and not other.is_constant:
        return True
    has_more_sizes = completed(tensor.shape, other.shape) != other.shape
    return has_more_sizes or (other.dtype is None and tensor.dtype is not None)


def _facts(tensors: Sequence[Tensor]) -> list[tuple[object, ...]]:
    return [tuple(getattr(tensor, fact) for fact in FACTS) for tensor in tensors]


def _restore(tensors: Sequence[Tensor], facts: Sequence[tuple[object, ...]]) -> None:
    for tensor, values in zip(tensors, facts, strict=True):
        for fact, value in zip(FACTS, values, strict=True):
            setattr(tensor, fact, value)


def _inherit_names(change: Change, journal: Journal) -> None:
    """A Conv that replaces a Conv keeps its name, so that users find it again."""
    gone = {node.op: node for node in change.removed if MADE_MARK not in node.name}
    for node in change.added:
        if (old := gone.pop(node.op, None)) is None:
            continue
        # A name need only be unique in its own subgraph.
        if old.graph is node.graph or all(other.name != old.name for other in node.graph.members):
            journal.set(node, "name", old.name)
