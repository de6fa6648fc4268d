"""Put weights on the quantiser's grid so that their errors cancel on real inputs.

Weights are rounded one input at a time, and each error is passed on to the inputs that are correlated with
that one and still unrounded (the method of GPTQ). The bias takes the mean error that is left. The quantiser
then finds every weight on its grid already, and the result runs exactly as fast.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphfit.graph import Array, Model, Node, Tensor
from graphfit.preprocessing.arrays import Feed
from graphfit.progress import report_progress
from graphfit.quantization.constants import (
    as_filters,
    as_stored,
    channel_axis,
    is_plain_layer,
    set_constants,
    window_of,
)
from graphfit.quantization.observation import observe

#: Correlations are kept within runs of this many inputs, so that time and memory grow with the weights.
RUN, BATCH = 768, 32
ROWS_A_SAMPLE = 256
DAMPING = 0.01


class Inputs:
    """The second moments of what a layer's filters see."""

    def __init__(self, node: Node) -> None:
        self._node, self._random = node, np.random.default_rng(0)
        groups, _, inputs, taps = as_filters(node, node.inputs[1].array()).shape
        width = inputs * taps
        edges = np.linspace(0, width, -(-width // RUN) + 1).astype(int)
        self.runs = [slice(start, stop) for start, stop in pairwise(edges)]
        self.moments = [np.zeros((groups, *[run.stop - run.start] * 2), np.float32) for run in self.runs]
        self.total, self.count = np.zeros((groups, width)), 0

    def add(self, values: Array) -> None:
        rows = self._rows(values).reshape(-1, *self.total.shape).swapaxes(0, 1)
        self.total, self.count = self.total + rows.sum(1), self.count + rows.shape[1]
        for run, moment in zip(self.runs, self.moments, strict=True):
            part = np.ascontiguousarray(rows[:, :, run])
            moment += part.swapaxes(1, 2) @ part

    def _rows(self, values: Array) -> Array:
        node = self._node
        if not (kernel := window_of(node)):
            rows = values.reshape(-1, values.shape[-1])
            return rows[self._chosen(len(rows))]
        values = np.moveaxis(values, channel_axis(node), 1)
        gaps = node.attrs.get("dilations") or [
            node.attrs.get(f"dilation_{side}_factor", 1) for side in "hwd"[: len(kernel)]
        ]
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]
        pads = node.attrs.get("pads") or [span // 2 for span in spans] * 2
        padded = np.pad(values, [(0, 0), (0, 0), *zip(pads[: len(kernel)], pads[len(kernel) :], strict=True)])
        windows: Any = sliding_window_view(padded, spans, tuple(range(2, values.ndim)))
        windows = np.moveaxis(windows[(..., *(slice(None, None, gap) for gap in gaps))], 1, values.ndim - 1)
        places = windows.shape[: values.ndim - 1]
        return np.asarray(windows[np.unravel_index(self._chosen(int(np.prod(places))), places)])

    def _chosen(self, count: int) -> Array:
        return self._random.choice(count, min(count, ROWS_A_SAMPLE), replace=False)


def round_weights(
    model: Model, feeds: Sequence[Feed], bits: int, per_channel: bool, untouched: Collection[str]
) -> int:
    """For symmetric weights. Gives the number of layers."""
    seen = {
        node: Inputs(node)
        for node in model.graph.nodes
        if is_plain_layer(node) and node.name not in untouched
    }
    if not seen:
        return 0
    for values in observe(model, (node.inputs[0].name for node in seen), feeds, "Measuring layers"):
        for node, inputs in seen.items():
            inputs.add(values[node.inputs[0].name])
    changed: dict[Tensor, Array] = {}
    for done, (node, inputs) in enumerate(seen.items()):
        report_progress("Rounding weights", done, len(seen))
        filters = as_filters(node, node.inputs[1].array())
        exact = filters.reshape(*filters.shape[:2], -1)
        if not all(np.isfinite(each).all() for each in (exact, *inputs.moments)):
            continue
        rounded = _rounded(exact, inputs, 2 ** (bits - 1) - 1, per_channel)
        changed[node.inputs[1]] = as_stored(node, rounded)
        if bias := node.input(2):
            changed[bias] = (
                bias.array() + ((exact - rounded) @ inputs.total[:, :, None]).ravel() / inputs.count
            )
    set_constants(model, changed)
    return len(seen)


def _rounded(weights: Array, inputs: Inputs, top: int, per_channel: bool) -> Array:
    sizes = np.abs(weights)
    peaks = sizes.max(2 if per_channel else None, keepdims=True)
    steps = np.where(peaks > 0, peaks / top, 1).astype(np.float32)
    levels = weights / steps
    # The largest weight sets the quantiser's scale, so it must stay where it is.
    is_pinned = sizes == peaks
    for run, moment in zip(inputs.runs, inputs.moments, strict=True):
        # With fewer rows than inputs, most of the correlations are chance.
        damping = DAMPING * max(1, 4 * moment.shape[1] / inputs.count)
        levels[:, :, run] = _round_run(levels[:, :, run], is_pinned[:, :, run], moment, damping, top)
    return np.asarray(levels * steps)


def _round_run(levels: Array, is_pinned: Array, moment: Array, damping: float, top: int) -> Array:
    energy = np.einsum("gii->gi", moment)
    order = np.argsort(energy.sum(0))  # Rounding goes from the last, so the loudest inputs come first.
    ridge = damping * energy.mean(1, dtype=float) + 1e-30
    damped = moment[:, order][:, :, order] + ridge[:, None, None] * np.eye(len(order))
    factor = np.linalg.cholesky(damped)
    shares = (factor / np.einsum("gii->gi", factor)[:, None]).astype(np.float32).swapaxes(1, 2).copy()
    exact = np.ascontiguousarray(levels[:, :, order].swapaxes(1, 2))
    is_free, errors = ~is_pinned[:, :, order].swapaxes(1, 2), np.zeros_like(exact)
    for stop in range(len(order), 0, -BATCH):
        start = max(stop - BATCH, 0)
        owed = shares[:, start:stop, stop:] @ errors[:, stop:]
        for at in reversed(range(start, stop)):
            carried = (
                owed[:, at - start] + (shares[:, at : at + 1, at + 1 : stop] @ errors[:, at + 1 : stop])[:, 0]
            )
            errors[:, at] = exact[:, at] - np.rint(exact[:, at] + carried * is_free[:, at]).clip(-top, top)
    return np.asarray(np.rint(exact - errors).swapaxes(1, 2)[:, :, np.argsort(order)])
