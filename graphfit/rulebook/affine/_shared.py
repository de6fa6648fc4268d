"""The algebra of per-channel scales and shifts, on plain arrays and in float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfit.graph import Array

# The largest shift, in units of the normalised values, that may be moved. Folding turns
# w * (x - m) into w * x - w * m, which loses as many digits as m has over x - m.
SHIFT_LIMIT = {"float16": 4.0, "float32": 256.0, "float64": 65536.0}


@dataclass(frozen=True)
class Affine:
    """x * scale + shift. `peak` is the largest of the terms that were summed to make the shift."""

    scale: Array
    shift: Array
    peak: Array

    @staticmethod
    def of(scale: Any = 1.0, shift: Any = 0.0) -> "Affine":
        offset = np.asarray(shift, np.float64)
        return Affine(np.asarray(scale, np.float64), offset, np.abs(offset))

    def then(self, later: "Affine") -> "Affine":
        with np.errstate(all="ignore"):
            peak = np.maximum(self.peak * np.abs(later.scale), later.peak)
            return Affine(self.scale * later.scale, self.shift * later.scale + later.shift, peak)

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    def may_cancel(self, type_name: str) -> bool:
        return bool((self.peak > SHIFT_LIMIT[type_name]).any())


def narrowed(values: Array, dtype: Any) -> Array | None:
    """The values in a model's type, or None if they overflow it or sink into its subnormal range."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if not np.isfinite(result).all():
        return None
    peak = np.abs(values).max(initial=0)
    return result if peak == 0 or peak >= np.finfo(dtype).tiny else None


def narrowed_channels(weights: Array, dtype: Any, axis: int) -> Array | None:
    """As `narrowed`, and no channel along `axis` may lose its precision in float16's short range."""
    others = tuple(index for index in range(weights.ndim) if index != axis)
    peaks = np.abs(weights).max(axis=others, initial=0)
    if dtype == np.float16 and ((peaks > 0) & (peaks < np.finfo(dtype).tiny / 8)).any():
        return None
    return narrowed(weights, dtype)


def spread_over_groups(values: Array, weights: Array, groups: int) -> Array:
    """One value a channel, laid along axis 1 of grouped weights, where each group has its own channels."""
    per_row = np.repeat(values.reshape(groups, -1), len(weights) // groups, axis=0)
    return per_row.reshape(per_row.shape + (1,) * (weights.ndim - 2))


def shift_response(weights: Array, shift: Array, groups: int) -> Array:
    """What filters of (out, in / groups, ...) give for an input that is `shift` everywhere."""
    products: Array = weights * spread_over_groups(shift, weights, groups)
    return np.asarray(products.reshape(len(weights), -1).sum(axis=1))
