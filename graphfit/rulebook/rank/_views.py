"""Operators that change a tensor's shape and nothing else."""

from collections.abc import Sequence

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Replace

IMAGE_RANK = 4
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def before_reshapes(tensor: Tensor) -> Tensor:
    """The tensor that a chain of reshapes made this one from."""
    while (maker := tensor.made_by(*RESHAPES)) and maker.inputs[0].quantization == tensor.quantization:
        tensor = maker.inputs[0]
    return tensor


def viewed(build: Builder, tensor: Tensor, dims: Sequence[int]) -> Tensor:
    """The tensor in another shape, with at most one Reshape after what computed its values."""
    if tensor.shape == tuple(dims):
        return tensor
    if tensor.is_stored and tensor.quantization is None:
        return build.constant(tensor.array().reshape(dims))
    return build.reshape(before_reshapes(tensor), dims)


def in_place_of(build: Builder, result: Tensor, old: Tensor) -> Replace:
    """Stand for `old`. Reshapes that read it read the result instead, so its rank need not come back."""
    replaced, readers = {}, [node for node in old.consumers if _only_reshapes(node, old)]
    for reader in readers:
        replaced[reader.output] = build.reshape(result, reader.output.dims)
    if old.is_output or len(readers) < len(old.consumers) or not readers:
        replaced[old] = build.reshape(result, old.dims)
    return Replace(replaced)


def _only_reshapes(node: Node, data: Tensor) -> bool:
    is_reshape = node.kind in RESHAPES and node.inputs[0] is data and node.graph is data.graph
    return is_reshape and node.output.is_static and node.output.quantization == data.quantization
