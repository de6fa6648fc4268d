"""The frames that a benchmark feeds, and how the device is to turn them into the model's input."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.graph import Array, Model
from graphfit.preprocessing.contract import ALPHA, CHANNELS, Contract
from graphfit.preprocessing.discovery import discover, encoding_of
from graphfit.preprocessing.encoding import Encoding
from graphfit.preprocessing.feeds import load_data
from graphfit.preprocessing.fitting import DEFAULT_PAD
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.frames import BYTES_PER_TWO_PIXELS, Frame
from graphfit.preprocessing.image_input import image_inputs
from graphfit.preprocessing.samples import readers, spread
from graphfit.runtimes.placement import Values
from graphfit.shapes import format_shape
from graphfit.validation.feeds import RANGES, CannotFeed, Sizes, make_feed
from graphfit.validation.specs import input_specs

#: Enough that a frame is not still in the cache when its turn comes again, and few enough to send.
RING = 4


@dataclass
class Workload:
    feeds: list[Values]
    #: For the worker: the frames, the tables that encode them, and any resize. None for plain tensors.
    image: dict[str, Any] | None = None
    preprocessing: str = "a copy into the input buffers"
    warnings: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> dict[str, str]:
        return {
            name: f"{format_shape(value.shape)} {value.dtype.name}" for name, value in self.feeds[0].items()
        }


def make_workload(model: Model, data: StrPath | None, frames: FrameSettings, can_resize: bool) -> Workload:
    if data is None:
        workload = Workload(_generated(model))
    else:
        loaded = load_data(model, data, frames, limit=RING)
        shapes = [{name: value.shape for name, value in feed.items()} for feed in loaded.feeds]
        alike = [feed for feed, each in zip(loaded.feeds, shapes, strict=True) if each == shapes[0]]
        workload = Workload(alike, warnings=loaded.warnings)
    images = image_inputs(model)
    if len(images) != 1 or len(workload.feeds[0]) != 1 or images[0].channels == 1:
        if data is None and frames.size:
            raise InputError(f"{model.name}: --frame-size needs a model whose only input is a colour picture")
        return workload
    if (found := discover(model, images[0])).takes_camera_frames:
        return workload
    contract = frames.contract.filled_from(found.contract)
    encoding = encoding_of(images[0], contract)
    name, shape = images[0].tensor.name, workload.feeds[0][images[0].tensor.name].shape
    height, width = shape[-2:] if images[0].layout == "nchw" else shape[-3:-1]
    if data is None:
        pixels = _noise((height, width, 3))
    else:
        decoded = (encoding.decode(feed[name])[0] for feed in workload.feeds)
        pixels = [np.clip(np.rint(each), 0, 255).astype(np.uint8) for each in decoded]
    workload.image = {
        "input": name,
        "layout": images[0].layout,
        "tables": _tables(encoding),
        "frames": pixels,
        "resize": None,
    }
    target = f"{encoding.color.upper()} {images[0].layout.upper()} {images[0].tensor.type_name}"
    steps = f"{target}, normalisation {encoding.normalization}"
    workload.preprocessing = f"RGB bytes at {width}x{height} to {steps}"
    camera = _camera_frames(data, frames)
    if camera and (camera[0].format, camera[0].width, camera[0].height) != ("rgb", width, height):
        if can_resize and frames.tile is None and contract.resize != "crop":
            workload.image |= {
                "frames": [each.data for each in camera],
                "resize": _resize(camera[0], (width, height), contract, frames),
            }
            source = f"{camera[0].format.upper()} at {camera[0].width}x{camera[0].height}"
            workload.preprocessing = (
                f"{source}, {contract.resize or 'stretch'} to {width}x{height} (edgefirst-image), to {steps}"
            )
        else:
            cause = (
                "tiles and centre crops are cut beforehand"
                if can_resize
                else "the device has no edgefirst-image"
            )
            workload.warnings.append(f"the frames' conversion and resize are not in the times: {cause}")
    return workload


def _generated(model: Model) -> list[Values]:
    specs = input_specs(model)
    for spec in specs:
        unknown = [
            axis for axis, size in enumerate(spec.shape or ()) if size is None and axis not in spec.batch_axes
        ]
        is_stored = spec.stored_shape and all(spec.stored_shape[axis] > 1 for axis in unknown)
        if spec.is_sequence or spec.dtype is None:
            raise InputError(f"{model.name}: input '{spec.name}' is not a tensor, and cannot be benchmarked")
        if not spec.has_default and (spec.shape is None or (unknown and not is_stored)):
            raise InputError(
                f"{model.name}: the time depends on the size of input '{spec.name}' "
                f"({format_shape(spec.shape)}); give it with --shape"
            )
    try:
        # The same trial with other seeds would do, but flags and branches must stay as they are.
        first = make_feed(specs, 0, Sizes(1, 1, as_stored=True)).values
        others = [
            make_feed(specs, turn * len(RANGES), Sizes(1, 1, as_stored=True)).values
            for turn in range(1, RING)
        ]
    except CannotFeed as error:
        raise InputError(f"{model.name}: {error}") from error
    return [
        first,
        *({name: first[name] if each.size == 1 else each for name, each in feed.items()} for feed in others),
    ]


def _noise(shape: tuple[int, ...]) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, shape, np.uint8) for _ in range(RING)]


def _tables(encoding: Encoding) -> list[tuple[int, Array]] | None:
    """For each channel of the input: the pixel's channel that it comes from, and its value for each byte.

    None where the bytes go in as they are.
    """
    ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 1, 256, 3)
    tables = replace(encoding, image=replace(encoding.image, layout="nhwc")).encode(ramp).reshape(256, -1)
    is_plain = encoding.color == "rgb" and encoding.image.layout == "nhwc" and tables.dtype == np.uint8
    if is_plain and np.array_equal(tables, ramp[0, 0]):
        return None
    sources = [0 if source == ALPHA else source for source in CHANNELS[encoding.color]]
    return [(source, tables[:, channel].copy()) for channel, source in enumerate(sources)]


def _camera_frames(data: StrPath | None, settings: FrameSettings) -> list[Frame]:
    """Frames of one size and format, as a camera gives them."""
    if data is None:
        if settings.size is None:
            return []
        (width, height), format = settings.size, settings.frame_format or "rgb"
        length = width * height * BYTES_PER_TWO_PIXELS.get(format, 6) // 2
        return [Frame("noise", format, width, height, each) for each in _noise((length,))]
    samples = [
        sample for read in spread(readers(Path(data), settings), RING) for sample in spread(read(), RING)
    ]
    found = [sample for sample in samples if isinstance(sample, Frame)]
    kinds = [(frame.format, frame.width, frame.height) for frame in found]
    return [frame for frame, kind in zip(found, kinds, strict=True) if kind == kinds[0]][:RING]


def _resize(
    frame: Frame, size: tuple[int, int], contract: Contract, settings: FrameSettings
) -> dict[str, Any]:
    pad = [round(value) for value in contract.pad or DEFAULT_PAD]
    return {
        "format": frame.format,
        "frame_size": (frame.width, frame.height),
        "size": size,
        "crop": settings.region,
        "rotate": settings.rotate % 360,
        "flip": settings.flip,
        "interpolation": "nearest" if contract.interpolation == "nearest" else "bilinear",
        "pad": pad if contract.resize == "letterbox" else None,
    }
