"""What a caller sees of a model, apart from the values."""

from collections.abc import Sequence

from graphfit.graph import Model, Tensor
from graphfit.shapes import format_shape


def interface_changes(old: Model, new: Model) -> list[str]:
    """Changes to the names, order, types and shapes of inputs and outputs, and to the metadata.

    A dynamic size that has become static is no change: freezing it is what `--shape` asks for.
    """
    changes = []
    if len(old.graphs) != len(new.graphs):
        changes.append(f"there are {len(new.graphs)} entry points instead of {len(old.graphs)}")
    for before, after in zip(old.graphs, new.graphs, strict=False):
        changes += _side("input", before.inputs, after.inputs) + _side(
            "output", before.outputs, after.outputs
        )
    lost = [key for key, value in old.metadata.items() if new.metadata.get(key) != value]
    return changes + [f"metadata '{key}' is lost or changed" for key in lost]


def _side(side: str, old: Sequence[Tensor], new: Sequence[Tensor]) -> list[str]:
    was, now = ([tensor.name for tensor in tensors] for tensors in (old, new))
    if was != now:
        return [f"the {side}s are [{', '.join(now)}] instead of [{', '.join(was)}]"]
    changes = []
    for before, after in zip(old, new, strict=True):
        if None not in (before.shape, after.shape) and not _fits(before, after):
            shapes = f"{format_shape(after.shape)} instead of {format_shape(before.shape)}"
            changes.append(f"{side} '{before.name}' has shape {shapes}")
        if before.type_name != after.type_name and "unknown" not in (before.type_name, after.type_name):
            changes.append(f"{side} '{before.name}' is {after.type_name} instead of {before.type_name}")
        elif before.quantization != after.quantization:
            changes.append(f"{side} '{before.name}' has other quantisation parameters")
    return changes


def _fits(before: Tensor, after: Tensor) -> bool:
    sizes = zip(before.shape or (), after.shape or (), strict=False)
    return before.rank == after.rank and all(old == new or None in (old, new) for old, new in sizes)
