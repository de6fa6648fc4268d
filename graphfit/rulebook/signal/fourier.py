"""DFT and STFT. A transform of n points becomes a constant matrix, so n may be at most 4096."""

import math

import numpy as np

from graphfit.graph import Array, Node
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.term import Term

MAX_POINTS = 4096
TOO_LONG = Skip(f"it has more than {MAX_POINTS} points")


def _waves(rows: int, columns: int, points: int) -> Array:
    return np.asarray(np.exp(-2j * np.pi * (np.outer(np.arange(rows), np.arange(columns)) % points) / points))


def _as_real(matrix: Array, parts_in: int, parts_out: int) -> Array:
    """A complex matrix as [row, real or imaginary part read, column, part written]."""
    both = np.stack([matrix, 1j * matrix], 1)
    return np.stack([both.real, both.imag], -1)[:, :parts_in, :, :parts_out]


@rule("dft-to-matmul", root="DFT", cures_only=True)
def dft_to_matmul(node: Node, build: Builder) -> Proposal:
    """Write a DFT of up to 4096 points as the product with a constant matrix of sines and cosines.

    Real and complex signals, either direction, one-sided spectra, and padding or cutting to `dft_length`
    are covered.
    """
    x, inverse, onesided = Term.of(node, build), node.attrs["inverse"], node.attrs["onesided"]
    axis = np.asarray(node.arg("axis", -2)).item() % x.rank
    size, parts = x.dims[axis], x.dims[-1]
    to_real = inverse and onesided
    points = np.asarray(node.arg("dft_length", 2 * (size - 1) if to_real else size)).item()
    if not 0 < points <= MAX_POINTS:
        return TOO_LONG
    used = min(size, points // 2 + 1 if to_real else points)
    count = points // 2 + 1 if onesided and not inverse else points
    matrix = _waves(used, count, points)
    if inverse:
        matrix = matrix.conj() / points
    if to_real:
        # Each bin but the first and the middle one also stands for its mirror image.
        matrix[1 : (points + 1) // 2] *= 2
    weights = _as_real(matrix, parts, 1 if to_real else 2)
    moved = x.slice(axis, 0, used).move_axis(axis, -2)
    rows = moved.reshape([math.prod(moved.dims[:-2]), used * parts])
    result = (rows @ weights.reshape(used * parts, -1)).reshape(moved.dims[:-2] + weights.shape[2:])
    return result.move_axis(-2, axis).tensor


@rule("stft-to-conv", root="STFT", cures_only=True)
def stft_to_conv(node: Node, build: Builder) -> Proposal:
    """Write an STFT of a real signal, with frames of up to 4096 points, as a strided convolution.

    Each filter is the window times one sine or cosine. The window, step and frame length must be constant.
    """
    x, window = Term.of(node, build), node.input("window")
    batch, length = x.dims[:2]
    if x.dims[2:] not in ((), (1,)):
        return Skip("the signal is complex")
    points = window.size if window else np.asarray(node.arg("frame_length", length)).item()
    if not 0 < points <= MAX_POINTS:
        return TOO_LONG
    bins, step = points // 2 + 1 if node.attrs["onesided"] else points, node.inputs[1].array().item()
    waves = _waves(points, bins, points) * (window.array()[:, None] if window else 1)
    filters = _as_real(waves, 1, 2).reshape(points, 2 * bins).T.reshape(2 * bins, 1, 1, points)
    spectra = x.reshape([batch, 1, 1, length]).op(
        "Conv", filters, kernel_shape=[1, points], strides=[1, step]
    )
    return spectra.transpose([0, 2, 3, 1]).reshape([batch, spectra.dims[3], bins, 2]).tensor
