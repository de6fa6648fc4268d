"""Record a model's new contract wherever the old one was stated, so that nobody normalises twice."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphfit.errors import InputError
from graphfit.files import read_json, write_text
from graphfit.formats.tflite import metadata_entries, set_metadata_entry
from graphfit.graph import Model
from graphfit.preprocessing.contract import RAW, Contract
from graphfit.preprocessing.discovery import EDGEFIRST, HUGGING_FACE, TFLITE, ULTRALYTICS, Discovery, discover
from graphfit.preprocessing.image_input import ImageInput, image_inputs, takes_pixels
from graphfit.preprocessing.sources import edgefirst, hugging_face, tflite_metadata
from graphfit.preprocessing.sources.embedded import write_embedded


@dataclass
class Sidecars:
    """The new text of the files that lay beside the original, by their old paths."""

    documents: dict[Path, dict[str, Any]] = field(default_factory=dict)

    def write(self, output: Path) -> list[str]:
        """Put them beside `output`, unless that would overwrite another model's. Returns warnings."""
        warnings = []
        for old, document in self.documents.items() if output.is_file() else ():
            path = output.with_name(old.name)
            if path.exists() and not _is_written_for(path, output):
                warnings.append(
                    f"{path} is left as it was, since it describes another model; {output.name} has its new "
                    f"{old.name} embedded. Write to another folder to get the file too"
                )
                continue
            ours = {**document.get(edgefirst.OURS, {}), "schema": edgefirst.OUR_SCHEMA, "model": output.name}
            write_text(path, json.dumps(document | {edgefirst.OURS: ours}, indent=2) + "\n", update=True)
        return warnings


def record(
    model: Model, found: Discovery, image: ImageInput, contract: Contract, original: Contract | None
) -> Sidecars:
    """Embed the contract of `image`, which stands where `found.image` stood."""
    sidecars = Sidecars()
    embedded: dict[str, dict[str, Any]] = {}
    for statement in found.statements:
        if statement.form == TFLITE:
            _update_tflite_metadata(model, image, contract)
        elif statement.form == ULTRALYTICS and "channels" in model.metadata:
            model.metadata["channels"] = str(image.channels)
        elif statement.document is not None:
            if statement.form == HUGGING_FACE:
                document = hugging_face.updated(statement.document, contract, image)
            else:
                document = edgefirst.updated(statement.document, contract, image, original)
            embedded.setdefault(statement.form, document)
            if statement.path is not None:
                sidecars.documents[statement.path] = document
    # Only this form can say everything, and it travels with the file.
    embedded.setdefault(EDGEFIRST, edgefirst.updated({}, contract, image, original))
    for form, document in embedded.items():
        write_embedded(model, form, document)
    return sidecars


def shows_raw_pixels(model: Model) -> bool:
    """Whether only the model's first nodes tell that it takes pixels from 0 to 255."""
    images = image_inputs(model)
    return len(images) == 1 and images[0].tensor.is_float and takes_pixels(images[0])


def state_raw_pixels(model: Model) -> None:
    """Embed that fact, once those nodes are folded away. A later command would else divide by 255."""
    if shows_raw_pixels(model) or len(images := image_inputs(model)) != 1:
        return
    if all(statement.form != EDGEFIRST for statement in discover(model, images[0]).statements):
        write_embedded(model, EDGEFIRST, edgefirst.updated({}, Contract(normalization=RAW), images[0], None))


def _update_tflite_metadata(model: Model, image: ImageInput, contract: Contract) -> None:
    name, index = tflite_metadata.NAME, model.graph.inputs.index(image.tensor)
    data = tflite_metadata.updated(metadata_entries(model)[name], index, contract, f"{model.name}: {name}")
    set_metadata_entry(model, name, data)


def _is_written_for(path: Path, output: Path) -> bool:
    try:
        return bool(read_json(path)[edgefirst.OURS]["model"] == output.name)
    except (InputError, KeyError, TypeError):
        return False
