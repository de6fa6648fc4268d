"""Find where a size starts to depend on the data, and say how to cut the model there."""

import shlex
from collections import Counter
from collections.abc import Sequence

from graphfit.graph import Node, Tensor
from graphfit.shapes import format_shape

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
HAND_ON = ("Cast", "Identity", "Unsqueeze", "Squeeze", "Reshape", "Concat")
CUT = "a size comes from the data: cut there with"


def split_advice(nodes: Sequence[Node]) -> str | None:
    """`nodes` have dynamic shapes. None unless the inputs are static, and layers follow the place."""
    graph = nodes[0].graph
    if graph.parent or not all(tensor.is_static for tensor in graph.inputs):
        return None
    layers = _layers_by_root(graph.nodes)
    if not layers:
        return None
    root = max(layers, key=layers.__getitem__)
    if "." in root.op:
        return f"graphfit cannot work out the shape that {root.name} gives: declare it in the model"
    sizes = {_origin(tensor) for tensor in root.inputs if tensor and not tensor.is_constant}
    size = next(iter(sizes), root.output)
    if len(sizes) == 1 and size.producer and size.size == 1:
        name = shlex.quote(size.name)
        return f"{CUT} `fix --split-at {name} --pin {name}=N`, where N is the largest size"
    name = shlex.quote(root.output.name)
    flags = f"--split-at {name} --shape {name}={format_shape(root.output.shape)}"
    return None if any(t.is_input for t in sizes) else f"{CUT} `fix {flags}`, and pad to that shape"


def _layers_by_root(nodes: Sequence[Node]) -> Counter[Node]:
    """For each node at which a size becomes dynamic, the layers that this size reaches."""
    roots: dict[Tensor, Node] = {}  # For a tensor whose shape is dynamic, or that holds such a size.
    layers: Counter[Node] = Counter()
    for node in nodes:
        varying = [tensor for tensor in node.reads() if not tensor.is_constant]
        root = next((roots[tensor] for tensor in varying if tensor in roots), node)
        holds_size = node.op in ("Shape", "Size") or all(t in roots and t.is_static for t in varying)
        for output in node.outputs:
            if (
                output
                and not output.is_constant
                and (not output.is_static or (holds_size and root is not node))
            ):
                roots[output] = root
        if node.kind in LAYERS and root is not node:
            layers[root] += 1
    return layers


def _origin(tensor: Tensor) -> Tensor:
    while node := tensor.made_by(*HAND_ON):
        varying = [each for each in node.inputs if each and not each.is_constant]
        if len(varying) != 1:
            break
        tensor = varying[0]
    return tensor
