"""Compute a float16 model in float32, for a target that takes only that.

Every float16 value is a float32 one, so results only lose less to rounding. The whole graph changes at once.
Its inputs and outputs keep their types, and its weights stay float16 in the file, for the runtime to widen on
loading. Nodes with subgraphs or with quantisation stay as they are, and so does a Cast there and back, which
is meant to round.
"""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, Replace, rule
from graphfit.rewrite.term import Term

# The setting that gives the result its type, where the inputs do not.
TYPE_SETTINGS = {"Cast": "to", "ConstantOfShape": "value"}


def _is_half(tensor: Tensor) -> bool:
    return tensor.type_name == "float16"


def _is_only_cast(tensor: Tensor) -> bool:
    return bool(tensor.consumers) and all(reader.op == "Cast" for reader in tensor.consumers)


def _widens(node: Node) -> bool:
    if node.is_constant or node.subgraphs or "uantize" in node.op or "." in node.op or "dtype" in node.attrs:
        return False
    if node.op == "Cast" and node.inputs[0].is_float and _is_half(node.output) and _is_only_cast(node.output):
        return False
    return any(map(_is_half, node.inputs)) or (node.op in TYPE_SETTINGS and _is_half(node.output))


@rule("widen-float16", root="*", cures_only=True)
def widen_float16(root: Node, build: Builder) -> Proposal:
    if root.source is None or not _widens(root) or build.accepted(root):
        return None
    nodes = list(filter(_widens, root.graph.nodes))
    # From any other node it would be the same proposal.
    if next(node for node in nodes if node.source is not None and not build.accepted(node)) is not root:
        return None
    if 2 * sum(map(build.accepted, nodes)) > len(nodes):
        return None  # The target has float16, and refuses this node for another cause.
    wide: dict[Tensor, Tensor] = {}

    def widened(tensor: Tensor) -> Tensor:
        if tensor not in wide and _is_half(tensor):
            wide[tensor] = Term(build, tensor).cast(np.float32).tensor
        return wide.get(tensor, tensor)

    for node in nodes:
        inputs, settings = list(map(widened, node.inputs)), dict(node.attrs)
        if node.op == "Cast" and node.output.type_name in ("float16", "float32"):
            wide[node.output] = Term(build, inputs[0]).cast(np.float32).tensor
            continue
        if node.op == "ConstantOfShape":
            settings["value"] = settings["value"].astype(np.float32)
        build.again(node, *inputs, **settings)
        wide.update(zip(node.outputs, build.nodes[-1].outputs, strict=True))
    members = set(nodes)
    leaving = (
        t for node in nodes for t in node.outputs if t.is_output or not members.issuperset(t.consumers)
    )
    return Replace({old: Term(build, wide[old]).cast(old.dtype).tensor for old in leaving})
