"""Match the arrays of a .npy or .npz file to a model's inputs."""

import numpy as np

from graphfit.errors import InputError, suggest
from graphfit.graph import Array, Model, Tensor
from graphfit.preprocessing.encoding import stored
from graphfit.preprocessing.samples import Arrays, spread
from graphfit.shapes import format_shape

Feed = dict[str, Array]


def required_inputs(model: Model) -> list[Tensor]:
    return [tensor for tensor in model.graph.inputs if tensor.load is None]


def array_feeds(model: Model, arrays: Arrays, limit: int | None) -> list[Feed]:
    """One feed, or several where the arrays stack them. An array of one sample is used in each."""
    stacks = {
        tensor: _stack(tensor, array, arrays.name) for tensor, array in _by_input(model, arrays).items()
    }
    count = max(map(len, stacks.values()), default=0)
    if any(len(stack) not in (1, count) for stack in stacks.values()):
        counts = ", ".join(f"{len(stack)} of {tensor.name}" for tensor, stack in stacks.items())
        raise InputError(f"{arrays.name}: its arrays hold different numbers of samples: {counts}")
    return [
        {t.name: _typed(t, np.asarray(stack[index % len(stack)]), arrays.name) for t, stack in stacks.items()}
        for index in spread(range(count), limit)
    ]


def _by_input(model: Model, arrays: Arrays) -> dict[Tensor, Array]:
    required, given = required_inputs(model), arrays.by_key
    if len(required) == len(given) == 1:
        return {required[0]: next(iter(given.values()))}
    if "" in given:
        names = ", ".join(tensor.name for tensor in required)
        raise InputError(f"{arrays.name}: the model has several inputs; give a .npz with the keys {names}")
    for tensor in required:
        if tensor.name not in given:
            raise InputError(
                f"{arrays.name}: has no array for input '{tensor.name}'{suggest(tensor.name, given)}"
            )
    return {tensor: given[tensor.name] for tensor in model.graph.inputs if tensor.name in given}


def _stack(tensor: Tensor, array: Array, origin: str) -> Array:
    """The array with a first axis that counts samples."""
    shape = tensor.shape
    candidates = [array[None], array]
    if shape:
        batch = shape[0] or 1
        if array.ndim and len(array) % batch == 0:
            candidates.insert(
                0 if shape[0] is None and array.ndim == 4 else 2,
                array.reshape(len(array) // batch, batch, *array.shape[1:]),
            )
        candidates.append(array[None, None])
    for stack in candidates:
        if stack.ndim and len(stack) and _fits(stack.shape[1:], tensor):
            return stack
    found, wanted = format_shape(array.shape), format_shape(shape)
    raise InputError(f"{origin}: an array of {found} does not fit input '{tensor.name}', which is {wanted}")


def _fits(shape: tuple[int, ...], tensor: Tensor) -> bool:
    if tensor.shape is None:
        return True
    return len(shape) == tensor.rank and all(w in (None, s) for s, w in zip(shape, tensor.shape, strict=True))


def _typed(tensor: Tensor, array: Array, origin: str) -> Array:
    if tensor.dtype is None or tensor.type_name == "string":
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{origin}: holds {array.dtype.name}, but input '{tensor.name}' is {tensor.type_name}"
        )
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise InputError(f"{origin}: the array for input '{tensor.name}' holds NaN")
    if array.dtype.kind == "f" and tensor.quantization is not None:
        return stored(array, tensor)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = np.array(array, tensor.dtype, order="C")
    if tensor.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise InputError(f"{origin}: holds values that the {tensor.type_name} input '{tensor.name}' cannot")
    return converted
