"""The scheme that `quantize` asks of a quantiser."""

from dataclasses import dataclass

from graphfit.errors import InputError
from graphfit.preprocessing.contract import choice
from graphfit.profiles.schema import Profile

ACTIVATIONS = {"onnx": ("uint8", "int8", "uint16", "int16"), "tflite": ("int8", "int16")}
WEIGHTS = {"onnx": ("int8", "uint8", "int16", "uint16"), "tflite": ("int8", "int4")}
CALIBRATIONS = {"onnx": ("minmax", "percentile", "entropy"), "tflite": ("minmax",)}


@dataclass(frozen=True)
class Scheme:
    form: str
    activations: str
    weights: str
    per_channel: bool
    symmetric_activations: bool
    symmetric_weights: bool
    calibration: str

    def __str__(self) -> str:
        granularity = "per-channel" if self.per_channel else "per-tensor"
        form = {"qdq": "QDQ, ", "qoperator": "QOperator, ", "dynamic": "dynamic, "}.get(self.form, "")
        return f"{form}{self.activations} activations, {granularity} {self.weights} weights"


def scheme_for(profile: Profile, activations: str | None = None, calibration: str = "minmax") -> Scheme:
    """The profile's first choice of everything that the quantiser of its format can make."""
    stated, model_format = profile.quantization, profile.format
    usable = [name for name in stated.activations if name in ACTIVATIONS[model_format]]
    weights = next((name for name in stated.weights if name in WEIGHTS[model_format]), None)
    if not usable or weights is None or not stated.forms:
        raise InputError(
            f"{profile.name} names no quantisation scheme for {model_format} models. To quantise "
            "anyway, extend its profile with a [quantization] table of activations and weights"
        )
    chosen = (
        usable[0] if activations is None else choice(activations, usable, f"--activations for {profile.name}")
    )
    return Scheme(
        form=stated.forms[0] if model_format == "onnx" else "tflite",
        activations=chosen,
        weights=weights,
        per_channel=stated.per_channel,
        symmetric_activations=stated.symmetric_activations or (model_format, chosen) == ("tflite", "int16"),
        symmetric_weights=stated.symmetric_weights or weights.startswith("int"),
        calibration=choice(
            calibration, CALIBRATIONS[model_format], f"--calibration for {model_format} models"
        ),
    )
