"""Measure how far two outputs are apart. Whether that is acceptable is decided elsewhere."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from graphfit.graph import Array, Quantization

#: Stands for no noise at all, since JSON has no infinity.
BEST_SQNR_DB = 300.0


@dataclass(frozen=True)
class OutputError:
    """The worst over all trials, in real values where the output is quantised."""

    name: str
    max_abs: float
    #: The largest error as a share of the same trial's peak.
    relative: float
    cosine: float
    sqnr_db: float
    #: The share of rows whose largest class is the same. None if the output has no axis of classes.
    top1: float | None = None
    #: A difference that no distance describes: in shape, or in where the NaNs and infinities are.
    mismatch: str | None = None
    #: For an output that is a concatenation, the same for each of its parts, over all trials at once.
    parts: tuple["OutputError", ...] = ()
    #: The cosine and SQNR of all trials at once. Only where a task's figure answers for single samples.
    overall: tuple[float, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "parts": [part.to_dict() for part in self.parts],
            "overall": self.overall and list(self.overall),
        }


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or "float" in array.dtype.name


def leaves(value: Any) -> Iterator[Array]:
    """The arrays of an output, which in ONNX may be a sequence, a map or an empty optional."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    elif isinstance(value, Mapping):
        yield np.array(list(value))
        values = np.array(list(value.values()))
        yield values.astype(np.float32) if values.dtype == np.float64 else values
    elif value is not None:
        yield np.asarray(value)


def structure_fault(want: Sequence[Array], got: Sequence[Array]) -> str | None:
    if len(want) != len(got):
        return f"has {len(got)} items instead of {len(want)}"
    for old, new in zip(want, got, strict=True):
        if old.shape != new.shape:
            return f"has shape {list(new.shape)} instead of {list(old.shape)}"
    return None


def dequantized(value: Any, quantization: Quantization | None) -> Any:
    if quantization is None or not isinstance(value, np.ndarray) or value.dtype.kind not in "iu":
        return value
    along = [-1 if axis == quantization.axis else 1 for axis in range(value.ndim)]
    shape = along if len(quantization.scales) > 1 else []
    scales, zeros = np.reshape(quantization.scales, shape), np.reshape(quantization.zero_points, shape)
    return (value.astype(np.float64) - zeros) * scales


def measure(name: str, pairs: Sequence[tuple[Any, Any]], channel_axis: int = 1) -> OutputError:
    """`pairs` holds the expected and the actual value of one output, for each trial."""
    errors = [_measure_one(name, want, got, channel_axis) for want, got in pairs]
    agreements = [error.top1 for error in errors if error.top1 is not None]
    return OutputError(
        name,
        max_abs=max(error.max_abs for error in errors),
        relative=max(error.relative for error in errors),
        cosine=min(error.cosine for error in errors),
        sqnr_db=min(error.sqnr_db for error in errors),
        top1=sum(agreements) / len(agreements) if agreements else None,
        mismatch=next((error.mismatch for error in errors if error.mismatch), None),
    )


def _measure_one(name: str, want: Any, got: Any, channel_axis: int) -> OutputError:
    olds, news = list(leaves(want)), list(leaves(got))
    if fault := structure_fault(olds, news):
        return OutputError(name, 0.0, 1.0, 0.0, 0.0, mismatch=fault)
    pairs = list(zip(olds, news, strict=True))
    numbers = [(old, new) for old, new in pairs if old.dtype.kind not in "OSU"]
    mismatch = None
    if any(old.dtype.kind in "OSU" and not np.array_equal(old, new) for old, new in pairs):
        mismatch = "has different text"
    top1 = _top1(*numbers[0], channel_axis) if len(numbers) == 1 else None
    if all(np.array_equal(old, new) for old, new in numbers):  # This spares the copies in float64.
        return OutputError(name, 0.0, 0.0, 1.0, BEST_SQNR_DB, top1, mismatch)
    old, new = (_flat([pair[side] for pair in numbers]) for side in (0, 1))
    finite = np.isfinite(old) & np.isfinite(new)
    if not finite.all():
        if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
            mismatch = "has NaN or infinity in other places"
        old, new = old[finite], new[finite]
    peak, error = (float(np.abs(each).max(initial=0)) for each in (old, old - new))
    if error == 0:
        return OutputError(name, 0.0, 0.0, 1.0, BEST_SQNR_DB, top1, mismatch)
    scale = max(peak, error)  # Keeps the squares in range.
    old, new = old / scale, new / scale
    signal, noise, energy = float(old @ old), float((old - new) @ (old - new)), float(new @ new)
    cosine = float(old @ new) / math.sqrt(signal * energy) if signal * energy else 0.0
    sqnr = 10 * math.log10(signal / noise) if signal and noise else -BEST_SQNR_DB if noise else BEST_SQNR_DB
    return OutputError(name, error, error / peak if peak else 1.0, min(cosine, 1.0), sqnr, top1, mismatch)


def _flat(arrays: list[Array]) -> Array:
    parts = [np.stack([each.real, each.imag]) if each.dtype.kind == "c" else each for each in arrays]
    return np.concatenate([np.empty(0), *(each.astype(np.float64).ravel() for each in parts)])


def _top1(old: Array, new: Array, channel_axis: int) -> float | None:
    if not is_float(old) or old.size == 0 or old.ndim == 0:
        return None
    axis = channel_axis if old.ndim >= 4 else -1
    if old.shape[axis] < 2:
        return None
    return float(np.mean(old.argmax(axis) == new.argmax(axis)))
