"""The graph as the runtime has it when it partitions: inlined, folded and fused. It is a copy."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from graphfit.graph import Graph, Model, Node, Tensor, Unknown
from graphfit.graph.order import in_dependency_order
from graphfit.graph.quantized import DEQUANTIZE
from graphfit.profiles import Profile, Refusal, Support
from graphfit.simulate.expansion import forget_computed_shapes
from graphfit.simulate.folding import folds
from graphfit.simulate.lowerings import LOWERINGS, Context, Lowered, Lowering, like
from graphfit.simulate.memory import RememberingSupport
from graphfit.simulate.observed import Observed, observed_in, verdict_on
from graphfit.simulate.window import Part, Window

SPACING = 4  # Between the steps' places in the order, which leaves room to insert others.


class Plan:
    """Its nodes are called steps, to tell them from the user's nodes that they stand for."""

    def __init__(
        self,
        model: Model,
        profile: Profile,
        window: Window | None = None,
        support: Support | None = None,
        has_passes: bool = True,
    ) -> None:
        """With a `window`, only that part is planned. `has_passes` is for the whole-graph lowerings."""
        self.profile = profile
        self.support = support or RememberingSupport(profile)
        self.window = window
        self.reached: list[Node] = []  # The user's nodes that the runtime looks at.
        self.folded: list[Node] = []
        self.callers: dict[Node, Node] = {}  # For a node of an inlined body, the outermost node that held it.
        # The user's nodes that still exist in a step, and those that were fused into it.
        self.listed: dict[Node, list[Node]] = {}
        self.absorbed: dict[Node, list[Node]] = {}
        self.verdicts: dict[Node, list[Refusal]] = {}  # Where a lowering has decided.
        self.views: dict[Node, Node] = {}  # What the profile is asked about, if not the step itself.
        self.miscomputed: dict[Node, Refusal] = {}
        self.late: dict[Node, int] = {}  # Steps of an expanded definition: how many rounds late they come.
        self.inserted: set[Node] = (
            set()
        )  # Steps of the runtime's own, listed under the node that caused them.
        self._accepted: dict[Node, bool] = {}
        self._outside: dict[str, bool] = {}
        self._copies: dict[Tensor, Tensor] = {}
        self._graphs: dict[Graph, Graph] = {}
        self._by_op: defaultdict[str, list[Node]] = defaultdict(list)
        self._count = 0
        self.glue: set[Node] = set()  # Steps that only serve another, which has the user's nodes' work.
        self.graphs = (
            [self._copy_window(window)] if window else [self._copy_graph(each, None) for each in model.graphs]
        )
        for name in profile.runtime.lowerings:
            lowering = LOWERINGS.named(name, profile.at("runtime.lowerings"))
            if isinstance(lowering, Lowering):
                self._sweep(lowering)
                continue
            for graph in self.graphs if has_passes else ():
                lowering(self, graph)
        if observed := observed_in(profile):
            self._overrule(observed)

    def walk(self) -> Iterator[Node]:
        for graph in self.graphs:
            yield from graph.walk()

    def macs(self, step: Node) -> int | None:
        """Those of the user's nodes in the step; None if they depend on a dynamic size."""
        if step in self.glue:
            return 0
        nodes = [step] if step in self.late else self.listed[step] + self.absorbed.get(step, [])
        try:
            return sum(node.graph.dialect.macs(node) for node in nodes)
        except Unknown:
            return None

    def has_had(self, op: str) -> bool:
        """Anywhere in the graph, and not only in the window."""
        if self.window and op not in self._outside:
            self._outside[op] = any(node.op == op for node in next(iter(self._graphs)).members)
        return bool(self._by_op.get(op) or self._outside.get(op))

    def is_accepted(self, step: Node) -> bool:
        """By a lowering's verdict, or else by the profile. The steps must be settled by now."""
        if (verdict := self.verdicts.get(step)) is not None:
            return not verdict
        if step not in self._accepted:
            self._accepted[step] = not self.support.refusals(self.views.get(step, step))
        return self._accepted[step]

    def _overrule(self, observed: Observed) -> None:
        for step in self.walk():
            nodes = self.listed[step] + self.absorbed.get(step, [])
            seen = [verdict for node in nodes if (verdict := verdict_on(node, observed)) is not None]
            if seen and not (step in self.inserted and any(seen)):
                self.verdicts[step] = max(seen, key=len)

    def _copy_graph(
        self, graph: Graph, parent: Graph | None, owner: Node | None = None, late: int = 0
    ) -> Graph:
        copy = self._graphs[graph] = Graph(graph.name, graph.dialect, parent)
        copy.inputs = [self._new(tensor, copy) for tensor in graph.inputs]
        self._copy_nodes(graph.nodes, copy, owner, late)
        copy.outputs = [self._copy(tensor, copy) for tensor in graph.outputs]
        for tensor in copy.inputs:
            tensor.is_input = True
        for tensor in copy.outputs:
            tensor.is_output = True
        return copy

    def _copy_window(self, window: Window) -> Graph:
        nodes = in_dependency_order(window.nodes)
        graph = nodes[0].graph
        copy = self._graphs[graph] = Part(graph)
        self._copy_nodes(nodes, copy, None, 0)
        copy.outputs = [self._copy(tensor, copy) for tensor in window.outputs()]
        for tensor in copy.outputs:
            tensor.is_output = True
        return copy

    def _new(self, tensor: Tensor, graph: Graph) -> Tensor:
        copy = self._copies[tensor] = Tensor(tensor.name, graph, tensor.dtype, tensor.shape)
        copy.quantization, copy.source = tensor.quantization, tensor.source
        if tensor.is_constant:
            copy.is_constant = tensor.producer is None
            copy.value, copy.load = tensor.value, tensor.array
        return copy

    def _copy(self, tensor: Tensor, graph: Graph) -> Tensor:
        copy = self._copies.get(tensor)
        if copy is None:
            copy = self._new(tensor, self._graphs.get(tensor.graph, graph))
            if self.window:
                copy.is_input = tensor.is_input
                copy.is_constant |= tensor.producer is not None and self.window.is_folded(tensor.producer)
        return copy

    def _copy_nodes(self, nodes: list[Node], graph: Graph, owner: Node | None, late: int) -> None:
        runtime, dialect = self.profile.runtime, graph.dialect
        self.reached += nodes if not late else ()
        for node in nodes:
            inputs = [self._copy(tensor, graph) for tensor in node.inputs]
            body = dialect.body(node) if runtime.inlines else None
            if body is not None:
                start = len(self.reached)
                self._inline(node, body, inputs, graph, owner, late)
                self.callers.update(dict.fromkeys(self.reached[start:], node))
                continue
            outputs = [self._new(tensor, graph) for tensor in node.outputs]
            if not late and folds(runtime, node, lambda tensor: self._copy(tensor, graph).is_constant):
                for tensor in outputs:
                    tensor.is_constant = True
                self.folded.append(node)
                continue
            step = like(node, inputs=inputs, outputs=outputs)
            step.graph = graph
            if late:
                forget_computed_shapes(step)
            if node.version >= runtime.expands.get(node.op, math.inf) and self._falls_back(step):
                body = dialect.definition(node, as_in_runtime=node.op in runtime.own_definitions)
            if body is not None:
                self._inline(node, body, inputs, graph, owner or node, late + 1)
                continue
            if node.subgraphs:
                step.subgraphs = {
                    key: self._copy_graph(inner, graph, owner, late) for key, inner in node.subgraphs.items()
                }
            self._count += SPACING
            step.order = self._count
            self._add(step, [owner or node])
            if late:
                self.late[step] = late

    def _falls_back(self, step: Node) -> bool:
        # Between QDQ nodes it only looks like a float operator, until it is grouped with them.
        is_grouped = any(tensor.made_by(*DEQUANTIZE) for tensor in step.inputs[:1])
        refusals = self.support.refusals(step)
        return any(each.effect == "cpu" and not (is_grouped and each.is_of_floats) for each in refusals)

    def _inline(
        self, node: Node, body: Graph, inputs: list[Tensor], graph: Graph, owner: Node | None, late: int
    ) -> None:
        self._copies.update(zip(body.inputs, inputs, strict=False))
        self._copy_nodes(body.nodes, graph, owner, late)
        for outer, inner in zip(node.outputs, body.outputs, strict=False):
            copy = self._copies[outer] = self._copy(inner, graph)
            if outer.is_static and late < 2:
                copy.shape = outer.shape

    def _add(self, step: Node, listed: list[Node]) -> None:
        step.graph.add(step)
        self.listed[step] = listed
        self._by_op[step.op].append(step)

    def _sweep(self, lowering: Lowering) -> None:
        ops = lowering.roots or self._by_op
        if self._by_op.keys().isdisjoint(ops):
            return
        context = Context(self.profile, self.support, views=self.views)
        steps = sorted((step for op in ops for step in self._by_op.get(op, ())), key=attrgetter("order"))
        pending = steps[::-1]
        while pending:
            step = pending.pop()
            if step not in self.listed or step in self.verdicts or step in self.late:
                continue
            change = lowering.match(step, context)
            if change is None or any(node in self.verdicts or node in self.late for node in change.nodes):
                continue
            self._apply(change)
            # A fused node may fuse again, and each time there are fewer nodes.
            if len(change.into) < len(change.nodes):
                pending += [node for node in change.into if node.op in ops]

    def _apply(self, change: Lowered) -> None:
        first = change.nodes[0]
        members = [node for step in (*change.nodes, *change.shared) for node in self.listed[step]]
        absorbed = [node for step in change.nodes for node in self.absorbed.get(step, ())]
        listed = members if change.is_group else self.listed[first]
        for step in change.nodes:
            self.remove(step)
        for old, new in zip(first.outputs, change.forward, strict=False):
            self.forward(old, new)
        for step in change.into:
            self._add(step, listed)
            if change.refusals is not None:
                self.verdicts[step] = change.refusals
            if change.miscomputation is not None:
                self.miscomputed[step] = change.miscomputation
            if change.seen_as is not None:
                self.views[step] = change.seen_as
        if change.into:
            main = next(
                (step for step in change.into if step.op not in ("Reshape", "Transpose")), change.into[0]
            )
            self.absorbed[main] = absorbed + members[len(listed) :]
            self.glue.update(step for step in change.into if step is not main)
        for step in change.shared:
            self.remove_if_unread(step)
        pending = list(change.unread)
        while pending:
            if self._is_unread(step := pending.pop()):
                self.remove(step)
                pending += [tensor.producer for tensor in step.inputs if tensor.producer]

    def _is_unread(self, step: Node) -> bool:
        return step in self.listed and not any(out.consumers or out.is_output for out in step.outputs)

    def insert(self, step: Node, origin: Node, order: int) -> None:
        step.name, step.order = origin.name, order
        self._add(step, [origin])
        self.inserted.add(step)
        self.glue.add(step)

    def rewire(self, step: Node, index: int, tensor: Tensor) -> None:
        old, step.inputs[index] = step.inputs[index], tensor
        if old not in step.inputs:
            old.consumers.pop(step, None)
        tensor.consumers[step] = None

    def redirect(self, old: Tensor, new: Tensor, reader: Node | None) -> None:
        """Have one step read `new` in place of `old`. With no step, the caller does."""
        if reader is None:
            old.graph.outputs = [new if each is old else each for each in old.graph.outputs]
            old.is_output, new.is_output = False, True
            return
        for index in [index for index, each in enumerate(reader.inputs) if each is old]:
            self.rewire(reader, index, new)

    def remove_if_unread(self, step: Node) -> None:
        if self._is_unread(step):
            self.remove(step)

    def remove(self, step: Node) -> None:
        step.graph.remove(step)
        del self.listed[step]

    def forward(self, old: Tensor, new: Tensor) -> None:
        for reader in old.consumers:
            reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]
            new.consumers[reader] = None
        if old.is_output:
            old.graph.outputs = [new if tensor is old else tensor for tensor in old.graph.outputs]
            new.is_output = True
