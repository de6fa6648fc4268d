"""Hugging Face's `preprocessor_config.json`, whose mean and std apply after the pixels are rescaled."""

from typing import Any

from graphfit.errors import InputError
from graphfit.preprocessing.contract import Contract, Normalization, triple
from graphfit.preprocessing.image_input import ImageInput

Document = dict[str, Any]
IMAGE_KEYS = ("image_mean", "image_std", "do_rescale", "rescale_factor", "image_processor_type", "do_resize")
PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area", 5: "hamming"}
# At this size and above, ConvNeXt's processor stretches the picture and ignores `crop_pct`.
CONVNEXT_STRETCHES_FROM = 384


def read(document: Document, origin: str) -> Contract:
    if not any(key in document for key in IMAGE_KEYS):
        return Contract()  # A processor of sound or text.
    flipped = _flag(document, "do_flip_channel_order", origin) or _flag(document, "do_flip_channels", origin)
    normalization = _normalization(document, origin)
    known = Contract(
        normalization=normalization,
        color="bgr" if flipped else None,
        interpolation=_filter(document.get("resample"), origin),
    )
    return known.filled_from(_geometry(document, normalization, origin))


def updated(document: Document, contract: Contract, image: ImageInput) -> Document:
    changes: Document = {}
    normalization = contract.normalization
    if normalization is not None and not normalization.is_near(_normalization(document, "")):
        changes |= {"do_rescale": False, "do_normalize": normalization.preset != "raw"}
        changes |= {"image_mean": list(normalization.mean), "image_std": list(normalization.std)}
    flips = [key for key in ("do_flip_channel_order", "do_flip_channels") if key in document]
    if flips or contract.color == "bgr":
        changes |= dict.fromkeys(flips or ["do_flip_channel_order"], contract.color == "bgr")
    if image.layout == "nhwc" or "data_format" in document:
        changes["data_format"] = "channels_last" if image.layout == "nhwc" else "channels_first"
    return document | changes


def _normalization(document: Document, origin: str) -> Normalization:
    factor, offset = 1.0, 0.0
    if _flag(document, "do_rescale", origin, default=True):
        factor = _positive(document.get("rescale_factor", 1 / 255), f"{origin}: rescale_factor")
        offset = float(_flag(document, "rescale_offset", origin))
    scaled = Normalization()
    if _flag(document, "do_normalize", origin, default="image_mean" in document or "image_std" in document):
        scaled = Normalization.of(document.get("image_mean"), document.get("image_std"), f"{origin}: image_")
    mean = [round((value + offset) / factor, 6) for value in scaled.mean]
    return Normalization.of(mean, [round(value / factor, 6) for value in scaled.std], f"{origin}: image_")


def _geometry(document: Document, normalization: Normalization, origin: str) -> Contract:
    size, crop = document.get("size"), document.get("crop_size")
    if document.get("crop_pct") is not None:
        if _edge(size, f"{origin}: size") >= CONVNEXT_STRETCHES_FROM:
            return Contract(resize="stretch")
        return Contract(
            resize="crop", crop_fraction=min(1.0, _positive(document["crop_pct"], f"{origin}: crop_pct"))
        )
    if _flag(document, "do_center_crop", origin) and size and crop:
        fraction = _edge(crop, f"{origin}: crop_size") / _edge(size, f"{origin}: size")
        return Contract(resize="crop", crop_fraction=min(1.0, fraction))
    keeps_aspect = isinstance(size, dict) and ("longest_edge" in size or "max_height" in size)
    if keeps_aspect and _flag(document, "do_pad", origin):
        # These processors pad with 0 after normalising, which is the mean as a pixel.
        return Contract(resize="letterbox", placement="topleft", pad=triple(normalization.mean, origin))
    return Contract(resize="stretch")


def _filter(resample: object, origin: str) -> str | None:
    names = [name for code, name in PILLOW_FILTERS.items() if resample in (code, name, name.upper())]
    if resample is not None and not names:
        raise InputError(f"{origin}: resample must be one of Pillow's filters, 0 to 5, not {resample!r}")
    return names[0] if names else None


def _edge(size: object, origin: str) -> float:
    sizes = list(size.values()) if isinstance(size, dict) else size if isinstance(size, list) else [size]
    return min((_positive(value, origin) for value in sizes if value is not None), default=1.0)


def _positive(value: object, origin: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e9:
        raise InputError(f"{origin} must be a number above 0, not {value!r}")
    return float(value)


def _flag(document: Document, key: str, origin: str, default: bool = False) -> bool:
    value = document.get(key)
    if value is not None and not isinstance(value, bool):
        raise InputError(f"{origin}: {key} must be true or false, not {value!r}")
    return default if value is None else value
