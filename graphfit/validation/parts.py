"""Find the tensors that an output was concatenated from, so that a large one cannot hide a small one."""

from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.graph.survey import CONVERTERS

JOINS = ("Concat", "CONCATENATION")
TRANSPOSES = ("Transpose", "TRANSPOSE")
KEEP_ORDER = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", *CONVERTERS),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST"),
}
DEEPEST, MOST_PARTS, MOST_VALUES = 16, 64, 1 << 25


@dataclass(frozen=True)
class Parts:
    names: tuple[str, ...]
    #: In the output's shape: the index in `names` of each value's origin.
    origins: Array


def parts_of(output: Tensor) -> Parts | None:
    """None for an output of one part, or of a size that is not known."""
    node = _last_join(output)
    if node is None or not output.is_static or output.size > MOST_VALUES:
        return None
    names: list[str] = []
    try:
        origins = _origins(output, names, DEEPEST)
    except (Unknown, ValueError):
        return None
    return Parts(tuple(names), origins) if len(names) > 1 else None


def _last_join(tensor: Tensor) -> Node | None:
    node = tensor.producer
    while node is not None and (node.op in KEEP_ORDER or node.op in TRANSPOSES):
        node = node.inputs[0].producer
    return node if node is not None and node.op in JOINS else None


def _origins(tensor: Tensor, names: list[str], depth: int) -> Array:
    node, join = tensor.producer, _last_join(tensor)
    if node is None or join is None or not depth or len(names) + len(join.inputs) > MOST_PARTS:
        names.append(tensor.name)
        return np.full(tensor.dims, len(names) - 1, np.uint16)
    if node is join:
        return np.concatenate([_origins(each, names, depth - 1) for each in node.inputs], node.attrs["axis"])
    inner = _origins(node.inputs[0], names, depth - 1)
    return inner.transpose(node.arg("perm")) if node.op in TRANSPOSES else inner.reshape(tensor.dims)
