"""Facts that only Qualcomm's compiler cares about."""

from __future__ import annotations

import math

import numpy as np

from graphfit.graph import Array, Node
from graphfit.graph.windows import Pool
from graphfit.profiles.facts import fact

# A coordinate that is this near to a tie may round either way in float32.
TIE = 1e-6


@fact
def qnn_picks_other_pixels(node: Node) -> bool:
    """Whether a nearest Resize gives other values on QNN, which has one rounding for each coordinate mode."""
    if node.attrs.get("mode") != "nearest" or "nearest_mode" not in node.attrs:
        return False
    mode, before, after = node.attrs["coordinate_transformation_mode"], node.inputs[0].dims, node.output.dims
    scales = dict(zip(node.attrs.get("axes") or range(len(before)), node.arg("scales", ()), strict=False))
    for axis, (old, new) in enumerate(zip(before, after, strict=True)):
        scale = scales.get(axis, scales.get(axis - len(before), new / max(old, 1)))
        wanted = _rounded(_coordinates(mode, old, new, scale), node.attrs["nearest_mode"])
        own_mode = "asymmetric" if mode == "pytorch_half_pixel" else mode
        rounding = "floor" if own_mode == "asymmetric" else "round_prefer_ceil"
        given = _rounded(_coordinates(own_mode, old, new, new / max(old, 1)), rounding)
        if (wanted.clip(0, old - 1) != given.clip(0, old - 1)).any():
            return True
    return False


def _coordinates(mode: str, old: int, new: int, scale: float) -> Array:
    places = np.arange(new, dtype=np.float64)
    if mode == "asymmetric":
        return places / scale
    if mode == "align_corners":
        return places * (old - 1) / max(new - 1, 1)
    return places if mode == "pytorch_half_pixel" and new == 1 else (places + 0.5) / scale - 0.5


def _rounded(coordinates: Array, mode: str) -> Array:
    shifted = coordinates + {"round_prefer_ceil": 0.5, "round_prefer_floor": -0.5}.get(mode, 0)
    return np.floor(shifted + TIE) if mode in ("floor", "round_prefer_ceil") else np.ceil(shifted - TIE)


@fact
def qnn_misplaces_windows(node: Node) -> bool:
    """Whether a 2-D pool has borders of a kind with which the HTP emulator gave wrong values, or crashed."""
    pool = Pool.of(node)
    if len(pool.kernel) != 2:
        return False
    for sweep in pool.declared_sweeps() if node.attrs.get("ceil_mode") and not pool.is_same_padded else ():
        last_start = math.ceil((sweep.padded_size - sweep.span) / sweep.stride) * sweep.stride
        if last_start >= sweep.begin + sweep.size:
            return True  # It keeps a last window that lies wholly in the padding.
    sweeps, is_average = pool.sweeps(), pool.kind == "AveragePool"
    overhangs, starts_padded = any(s.overhang for s in sweeps), any(s.begin for s in sweeps)
    if pool.kernel == pool.strides == [2, 2] and starts_padded and (is_average or overhangs):
        return True
    if not is_average or not any(s.is_padded for s in sweeps):
        return False
    if overhangs or (not pool.counts_padding and any(s.begin > s.kernel // 2 for s in sweeps)):
        return True
    if pool.strides != [1, 1]:
        return False
    if pool.counts_padding:
        return starts_padded and pool.kernel not in ([3, 3], [5, 5])
    is_centred = all(
        s.begin == s.end or (s.kernel > 3 and s.begin and abs(s.end - s.begin) == 1) for s in sweeps
    )
    return not (is_centred and pool.kernel[0] == pool.kernel[1])


@fact
def filter_for_each_channel(node: Node) -> bool:
    """Whether a convolution has exactly one filter for each input channel, as a single channel may too."""
    return bool(node.attrs.get("group", 1) == node.inputs[0].dim(1) == node.output.dim(1))
