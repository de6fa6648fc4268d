"""Decide whether an output is the same up to float rounding."""

from typing import Any

import numpy as np

from graphfit.graph import Array
from graphfit.validation.metrics import leaves, structure_fault

#: Each value may be off by this share of itself, and by a tenth of this share of the output's peak.
#: Every other type, quantised ones included, must match bit for bit.
ROUNDING = {"float16": 2e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-9}
#: Ten times the least normal float32, below which many kernels give 0.
AS_GOOD_AS_ZERO = 1e-37


def difference(want: Any, got: Any) -> str | None:
    """How `got` differs from `want`, as the rest of a sentence about the output, or None."""
    olds, news = list(leaves(want)), list(leaves(got))
    return structure_fault(olds, news) or next(filter(None, map(_array_difference, olds, news)), None)


def _array_difference(old: Array, new: Array) -> str | None:
    if old.dtype != new.dtype and old.dtype.kind not in "OSU":
        return f"is {new.dtype.name} instead of {old.dtype.name}"
    wrong = np.asarray(old != new)
    if not wrong.any():
        return None
    want, got = old[wrong], new[wrong]
    if share := ROUNDING.get(old.dtype.name):
        peak = float(np.abs(old[np.isfinite(old)]).max(initial=0))
        want, got = want.astype(np.float64), got.astype(np.float64)
        beyond = ~np.isclose(
            got, want, rtol=share, atol=max(share * peak / 10, AS_GOOD_AS_ZERO), equal_nan=True
        )
        want, got = want[beyond], got[beyond]
    if not want.size:
        return None
    return (
        f"differs in {want.size} of {old.size} values (first: {_shown(got[0])} instead of {_shown(want[0])})"
    )


def _shown(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, np.floating) else str(value)


def is_informative(outputs: dict[str, Any]) -> bool:
    """False if there is nothing but NaN or empty arrays, on which any two models agree."""
    return any(
        array.size and (array.dtype.kind != "f" or not np.isnan(array).all())
        for array in leaves(list(outputs.values()))
    )
