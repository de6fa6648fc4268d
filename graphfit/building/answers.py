"""The stored input and answers of `run.py --check`."""

from collections.abc import Sequence

import numpy as np

from graphfit.graph import Array, Tensor
from graphfit.validation.metrics import dequantized
from graphfit.validation.parts import parts_of

#: A board rounds otherwise than its emulator, so it gets this many times the error that was measured.
MARGIN = 4
#: But no more than this share of the peak beyond it, or an integer model's check could hardly fail.
WIDEST_MARGIN = 0.1
#: As shares of a part's peak: the least that is allowed, and what is where nothing could be measured.
LEAST_ERROR, UNMEASURED_ERROR = 0.01, 0.05
LEAST_STEPS = 2
#: Below this, float16 keeps no significant digit.
NEGLIGIBLE = 2e-4
#: The share of an index output's values that near ties may change.
CHANGED_INDICES = 0.02


def stored_answers(
    key: str, tensors: Sequence[Tensor], expected: Sequence[Array], measured: Sequence[Array] | None
) -> dict[str, Array]:
    """`expected` is from the CPU, and `measured` from the target or its emulator."""
    stored: dict[str, Array] = {}
    for index, (tensor, want) in enumerate(zip(tensors, expected, strict=True)):
        tolerance, outliers = _allowance(tensor, want, None if measured is None else measured[index])
        name = f"{key}{index}"
        stored |= {name: want, f"{name}_tolerance": tolerance, f"{name}_outliers": np.array(outliers)}
    return stored


def is_telling(answer: Array) -> bool:
    """False if a dead accelerator, which returns one value throughout, would pass."""
    values = answer.astype(np.float64).ravel()
    return bool(np.any(np.abs(values - (values[:1] if values.size > 1 else 0)) > NEGLIGIBLE))


def _allowance(tensor: Tensor, want: Array, got: Array | None) -> tuple[Array, float]:
    """How far a value may be off, and the share of values that may be farther."""
    if got is not None and got.shape != want.shape:
        got = None
    if want.dtype.kind != "f" and tensor.quantization is None:
        changed = 0.0 if got is None or not want.size else float(np.mean(got != want))
        return np.array(0), min(0.5, max(CHANGED_INDICES, MARGIN * changed))
    real = np.asarray(dequantized(want, tensor.quantization), np.float64)
    peaks = _peaks(real, tensor)
    tolerance = (UNMEASURED_ERROR if got is None else LEAST_ERROR) * peaks
    if got is not None:
        error = _peaks(real - dequantized(got, tensor.quantization), tensor)
        tolerance = np.maximum(tolerance, np.minimum(MARGIN * error, error + WIDEST_MARGIN * peaks))
    step = tensor.quantization.scales[0] if tensor.quantization else 0
    return np.maximum(tolerance, max(LEAST_STEPS * step * 1.01, NEGLIGIBLE)).astype(np.float32), 0.0


def _peaks(values: Array, tensor: Tensor) -> Array:
    """That of each value's own part of the output, so that large boxes do not hide small scores."""
    sizes, parts = np.where(np.isfinite(values), np.abs(values), 0), parts_of(tensor)
    if parts is None:
        return np.asarray(sizes.max(initial=0))
    peaks = np.array([sizes[parts.origins == part].max(initial=0) for part in range(len(parts.names))])
    return np.asarray(peaks[parts.origins])
