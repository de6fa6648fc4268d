"""A model's metadata entries, such as TFLITE_METADATA, and the files appended to it. Edits are written."""

from graphfit.formats.tflite.source import ModelSource
from graphfit.graph import Model


def metadata_entries(model: Model) -> dict[str, bytes]:
    source: ModelSource = model.source
    return {name: bytes(data or b"") for name, data in source.metadata}


def set_metadata_entry(model: Model, name: str, content: bytes | None) -> None:
    """Add or replace an entry; None removes it."""
    source: ModelSource = model.source
    names = [key for key, _ in source.metadata]
    place = names.index(name) if name in names else len(names)
    source.metadata = [entry for entry in source.metadata if entry[0] != name]
    if content is not None:
        source.metadata.insert(place, (name, memoryview(content)))


def appended_files(model: Model) -> dict[str, bytes]:
    """The members of the zip archive at the end of the file. Change the dictionary to change them."""
    source: ModelSource = model.source
    if source.files is None:
        from graphfit.formats.tflite.archive import ends_in_archive, read_archive

        source.files = read_archive(source.data, model.name) if ends_in_archive(source.data) else {}
    return source.files
