"""TFLite (LiteRT) models. Every lint imports this, so the reader and the writer are left out of it."""

from graphfit.formats.tflite.metadata import appended_files, metadata_entries, set_metadata_entry
from graphfit.formats.tflite.source import default_shape, is_sparse, is_variable, signatures

__all__ = [
    "appended_files",
    "default_shape",
    "is_sparse",
    "is_variable",
    "metadata_entries",
    "set_metadata_entry",
    "signatures",
]
