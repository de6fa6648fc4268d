"""From the bytes of an ONNX file to a checked model with its shapes inferred."""

import mmap
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from graphfit.errors import InputError
from graphfit.formats.inputs import frozen_shapes
from graphfit.formats.onnx.dialect import OnnxDialect
from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.reader import read_graph
from graphfit.formats.onnx.skim import without_weights
from graphfit.formats.onnx.weights import Weights
from graphfit.graph import Model
from graphfit.graph.order import CycleError
from graphfit.shapes import as_flags

Shapes = Mapping[str, tuple[int, ...]]


def read_onnx(data: bytes | mmap.mmap, name: str, path: Path | None, shapes: Shapes) -> Model:
    try:
        proto = ModelProto.FromString(without_weights(data))
    except (DecodeError, Invalid) as error:
        begins_well = data[:1] == b"\x08"
        cause = "the ONNX file is truncated or corrupt" if begins_well else "not an ONNX or TFLite model"
        raise InputError(f"{name}: {cause}") from error
    return read_model(proto, Weights(name, data, path), name, path, shapes)


def read_proto(proto: object, name: str, shapes: Shapes) -> Model:
    if not isinstance(proto, ModelProto):
        raise InputError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(proto).__name__}")
    return read_model(proto, Weights(name, b"", None), name, None, shapes)


def read_model(proto: ModelProto, weights: Weights, name: str, path: Path | None, shapes: Shapes) -> Model:
    """`proto` is only read, here and ever after."""
    if not proto.graph.output:
        raise InputError(f"{name}: not an ONNX model, or a truncated one: it has no graph with outputs")
    misfits: dict[str, str] = {}
    try:
        dialect = OnnxDialect(proto, weights)
        graph = read_graph(proto.graph, dialect)
        frozen = frozen_shapes(name, graph.inputs, shapes)
        for tensor, shape in frozen.items():
            tensor.shape = shape
        # ONNX's inference is stricter than the runtimes, so a misfit alone does not make a model invalid.
        dialect.misfits = misfits
        for node in graph.nodes:
            dialect.infer(node)
        dialect.misfits = None
    except CycleError as error:
        raise InputError(f"{name}: invalid model: the graph has a cycle through node {error}") from error
    except Invalid as error:
        raise InputError(f"{name}: invalid model: {error}") from error
    if frozen and misfits:
        anyway = read_model(proto, weights, name, path, {}).misfits
        for cause in (cause for node, cause in misfits.items() if node not in anyway):
            raise InputError(f"{name}: {as_flags(shapes)} does not fit: {cause}")
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    if not all(isinstance(text, str) for entry in metadata.items() for text in entry):
        raise InputError(f"{name}: invalid model: its metadata is not UTF-8 text")
    return Model(name, path, [graph], metadata, [tensor.name for tensor in frozen], proto, misfits=misfits)
