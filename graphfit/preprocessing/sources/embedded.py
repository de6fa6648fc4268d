"""JSON documents inside a model: metadata entries in ONNX, members of the appended archive in TFLite."""

import ast
import json
from typing import Any

from graphfit.errors import InputError
from graphfit.formats.tflite import appended_files
from graphfit.graph import Model


def read_embedded(model: Model, filename: str) -> dict[str, Any] | None:
    text = (
        appended_files(model).get(filename)
        if model.format == "tflite"
        else model.metadata.get(_key(model, filename))
    )
    if text is None:
        return None
    origin = f"{model.name}: the embedded {filename}"
    try:
        return as_object(json.loads(text), origin)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid JSON: {error}") from error


def write_embedded(model: Model, filename: str, document: dict[str, Any]) -> None:
    if model.format == "tflite":
        appended_files(model)[filename] = json.dumps(document).encode()
    else:
        model.metadata[_key(model, filename)] = json.dumps(document)


def exporter_metadata(model: Model) -> dict[str, Any]:
    """An exporter's free-form entries. In TFLite, Ultralytics writes them as JSON or as a Python literal."""
    if model.format != "tflite":
        return dict(model.metadata)
    files = appended_files(model)
    text = (files.get("metadata.json") or files.get("temp_meta.txt") or b"").decode(errors="replace")
    for parse in (json.loads, ast.literal_eval):
        try:
            return dict(parse(text))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    return {}


def as_object(value: object, origin: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{origin}: expected a JSON object")
    return value


def _key(model: Model, filename: str) -> str:
    return filename if filename in model.metadata else filename.removesuffix(".json")
