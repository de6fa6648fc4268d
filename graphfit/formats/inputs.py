"""Check the shapes and named sizes that a user gives against a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from graphfit.errors import InputError, suggest
from graphfit.formats.named_sizes import how_to_size, open_axes, open_names, size_of
from graphfit.graph import Shape, Tensor
from graphfit.shapes import Dim, format_shape
from graphfit.wording import few_families

Value = TypeVar("Value")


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
    names = few_families([tensor.name for tensor in required]) or "none"
    if not name:
        raise InputError(f"{model_name}: {option} needs the input's name (the inputs are: {names})")
    problem = f"{option} names '{name}', which is no input (the inputs are: {names})"
    raise NoSuchInput(f"{model_name}: {problem}{suggest(name, by_name)}", name)


def concerning(shapes: Mapping[str, Value], inputs: Iterable[Tensor]) -> dict[str, Value]:
    """Those of the shapes that are meant for a model with these inputs, where it is one of several."""
    names = {"", *(tensor.name for tensor in inputs)}
    return {
        key: shape for key, shape in shapes.items() if key in names or any(fnmatchcase(n, key) for n in names)
    }


def frozen_shapes(
    model_name: str, inputs: Sequence[Tensor], shapes: Mapping[str, tuple[int, ...]]
) -> dict[Tensor, Shape]:
    """The new shape of each input that `shapes` changes. Only dynamic sizes may be set.

    An input's own name counts before a glob, and a glob before a named size.
    """
    by_glob: dict[Tensor, tuple[int, ...]] = {}
    by_name: dict[Tensor, tuple[int, ...]] = {}
    names = {tensor.name for tensor in inputs}
    for name, shape in shapes.items():
        if isinstance(name, Dim):
            continue
        if name and name not in names and (matches := [t for t in inputs if fnmatchcase(t.name, name)]):
            by_glob |= dict.fromkeys(matches, shape)
        else:
            by_name[find_input(model_name, inputs, name, "--shape")] = shape
    whole = by_glob | by_name
    for tensor, shape in whole.items():
        _check_fit(model_name, tensor, shape)
    sizes = {name: shape[0] for name, shape in shapes.items() if isinstance(name, Dim)}
    sized = {**_with_named_sizes(model_name, inputs, sizes), **whole}
    return {tensor: shape for tensor, shape in sized.items() if shape != tensor.shape}


def _check_fit(model_name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    problem = f"{model_name}: --shape {tensor.name}={format_shape(shape)} does not fit"
    declared = tensor.shape
    if tensor.dtype is None:
        raise InputError(f"{problem}: that input is not a tensor")
    if declared is not None and len(declared) != len(shape):
        raise InputError(f"{problem}: the input has {len(declared)} axes ({format_shape(declared)})")
    for axis, (old, new) in enumerate(zip(declared or (), shape, strict=False)):
        if old not in (None, new):
            raise InputError(f"{problem}: axis {axis} is fixed at {old} ({format_shape(declared)})")


def _with_named_sizes(
    model_name: str, inputs: Sequence[Tensor], sizes: Mapping[Dim, int]
) -> dict[Tensor, Shape]:
    # A static model has lost its names, and the flags that made it so must go on working for it.
    if not sizes or all(tensor.is_static for tensor in inputs):
        return {}
    names = open_names(inputs)
    formulas = {formula for tensor in inputs for formula in open_axes(tensor).values()}
    for dim in sizes:
        if dim.is_required and dim.name not in names and dim.name not in formulas:
            problem = f"--dim names '{dim.name}', which is no open size (it takes {how_to_size(inputs)})"
            raise NoSuchInput(f"{model_name}: {problem}{suggest(dim.name, names)}", dim)
    plain = {dim.name: size for dim, size in sizes.items()}
    found = {formula: size_of(formula, plain) for formula in formulas}
    return {
        tensor: tuple(found[axes[axis]] if size is None else size for axis, size in enumerate(tensor.shape))
        for tensor in inputs
        if tensor.shape and (axes := open_axes(tensor))
    }
