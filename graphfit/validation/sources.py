"""Give a file to each model, since a toolchain in another process cannot read our memory."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import map_file
from graphfit.formats import ModelSource, load, name_of
from graphfit.graph import Model
from graphfit.preprocessing.image_input import as_image
from graphfit.shapes import ShapeArguments


def models_on_disk(source: ModelSource, stack: ExitStack) -> dict[str, Model]:
    """The models of a .task bundle by member name, or the one model under "". Copies end with `stack`."""
    from graphfit.formats.tflite.archive import bundle_models, is_bundle

    name = name_of(source)
    if isinstance(source, str | os.PathLike):
        data = map_file(Path(source), name)
        if not is_bundle(data):
            return {"": load(source)}
    else:
        data = (
            bytes(source)
            if isinstance(source, bytes | bytearray | memoryview)
            else source.SerializeToString()
        )
    members = bundle_models(data, name) if is_bundle(data) else [("", bytes(data))]
    if not members:
        raise InputError(f"{name}: the bundle holds no TFLite model")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphfit-")))
    models = {}
    for number, (member, content) in enumerate(members):
        path = folder / f"model{number}"
        path.write_bytes(content)
        models[member] = load(path, name=f"{name}/{member}" if member else name)
    return models


def path_of(model: Model) -> Path:
    assert model.path is not None
    return model.path


def reshaped(model: Model, shapes: ShapeArguments | None) -> Model:
    """The model read again from its file, with these input shapes and no others."""
    return load(path_of(model), shapes, model.name)


def sized_like(model: Model, other: Model, given: ShapeArguments | None = None) -> Model:
    """The model with the shapes `given`, and the sizes that `other` has fixed for what is still dynamic."""
    model = reshaped(model, given) if given else model
    theirs = {tensor.name: tensor for tensor in other.graph.inputs}
    shapes = {}
    for mine in model.graph.inputs:
        twin = theirs.get(mine.name)
        if mine.is_static or mine.dtype is None or twin is None or not twin.is_static:
            continue
        sizes = list(twin.dims)
        images = as_image(mine), as_image(twin)
        if images[0] and images[1]:
            sizes.pop(images[1].channel_axis)
            sizes.insert(images[0].channel_axis, images[0].channels)
        declared = mine.shape or [None] * len(sizes)
        if len(declared) == len(sizes) and all(a in (None, b) for a, b in zip(declared, sizes, strict=True)):
            shapes[mine.name] = sizes
    return reshaped(model, {**(given or {}), **shapes}) if shapes else model
