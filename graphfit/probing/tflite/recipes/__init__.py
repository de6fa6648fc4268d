"""One recipe for each family of TFLite operators. Importing this package registers them all."""

from graphfit.probing.tflite.recipes import elementwise, indexing, movement, recurrent, reduction, weighted

__all__ = ["elementwise", "indexing", "movement", "recurrent", "reduction", "weighted"]
