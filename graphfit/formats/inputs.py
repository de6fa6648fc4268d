"""Check the shapes that a user gives against a model's inputs."""

from collections.abc import Mapping, Sequence

from graphfit.errors import InputError, suggest
from graphfit.graph import Tensor
from graphfit.shapes import format_shape


class NoSuchInput(InputError):
    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


def find_input(model_name: str, inputs: Sequence[Tensor], name: str, option: str) -> Tensor:
    """The input called `name`. An empty name stands for the only input that must be fed."""
    by_name = {tensor.name: tensor for tensor in inputs}
    required = [tensor for tensor in inputs if tensor.load is None]
    if name in by_name:
        return by_name[name]
    if not name and len(required) == 1:
        return required[0]
    names = ", ".join(tensor.name for tensor in required) or "none"
    if not name:
        raise InputError(f"{model_name}: {option} needs the input's name (the inputs are: {names})")
    problem = f"{option} names '{name}', which is no input (the inputs are: {names})"
    raise NoSuchInput(f"{model_name}: {problem}{suggest(name, by_name)}", name)


def frozen_shapes(
    model_name: str, inputs: Sequence[Tensor], shapes: Mapping[str, tuple[int, ...]]
) -> dict[Tensor, tuple[int, ...]]:
    """The new shape of each input that `shapes` changes. Only dynamic sizes may be set."""
    changed = {}
    for name, shape in shapes.items():
        tensor = find_input(model_name, inputs, name, "--shape")
        problem = f"{model_name}: --shape {tensor.name}={format_shape(shape)} does not fit"
        declared = tensor.shape
        if tensor.dtype is None:
            raise InputError(f"{problem}: that input is not a tensor")
        if declared is not None and len(declared) != len(shape):
            raise InputError(f"{problem}: the input has {len(declared)} axes ({format_shape(declared)})")
        for axis, (old, new) in enumerate(zip(declared or (), shape, strict=False)):
            if old not in (None, new):
                raise InputError(f"{problem}: axis {axis} is fixed at {old} ({format_shape(declared)})")
        if declared != shape:
            changed[tensor] = shape
    return changed
