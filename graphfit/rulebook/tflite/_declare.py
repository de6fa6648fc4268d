"""Declare TFLite rules."""

from functools import partial

from graphfit.rewrite import Kind, rule

exact = partial(rule, formats=("tflite",))
cure = partial(rule, formats=("tflite",), cures_only=True)
approximate = partial(rule, formats=("tflite",), cures_only=True, kind=Kind.APPROXIMATE)
