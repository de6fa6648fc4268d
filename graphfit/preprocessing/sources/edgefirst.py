"""`edgefirst.json`, schema 2. graphfit keeps what that schema has no field for under its own key."""

from dataclasses import replace
from typing import Any

from graphfit.errors import InputError
from graphfit.preprocessing.contract import (
    CAMERA_COLOR,
    CHANNELS,
    PLACEMENTS,
    PRESETS,
    RESIZES,
    Contract,
    Normalization,
    Triple,
    choice,
    triple,
)
from graphfit.preprocessing.image_input import ImageInput

Document = dict[str, Any]
OURS = "graphfit"
OUR_SCHEMA = 1
FILTERS = ("bilinear", "nearest", "bicubic", "area")
#: The words of `validation.preprocessing`.
METHODS = {"resize": "stretch", "letterbox": "letterbox"}


def read(document: Document, origin: str) -> Contract:
    section = _table(document, "input", f"{origin}: ")
    stated = _contract(section, _ours(document, origin), f"{origin}: input.")
    # Most models say it only here.
    validation, inside = _table(document, "validation", f"{origin}: "), f"{origin}: validation."
    normalization = stated.normalization or _normalization(
        validation.get("normalization"), f"{inside}normalization"
    )
    resize = stated.resize or METHODS.get(_word(validation, "preprocessing", tuple(METHODS), inside) or "")
    return replace(stated, normalization=normalization, resize=resize)


def read_original(document: Document, origin: str) -> Contract | None:
    """The contract that the model had before graphfit built it in."""
    section = _table(_ours(document, origin), "original_input", f"{origin}: {OURS}.")
    return _contract(section, {}, f"{origin}: {OURS}.original_input.") if section else None


def updated(document: Document, contract: Contract, image: ImageInput, original: Contract | None) -> Document:
    """The document with a new contract, and every other entry as it was."""
    section = {**(document.get("input") or {})}
    section |= _section(contract, section.get("preprocessing") or {})
    names = (
        ["num_features", "height", "width"] if image.layout == "nchw" else ["height", "width", "num_features"]
    )
    # The schema wants whole numbers. A dynamic batch is 1, and a dynamic picture size 0.
    sizes = [size or int(axis < image.tensor.rank - 3) for axis, size in enumerate(image.tensor.shape or ())]
    section["shape"] = sizes
    section["dshape"] = [
        {name: size} for name, size in zip(["batch", *names][-len(sizes) :], sizes, strict=True)
    ]
    restated = {
        "dtype": image.tensor.type_name,
        "input_channels": image.channels,
        "color_adaptor": contract.color,
    }
    section |= {key: value for key, value in restated.items() if key in section or key == "dtype"}

    ours = {**(document.get(OURS) or {}), "schema": OUR_SCHEMA}
    if contract.resize == "crop":
        ours |= {"resize": "crop", "crop_fraction": contract.crop_fraction or 1.0}
    if original is not None:
        first = (read_original(document, OURS) or Contract()).filled_from(original)
        ours["original_input"] = _section(first, {})
    changed = {"input": section, OURS: ours}
    if document.get("validation"):
        changed["validation"] = _validation(document["validation"], contract)
    return {**(document or {"schema_version": 2}), **changed}


def _validation(section: Document, contract: Contract) -> Document:
    """It knows only presets. Another normalisation is left to `input.preprocessing`, rather than stale."""
    section = dict(section)
    if contract.normalization is not None:
        section.pop("normalization", None)
        if preset := contract.normalization.preset:
            section["normalization"] = preset
    if contract.resize is not None and "preprocessing" in section:
        section["preprocessing"] = "letterbox" if contract.resize == "letterbox" else "resize"
    return section


def _section(contract: Contract, steps: Document) -> Document:
    steps = dict(steps)
    if (normalization := contract.normalization) is not None:
        explicit = {"mean": list(normalization.mean), "std": list(normalization.std)}
        steps["normalization"] = normalization.preset or explicit
    if contract.resize is not None:
        steps["resize"] = "letterbox" if contract.resize == "letterbox" else "stretch"
    if contract.interpolation in FILTERS:
        steps["interpolation"] = contract.interpolation
    box = {**(steps.get("letterbox") or {})}
    if contract.placement is not None:
        box["placement"] = contract.placement
    if contract.pad is not None:
        box |= {"pad": list(contract.pad), "pad_space": "pixel"}
    if box:
        steps["letterbox"] = box
    return {"preprocessing": steps} | ({"cameraadaptor": contract.color} if contract.color else {})


def _contract(section: Document, ours: Document, origin: str) -> Contract:
    steps = _table(section, "preprocessing", origin)
    inside = f"{origin}preprocessing."
    box = _table(steps, "letterbox", inside)
    normalization = _normalization(steps.get("normalization"), f"{inside}normalization")
    color_key = "cameraadaptor" if "cameraadaptor" in section else "color_adaptor"
    fraction = ours.get("crop_fraction")
    if fraction is not None and not (isinstance(fraction, int | float) and 0 < fraction <= 1):
        raise InputError(f"{origin.removesuffix('input.')}{OURS}.crop_fraction must be above 0 and at most 1")
    return Contract(
        normalization=normalization,
        color=_word(section, color_key, (*CHANNELS, CAMERA_COLOR), origin),
        resize=_word(ours, "resize", RESIZES, origin) or _word(steps, "resize", RESIZES, inside),
        interpolation=_word(steps, "interpolation", FILTERS, inside),
        placement=_word(box, "placement", PLACEMENTS, f"{inside}letterbox."),
        pad=_pad(box, normalization or PRESETS["unsigned"], f"{inside}letterbox."),
        crop_fraction=fraction,
    )


def _normalization(value: object, origin: str) -> Normalization | None:
    if value is None:
        return None
    if isinstance(value, dict):
        return Normalization.of(value.get("mean"), value.get("std"), f"{origin}.")
    return PRESETS[choice(value, PRESETS, origin)]


def _pad(box: Document, normalization: Normalization, origin: str) -> Triple | None:
    if box.get("pad") is None:
        return None
    pad = triple(box["pad"], f"{origin}pad")
    if _word(box, "pad_space", ("pixel", "normalized"), origin) != "normalized":
        return pad
    return triple(
        [m + s * p for m, s, p in zip(normalization.mean, normalization.std, pad, strict=True)], origin
    )


def _ours(document: Document, origin: str) -> Document:
    ours = _table(document, OURS, f"{origin}: ")
    if ours.get("schema", OUR_SCHEMA) != OUR_SCHEMA:
        raise InputError(f"{origin}: {OURS}.schema is {ours['schema']}; upgrade graphfit to read it")
    return ours


def _table(parent: Document, key: str, origin: str) -> Document:
    value = parent.get(key)
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{origin}{key} must be a JSON object")
    return value or {}


def _word(parent: Document, key: str, valid: tuple[str, ...], origin: str) -> str | None:
    return None if parent.get(key) is None else choice(parent[key], valid, f"{origin}{key}")
