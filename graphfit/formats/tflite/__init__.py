"""TFLite (LiteRT) models. The writer, builder and archives are modules that lint never loads."""

from graphfit.formats.tflite.metadata import appended_files, metadata_entries, set_metadata_entry
from graphfit.formats.tflite.reader import read_tflite
from graphfit.formats.tflite.source import default_shape, is_sparse, is_variable, signatures

__all__ = [
    "appended_files",
    "default_shape",
    "is_sparse",
    "is_variable",
    "metadata_entries",
    "read_tflite",
    "set_metadata_entry",
    "signatures",
]
