"""The scheme that `quantize` asks of a quantiser."""

from dataclasses import dataclass

from graphfit.errors import InputError
from graphfit.preprocessing.contract import choice
from graphfit.profiles.schema import Profile

ACTIVATIONS = {"onnx": ("uint8", "int8", "uint16", "int16"), "tflite": ("int8", "int16")}
WEIGHTS = {"onnx": ("int8", "uint8", "int16", "uint16", "int4"), "tflite": ("int8", "int4")}
CALIBRATIONS = {"onnx": ("minmax", "percentile", "entropy"), "tflite": ("minmax",)}
FLOAT = "float"


@dataclass(frozen=True)
class Scheme:
    form: str
    activations: str
    weights: str
    per_channel: bool
    symmetric_activations: bool
    symmetric_weights: bool
    calibration: str
    #: What a layer that `activations` harm may be raised to: a 16-bit type, or FLOAT.
    wide: str | None = None
    #: A decoder's first token has activations a thousand times those of the others.
    has_outliers: bool = False

    def __str__(self) -> str:
        granularity = "per-channel" if self.per_channel else "per-tensor"
        form = {"qdq": "QDQ, ", "qoperator": "QOperator, ", "dynamic": "dynamic, "}.get(self.form, "")
        return f"{form}{self.activations} activations, {granularity} {self.weights} weights"


def scheme_for(
    profile: Profile, activations: str | None = None, calibration: str = "minmax", weights: str | None = None
) -> Scheme:
    """The profile's first choice of everything that the quantiser of its format can make."""
    stated, model_format = profile.quantization, profile.format
    usable = [name for name in stated.activations if name in ACTIVATIONS[model_format]]
    storable = [name for name in stated.weights if name in WEIGHTS[model_format]]
    if not usable or not storable or not stated.forms:
        raise InputError(
            f"{profile.name} names no quantisation scheme for {model_format} models. To quantise "
            "anyway, extend its profile with a [quantization] table of activations and weights"
        )
    chosen = choice(activations or usable[0], usable, f"--activations for {profile.name}")
    weights = choice(weights or storable[0], storable, f"--weights for {profile.name}")
    form = stated.forms[0] if model_format == "onnx" else "tflite"
    wider = chosen.replace("8", "16") if form in ("qdq", "tflite") else None
    wide = wider if wider in usable else None if stated.integer_only else FLOAT
    return Scheme(
        form=form,
        activations=chosen,
        weights=weights,
        per_channel=stated.per_channel,
        symmetric_activations=stated.symmetric_activations or (model_format, chosen) == ("tflite", "int16"),
        symmetric_weights=stated.symmetric_weights or weights.startswith("int"),
        calibration=choice(
            calibration, CALIBRATIONS[model_format], f"--calibration for {model_format} models"
        ),
        wide=None if wide == chosen or form == "dynamic" else wide,
    )
