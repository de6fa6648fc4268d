"""Feeds for a model from `--data`, and the same frames as feeds for the model that it was made from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.graph import Array, Model
from graphfit.preprocessing.arrays import Feed, array_feeds, required_inputs
from graphfit.preprocessing.contract import Contract, scale_warnings
from graphfit.preprocessing.discovery import discover, encoding_of, evident_normalization
from graphfit.preprocessing.encoding import Encoding, real, stored
from graphfit.preprocessing.fitting import fit
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.frames import Frame, picture
from graphfit.preprocessing.image_input import ImageInput, as_image, image_inputs, the_image_input
from graphfit.preprocessing.samples import Arrays, Reader, readers, spread
from graphfit.preprocessing.texts import text_samples
from graphfit.progress import report_progress
from graphfit.wording import few_families

DEFAULT_SAMPLES = 64
#: A file or folder; or feeds, each a mapping from input names to arrays, or the one input's array.
DataSource = StrPath | Iterable[Any]


@dataclass
class Data:
    feeds: list[Feed] = field(default_factory=list)
    original_feeds: list[Feed] = field(default_factory=list)  # The same samples, where an original was given.
    warnings: list[str] = field(default_factory=list)


def load_data(
    model: Model,
    source: DataSource,
    settings: FrameSettings | None = None,
    *,
    original: Model | None = None,
    limit: int = DEFAULT_SAMPLES,
) -> Data:
    """At most `settings.samples` feeds, or else `limit`. Arrays may be for `original` or for `model`."""
    settings = settings or FrameSettings()
    limit = settings.samples or limit
    loader = _Loader(model, original, settings)
    files = spread(_readers(model, source, settings, limit), limit)
    share = -(-limit // len(files))
    feeds: list[Feed] = []
    for done, read in enumerate(files):
        report_progress("Reading data", done, len(files))
        made = [feed for sample in spread(read(), share) for feed in loader.feeds(sample, share)]
        feeds += spread(made, share)
    feeds = list(spread(feeds, limit))
    if blank := list(dict.fromkeys(loader.blank)):
        loader.warnings.append(
            f"--data: nothing varies within {few_families(blank, 3)}, so a check on it shows little; "
            "give samples like those that the model will meet"
        )
    translated = [translate_feed(feed, model, original) for feed in feeds] if original else []
    return Data(feeds, translated, list(dict.fromkeys(loader.warnings)))


def _readers(model: Model, source: DataSource, settings: FrameSettings, limit: int) -> Sequence[Reader]:
    if not isinstance(source, str | PathLike):
        if isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise InputError(f"data: give a path or a list of feeds, not a {type(source).__name__}")
        # An iterator may never end, and may fill the same buffers again.
        feeds = spread(source, limit) if isinstance(source, Sequence) else islice(source, limit)
        samples = [_given_arrays(f"feed {number}", feed) for number, feed in enumerate(feeds, 1)]
        if not samples:
            raise InputError("data: it holds no feeds")
    elif Path(source).suffix.lower() == ".txt" or settings.tokenizer:
        samples = text_samples(model, Path(source), settings.tokenizer, limit)
    else:
        return readers(Path(source), settings)
    return [lambda: samples]


def _given_arrays(name: str, feed: Any) -> Arrays:
    try:
        items = feed.items() if isinstance(feed, Mapping) else [("", feed)]
        return Arrays(name, {key: np.asarray(value).copy() for key, value in items})
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: give an array, or a mapping from input names to arrays") from error


def translate_feed(feed: Feed, source: Model, target: Model, *, is_same_contract: bool = False) -> Feed:
    """A feed of one form of a model as a feed of another: before or after `fix` or `quantize`."""
    if len(source.graph.inputs) != len(target.graph.inputs):
        return feed
    by_name = {tensor.name: tensor for tensor in target.graph.inputs}
    translated = {}
    for given, placed in zip(source.graph.inputs, target.graph.inputs, strict=True):
        if given.name not in feed:
            continue
        wanted, array = by_name.get(given.name, placed), feed[given.name]
        first, second = as_image(given), as_image(wanted)
        if (
            not is_same_contract
            and first
            and second
            and (pair := _encodings((source, first), (target, second)))
        ):
            array = pair[1].encode(pair[0].decode(array))
        elif (given.dtype, given.quantization) != (wanted.dtype, wanted.quantization):
            is_scaled = given.quantization or wanted.quantization
            array = stored(real(array, given), wanted) if is_scaled else array.astype(wanted.dtype)
        translated[wanted.name] = array
    return translated


def _encodings(
    first: tuple[Model, ImageInput], second: tuple[Model, ImageInput]
) -> tuple[Encoding, Encoding] | None:
    """How each of two forms of a model encodes a picture; None if the real values are the same in both."""
    one, other = discover(*first), discover(*second)
    if one.original is None and other.original is None:
        if first[1].layout == second[1].layout:
            return None
        contracts = [one.contract, one.contract]
    else:
        # What was built in is the best account of what the other form takes.
        contracts = [
            mine.contract if mine.original else theirs.original or mine.contract
            for mine, theirs in ((one, other), (other, one))
        ]
    if not any(each.original and each.original.normalization for each in (one, other)):
        shared = encoding_of(first[1], contracts[0]).normalization
        contracts = [replace(contract, normalization=shared) for contract in contracts]
    return encoding_of(first[1], contracts[0]), encoding_of(second[1], contracts[1])


def _is_blank(feed: Feed) -> bool:
    """Inputs of a single value, such as one token, cannot vary and do not count."""
    arrays = [array for array in feed.values() if array.size > 1]
    return bool(arrays) and all((array == array.flat[0]).all() for array in arrays)


def _is_one_colour(frame: Frame) -> bool:
    if frame.format == "rgb":
        return bool((frame.data == frame.data[0, 0]).all())
    luma = frame.data[::2] if frame.format == "yuyv" else frame.data[: frame.width * frame.height]
    return bool(luma.min() == luma.max())


class _Loader:
    def __init__(self, model: Model, original: Model | None, settings: FrameSettings) -> None:
        self.model, self.original, self.settings = model, original, settings
        self.warnings: list[str] = []
        self.blank: list[str] = []  # The files with a sample that holds one value, or one colour.
        self._prepared: tuple[Contract, Encoding] | None = None

    def feeds(self, sample: Frame | Arrays, limit: int) -> Iterator[Feed]:
        if isinstance(sample, Frame):
            yield from self._from_frame(sample)
        elif (pictures := self._pictures(sample)) is not None:
            for array in spread(list(pictures), limit):
                yield from self._from_frame(picture(sample.name, array))
        else:
            for feed in self._from_arrays(sample, limit):
                self.blank += [sample.name] * _is_blank(feed)
                yield feed

    def _from_arrays(self, arrays: Arrays, limit: int) -> list[Feed]:
        if self.original is None:
            return array_feeds(self.model, arrays, limit)
        try:
            if self._has_the_models_types(arrays):
                return array_feeds(self.model, arrays, limit)
            feeds = array_feeds(self.original, arrays, limit)
        except InputError:
            return array_feeds(self.model, arrays, limit)
        return [translate_feed(feed, self.original, self.model) for feed in feeds]

    def _has_the_models_types(self, arrays: Arrays) -> bool:
        types = {array.dtype for array in arrays.by_key.values()}
        own, earlier = (
            {t.dtype for t in required_inputs(m)} for m in (self.model, self.original or self.model)
        )
        return types == own != earlier

    def _pictures(self, arrays: Arrays) -> Array | None:
        """The array as a stack of pictures, if it is bytes in HWC that the input cannot take as is."""
        images = image_inputs(self.model)
        if len(arrays.by_key) != 1 or len(images) != 1 or len(required_inputs(self.model)) != 1:
            return None
        (array,), image = arrays.by_key.values(), images[0]
        if (
            array.dtype != np.uint8
            or array.ndim not in (3, 4)
            or array.shape[-1] not in (1, 3, 4)
            or not array.size
        ):
            return None
        is_ready = image.tensor.dtype == np.uint8 and array.shape[-3:] == (image.tensor.shape or ())[-3:]
        return None if is_ready else array.reshape(-1, *array.shape[-3:])

    def _from_frame(self, frame: Frame) -> Iterator[Feed]:
        contract, encoding = self._prepared = self._prepared or self._prepare()
        tensor, (width, height) = encoding.image.tensor, encoding.image.size
        if width is None or height is None:
            raise InputError(
                f"{self.model.name}: input '{tensor.name}' has no fixed size; give it with --shape"
            )
        self.blank += [frame.name] * _is_one_colour(frame)
        settings = self.settings
        is_ready = (frame.format, frame.width, frame.height) == ("rgb", width, height) and not (
            settings.crop or settings.rotate or settings.flip or (contract.crop_fraction or 1) < 1
        )
        batch = (tensor.shape or (1,))[0] if tensor.rank == 4 else 1
        for pixels in [frame.data] if is_ready else fit(frame, (width, height), contract, settings):
            yield {tensor.name: encoding.encode(np.repeat(pixels[None], batch or 1, axis=0))}

    def _prepare(self) -> tuple[Contract, Encoding]:
        if len(required := required_inputs(self.model)) > 1:
            names = ", ".join(tensor.name for tensor in required)
            raise InputError(
                f"{self.model.name} has several inputs; give --data .npz files with the keys {names}"
            )
        image = the_image_input(self.model)
        found, asked = discover(self.model, image), self.settings.contract
        if found.original and found.original.normalization and asked.normalization:
            self.warnings.append(
                f"{self.model.name} has its preprocessing built in, so its own contract is used"
            )
        contract = found.with_request(asked)
        if self.original is not None and len(earlier := image_inputs(self.original)) == 1:
            contract = contract.filled_from(discover(self.original, earlier[0]).contract)
        if contract.normalization is not None:
            self.warnings += scale_warnings(contract.normalization)
        elif evident_normalization(image) is None:
            self.warnings.append(
                f"nothing says how {self.model.name} is normalised, so pixels are divided by 255; "
                "if that is wrong, give --normalize, or --mean and --std"
            )
        return contract, encoding_of(image, contract)
