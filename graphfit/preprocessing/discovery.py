"""Work out a model's input contract from everything that states it, and from the graph where nothing does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphfit.errors import InputError
from graphfit.files import read_json
from graphfit.formats.tflite import metadata_entries
from graphfit.graph import Model
from graphfit.preprocessing.contract import CAMERA_COLOR, CHANNELS, PRESETS, RAW, Contract, Normalization
from graphfit.preprocessing.encoding import Encoding, byte_normalization
from graphfit.preprocessing.image_input import COLOR_OF_COUNT, ImageInput, takes_pixels
from graphfit.preprocessing.sources import edgefirst, hugging_face, tflite_metadata, ultralytics
from graphfit.preprocessing.sources.embedded import (
    as_object,
    exporter_metadata,
    read_embedded,
)

EDGEFIRST = "edgefirst.json"
HUGGING_FACE = "preprocessor_config.json"
ULTRALYTICS = "Ultralytics metadata"
TFLITE = "TFLite metadata"


@dataclass(frozen=True)
class Statement:
    form: str
    contract: Contract
    document: dict[str, Any] | None = None
    path: Path | None = None  # Of a file beside the model.

    @property
    def origin(self) -> str:
        if self.path is not None:
            return str(self.path)
        return f"the embedded {self.form}" if self.document is not None else f"the {self.form}"


@dataclass(frozen=True)
class Discovery:
    image: ImageInput
    statements: tuple[Statement, ...]  # Each fills only what those before it leave open.
    original: Contract | None  # What the model took before graphfit built that in.

    @property
    def contract(self) -> Contract:
        merged = Contract()
        for statement in self.statements:
            merged = merged.filled_from(statement.contract)
        return merged

    @property
    def takes_camera_frames(self) -> bool:
        return self.contract.color == CAMERA_COLOR

    def with_request(self, asked: Contract) -> Contract:
        """What the user says comes first, but for what is built into the model."""
        if self.original:
            kept = None if self.original.normalization else asked.normalization
            asked = replace(asked, color=None, normalization=kept)
        return asked.filled_from(self.contract)

    def origin_of(self, field: str) -> str | None:
        return next((s.origin for s in self.statements if getattr(s.contract, field) is not None), None)


def discover(model: Model, image: ImageInput) -> Discovery:
    statements = tuple(_statements(model, image))
    documents = [(s.document, s.origin) for s in statements if s.form == EDGEFIRST and s.document]
    original = edgefirst.read_original(*documents[0]) if documents else None
    return Discovery(image, statements, original)


def encoding_of(image: ImageInput, contract: Contract) -> Encoding:
    """How to feed the input, with a default for whatever the contract leaves open."""
    color = contract.color or COLOR_OF_COUNT[image.channels]
    name = image.tensor.name
    if color == CAMERA_COLOR:
        raise InputError(f"input '{name}' takes {color} frames: it can be fed arrays, but no RGB pictures")
    if len(CHANNELS[color]) != image.channels:
        raise InputError(f"input '{name}' has {image.channels} channels, so it cannot be {color}")
    normalization = contract.normalization
    if normalization is None or holds_plain_bytes(image):
        normalization = evident_normalization(image) or PRESETS["unsigned"]
    return Encoding(image, color, normalization)


def holds_plain_bytes(image: ImageInput) -> bool:
    """An integer input with no scale can hold pixels, but no normalised value."""
    quantization = image.tensor.quantization
    return not image.tensor.is_float and (quantization is None or not quantization.scales[0] > 0)


def evident_normalization(image: ImageInput) -> Normalization | None:
    """The normalisation that the input's type or the graph's first nodes imply."""
    tensor = image.tensor
    if holds_plain_bytes(image):
        return RAW
    if tensor.quantization is not None and tensor.type_name in ("uint8", "int8"):
        return byte_normalization(
            tensor.quantization.scales[0], tensor.quantization.zero_points[0], tensor.type_name
        )
    return RAW if takes_pixels(image) else None


def _statements(model: Model, image: ImageInput) -> Iterator[Statement]:
    for form, read in ((EDGEFIRST, edgefirst.read), (HUGGING_FACE, hugging_face.read)):
        if (document := read_embedded(model, form)) is not None:
            yield Statement(form, read(document, f"{model.name}: the embedded {form}"), document)
        if (path := _beside(model, form)) is not None:
            document = as_object(read_json(path), str(path))
            contract = read(document, str(path))
            if form == HUGGING_FACE and contract.normalization != RAW and takes_pixels(image):
                # The file describes the checkpoint, and this export has the arithmetic inside.
                contract = replace(contract, normalization=None)
            yield Statement(form, contract, document, path)
    if ultralytics.is_ultralytics(metadata := exporter_metadata(model)):
        yield Statement(ULTRALYTICS, ultralytics.read(metadata))
    if model.format == "tflite" and (data := metadata_entries(model).get(tflite_metadata.NAME)):
        index = model.graph.inputs.index(image.tensor)
        yield Statement(TFLITE, tflite_metadata.read(data, index, f"{model.name}: {tflite_metadata.NAME}"))


def _beside(model: Model, filename: str) -> Path | None:
    if model.path is None:
        return None
    folders = [model.path.parent]
    # A Hugging Face repository keeps its exports one folder below its configuration.
    if filename == HUGGING_FACE and model.path.absolute().parent.name in ("onnx", "tflite"):
        folders.append(model.path.absolute().parent.parent)
    return next((folder / filename for folder in folders if (folder / filename).is_file()), None)
