"""Turn a real placement into corrections of the profile, where the two disagree."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from graphfit.graph import Model, Node
from graphfit.profiles import Refusal
from graphfit.runtimes import PlacedNode, Placement
from graphfit.simulate import Outline
from graphfit.simulate.live import LAYOUTS
from graphfit.simulate.observed import Observed, form_of, observed_in, setting_of
from graphfit.simulate.window import surroundings

# A layer of the compiler's own is named after a node or tensor this near to the node that the plan blames.
NAMING_HOPS = 2


class Finder:
    """The model's node that a toolchain's layer stands for, or stands beside."""

    def __init__(self, model: Model) -> None:
        nodes = list(model.walk())
        self._by_name = {t.name: reader for t in model.graph.inputs for reader in t.consumers}
        self._by_name |= {tensor.name: node for node in nodes for tensor in node.outputs if tensor}
        self._by_name |= {node.name: node for node in nodes}
        self._by_index = {node.order: node for node in model.graph.nodes} if model.format == "tflite" else {}

    def find(self, layer: PlacedNode) -> Node | None:
        if layer.index in self._by_index:
            return self._by_index[layer.index]
        ends = (end for end in range(len(layer.name), 0, -1) if not layer.name[end : end + 1].isalnum())
        return next(
            (self._by_name[stem] for end in ends if (stem := layer.name[:end]) in self._by_name), None
        )


def from_placement(real: Placement, outline: Outline) -> Observed:
    finder, target = Finder(outline.model), outline.profile.name
    found = [(layer, finder.find(layer)) for layer in real.cpu]
    on_cpu = {node for layer, node in found if node and not layer.inserted}
    beside = surroundings((node for layer, node in found if node and layer.inserted), NAMING_HOPS)
    nameless = {layer.op for layer, node in found if node is None}
    expected = {each.node: each for each in outline.cpu}
    layouts = (node for node, each in expected.items() if each.is_added or each.op in LAYOUTS)
    explained = surroundings(layouts, NAMING_HOPS)
    lessons: dict[Hashable, list[Refusal]] = {}
    for step in [*outline.refusals, *(step for step, _ in outline.failures)]:
        nodes = outline.nodes_of(step) or outline.plan.listed[step]
        if on_cpu.isdisjoint(nodes) and beside.keys().isdisjoint(nodes) and step.op_type not in nameless:
            lessons[setting_of(outline.plan.listed[step][0])] = []
    failing = {outline.plan.listed[step][0] for step, _ in outline.failures}
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in outline.model.walk():
        alike[form_of(node)].append(node)
    refused_before = {each.op for refusals in observed_in(outline.profile).values() for each in refusals}
    taken = {node.op for node in outline.model.walk() if node not in on_cpu}
    for layer, cause in found:
        if cause is None or (cause not in failing and cause in (explained if layer.inserted else expected)):
            continue
        what = f"puts a {layer.op} of its own beside" if layer.inserted else "leaves"
        note = f"{target}'s toolchain {what} this {cause.op_type} on the CPU"
        refusal = Refusal(
            "runtime", target, layer.op, note=note + (f": {layer.reason}" if layer.reason else "")
        )
        is_by_form = not layer.inserted and on_cpu.issuperset(alike[form_of(cause)])
        lessons[setting_of(cause)] = [refusal]
        if is_by_form:
            lessons[form_of(cause)] = [refusal]
        # Refused in a second form, and taken in none: it is the operator that must go.
        if is_by_form and layer.op in refused_before and cause.op not in taken:
            lessons[cause.op] = [refusal]
    return lessons


def from_failure(nodes: Iterable[Node], error: str, target: str) -> Observed:
    note = f"{target}'s toolchain fails on the model, and on these nodes cut out of it: {error}"
    return {setting_of(node): [Refusal("runtime", target, "", "fail", note=note)] for node in nodes}
