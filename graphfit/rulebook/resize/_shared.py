"""Which input pixels, with which weights, make each output pixel of a resize along one axis.

Coordinates are worked out in float32 and in the runtime's order, since that decides how a tie rounds.
"""

import math
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array
from graphfit.graph.views import Sampling, Stretch

F32 = np.float32
TIE = 1e-6
SAME_WEIGHT = 1e-5


@dataclass(frozen=True)
class Taps:
    """output[i] = sum(weights[i] * input[indices[i]]). A row of zero weights lies outside the input."""

    old: int
    indices: Array
    weights: Array

    @staticmethod
    def picking(old: int, indices: Array) -> "Taps":
        return Taps(old, np.clip(indices, 0, old - 1).astype(np.int64)[:, None], np.ones((len(indices), 1)))

    @property
    def new(self) -> int:
        return len(self.indices)

    @property
    def inside(self) -> Array:
        return np.asarray(self.weights.any(axis=1))

    def matrix(self) -> Array:
        matrix = np.zeros((self.new, self.old))
        np.add.at(matrix, (np.arange(self.new)[:, None], self.indices), self.weights)
        return matrix

    def picks(self) -> list[int] | None:
        """The input index of each output, if nothing is blended."""
        heaviest = self.indices[np.arange(self.new), self.weights.argmax(axis=1)]
        return heaviest.tolist() if self.equals(Taps.picking(self.old, heaviest)) else None

    def is_identity(self) -> bool:
        return self.old == self.new and self.picks() == list(range(self.old))

    def equals(self, other: "Taps") -> bool:
        return bool(np.abs(self._difference(other)).max() <= SAME_WEIGHT)

    def distance(self, other: "Taps") -> float:
        """The mean squared difference of the two results, on white noise."""
        return float(np.square(self._difference(other)).sum() / self.new)

    def _difference(self, other: "Taps") -> Array:
        cells = np.hstack([self.indices, other.indices]) + np.arange(self.new)[:, None] * self.old
        _, cell_numbers = np.unique(cells.reshape(-1), return_inverse=True)
        return np.bincount(cell_numbers, np.hstack([self.weights, -other.weights]).reshape(-1))


def taps_of(sampling: Sampling, stretch: Stretch) -> Taps:
    if sampling.mode == "nearest" and sampling.rounding == "litert":
        return Taps.picking(stretch.old, _litert_nearest(sampling.coordinates, stretch))
    where = _coordinates(sampling.coordinates, stretch)
    if sampling.mode == "nearest":
        taps = Taps.picking(stretch.old, _rounded(where, sampling.rounding, stretch.scale))
    else:
        taps = _filtered(sampling, stretch, where.astype(np.float64))
    if sampling.coordinates != "tf_crop_and_resize":
        return taps
    inside = (where >= 0) & (where <= stretch.old - 1)
    return Taps(taps.old, taps.indices, taps.weights * inside[:, None])


def _litert_nearest(mode: str, stretch: Stretch) -> Array:
    corners = mode == "align_corners"
    spare = int(corners and stretch.new > 1)
    index = np.arange(stretch.new, dtype=F32) + F32(0.5 * (mode == "half_pixel"))
    where = index * (F32(stretch.old - spare) / F32(stretch.new - spare))
    return np.asarray(np.floor(where.astype(np.float64) + 0.5 * corners))


def _coordinates(mode: str, stretch: Stretch) -> Array:
    index, half = np.arange(stretch.new, dtype=F32), F32(0.5)
    old, new, scale = F32(stretch.old), F32(stretch.new), F32(stretch.scale)
    last, steps = old - F32(1), new - F32(1)
    where: Array
    if scale == 1:
        where = index
    elif mode == "asymmetric":
        where = index / scale
    elif mode == "tf_half_pixel_for_nn":
        where = (index + half) / scale
    elif mode in ("align_corners", "pytorch_half_pixel") and new == 1:
        where = index
    elif mode == "align_corners":
        where = index * last / steps
    elif mode == "tf_crop_and_resize":
        start, end = map(F32, stretch.roi)
        middle = index + half * (start + end) * last
        where = start * last + index * (end - start) * last / steps if new > 1 else middle
    elif mode == "half_pixel_symmetric":
        offset = old * half * (F32(1) - new / (scale * old))
        where = (float(offset) + (index.astype(np.float64) + 0.5) / float(scale) - 0.5).astype(F32)
    else:
        where = (index + half) / scale - half
    return where


def _rounded(where: Array, rounding: str, scale: float) -> Array:
    below = np.floor(where)
    if rounding == "legacy":
        rounding = "ceil" if scale < 1 else "floor"
    if rounding in ("floor", "ceil"):
        return np.asarray(below if rounding == "floor" else np.ceil(where))
    threshold = 0.5 - TIE if rounding == "round_prefer_ceil" else 0.5 + TIE
    return np.asarray(below + ((where - below).astype(np.float64) > threshold))


def _filtered(sampling: Sampling, stretch: Stretch, where: Array) -> Taps:
    squeeze = min(stretch.scale, 1.0) if sampling.antialias else 1.0
    reach = math.ceil((1 if sampling.mode == "linear" else 2) / squeeze)
    indices = np.floor(where).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    gap = np.abs(indices - where[:, None]) * squeeze
    weights = np.maximum(1 - gap, 0) if sampling.mode == "linear" else _cubic(gap, sampling.cubic_a)
    if sampling.exclude_outside:
        weights = weights * ((indices >= 0) & (indices < stretch.old))
    totals = weights.sum(axis=1, keepdims=True)
    return Taps(stretch.old, np.clip(indices, 0, stretch.old - 1), weights / np.where(totals, totals, 1))


def _cubic(gap: Array, a: float) -> Array:
    near = ((a + 2) * gap - (a + 3)) * gap * gap + 1
    far = a * (((gap - 5) * gap + 8) * gap - 4)
    return np.where(gap <= 1, near, np.where(gap < 2, far, 0))
