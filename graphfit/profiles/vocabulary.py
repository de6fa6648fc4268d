"""The names that each model format defines, for catching a mistyped profile."""

from __future__ import annotations

from functools import cache

TYPE_NAMES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "string", "unknown"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    "float4_e2m1fn",
)


def operator_names(format: str) -> set[str]:
    if format == "onnx":
        # ONNX Runtime has this one in the standard domain.
        return {*_onnx_settings(), "SimplifiedLayerNormalization"}
    return set(_tflite_settings())


def setting_names(format: str, ops: list[str]) -> set[str] | None:
    """The attributes and inputs of any of the operators (of all, if none is given); None if not known."""
    known = _onnx_settings() if format == "onnx" else _tflite_settings()
    if any(op not in known for op in ops):
        return None
    return {name for op in ops or known for name in known[op]}


@cache
def _onnx_settings() -> dict[str, set[str]]:
    from onnx.defs import get_all_schemas_with_history

    settings: dict[str, set[str]] = {}
    for schema in get_all_schemas_with_history():
        if not schema.domain:
            names = settings.setdefault(schema.name, set())
            names.update(schema.attributes, (each.name for each in schema.inputs))
    return settings


@cache
def _tflite_settings() -> dict[str, set[str]]:
    from graphfit.formats.tflite.operators import INPUT_ALIASES, INPUT_NAMES, options_table
    from graphfit.formats.tflite.schema import BUILTINS, TABLES

    return {
        op: {"input", *INPUT_ALIASES, *INPUT_NAMES.get(op, ()), *TABLES.get(options_table(op) or "", ())}
        for op in BUILTINS
    }
