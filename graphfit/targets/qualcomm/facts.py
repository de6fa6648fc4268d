"""Facts that only Qualcomm's compiler cares about."""

from __future__ import annotations

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.views import padding_of
from graphfit.graph.windows import Pool, sweeps_of
from graphfit.profiles.facts import fact
from graphfit.profiles.facts.measured import starts_window_outside
from graphfit.simulate.transposes import ALL_INPUTS, FIRST_INPUT

# A coordinate that is this near to a tie may round either way in float32.
TIE = 1e-6
LARGEST_RESCALED_IMAGE = 400  # Pixels. Without counted padding, 20 x 20 was right and 24 x 24 wrong.
VECTOR_WIDTH = 32
TILE = 8
TALLEST_SHORT_IMAGE = 12
LONGEST_LOOK = 32
IMAGE_OPERATORS = frozenset(
    {"AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool"}
    | {"GlobalMaxPool", "InstanceNormalization", "MaxPool", "Resize", "SpaceToDepth"}
)
KEEP_LAYOUT = (ALL_INPUTS | FIRST_INPUT) - {"Reshape", "Transpose"}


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
    if starts_window_outside(node):
        return True  # It keeps that window, and the output is larger than the model says.
    sweeps, is_average = pool.sweeps(), pool.kind == "AveragePool"
    overhangs, starts_padded = any(s.overhang for s in sweeps), any(s.begin for s in sweeps)
    if pool.kernel == pool.strides == [2, 2] and starts_padded and (is_average or overhangs):
        return True
    if pool.kind == "MaxPool":
        return False
    if not any(s.is_padded for s in sweeps):
        height, width = node.output.dims[2:]
        return pool.strides == [1, 1] and pool.kernel != [3, 3] and height > TILE >= width > 1
    if not is_average:
        return False
    if overhangs or (not pool.counts_padding and any(s.begin > s.kernel // 2 for s in sweeps)):
        return True
    if not pool.counts_padding and sweeps[0].size * sweeps[1].size > LARGEST_RESCALED_IMAGE:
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
def qnn_spoils_last_axis(node: Node) -> bool:
    """Whether a Pad widens the axis that is last on the device, in a way that the emulator spoils."""
    data, padding = node.inputs[0], padding_of(node)
    if not data.is_float or data.rank < 2:
        return False
    *_, outer, inner = [0, *range(2, data.rank), 1] if is_channels_last(data) else range(data.rank)
    if padding.mode == "edge":
        return padding.begins[inner] > 0 or padding.ends[inner] > 0
    only_at_ends = padding.begins[inner] == 0 < min(padding.ends[inner], padding.ends[outer])
    return padding.mode == "constant" and only_at_ends and data.dim(inner) % VECTOR_WIDTH != 0


@fact
def qnn_merges_pad_wrongly(node: Node) -> bool:
    """Whether a Pad follows a pool that rescales its border, or surrounds the image for a ConvTranspose."""
    data, padding = node.inputs[0], padding_of(node)
    if not data.is_float or padding.mode != "constant" or not is_channels_last(data):
        return False
    if any(reader.op == "ConvTranspose" for reader in node.output.consumers):
        return any(map(min, padding.begins[2:], padding.ends[2:]))
    if (before := data.made_by("AveragePool")) is None:
        return False
    pool, channels = Pool.of(before), data.dim(1)
    rescales = not pool.counts_padding and max(pool.strides) == 1 and any(s.is_padded for s in pool.sweeps())
    return rescales and channels > 4 and channels % VECTOR_WIDTH != 0


def is_channels_last(tensor: Tensor) -> bool:
    """Whether it comes from an image operator, by steps through which the runtime carries that layout."""
    reached = [tensor]
    for each in reached:
        node = each.producer
        if node is None or each.rank != tensor.rank or len(reached) > LONGEST_LOOK:
            continue
        if node.op in IMAGE_OPERATORS:
            return True
        if node.op in KEEP_LAYOUT:
            reached += [source for source in node.inputs if not source.is_constant and source.is_float]
    return False


@fact
def qnn_starts_in_padding(node: Node) -> bool:
    """Whether an undilated Conv, with a stride of 1 on some axis, has a first window that is all padding."""
    sweeps = sweeps_of(node)
    is_dense = all(sweep.dilation == 1 for sweep in sweeps) and any(sweep.stride == 1 for sweep in sweeps)
    return is_dense and any(sweep.begin >= sweep.kernel for sweep in sweeps)


@fact
def qnn_pads_past_a_row(node: Node) -> bool:
    """Whether a Conv along a single row, which the device folds into 8, is padded by more than one fold."""
    *others, length = node.inputs[0].dims[2:]
    last = sweeps_of(node)[-1]
    is_folded = set(others) <= {1} and length % TILE == 0
    padding = max(last.begin, last.end) if length == TILE else min(last.begin, last.end)
    return is_folded and padding > length // TILE


@fact
def qnn_loses_tiles(node: Node) -> bool:
    """Whether a Softplus or HardSigmoid of its own reads a short or narrow image of several rows of tiles."""
    data, reader = node.inputs[0], node.output.only_consumer
    if data.rank not in (3, 4) or data.producer is None or (data.rank == 3 and is_channels_last(data)):
        return False
    if node.op == "Softplus":
        product = reader.output.only_consumer if reader and reader.op == "Tanh" else None
        is_spared = product is not None and product.op == "Mul" and data in product.inputs  # Mish.
    else:
        is_swish = reader is not None and data in reader.inputs and np.isclose(node.attrs["alpha"], 1 / 6)
        is_spared = is_swish or not data.made_by("Max", "MaxPool", "Min", "Mul", "Pad")
    height, width = data.dims[2:] if is_channels_last(data) else data.dims[-3:-1]
    return not is_spared and height > TILE and (width <= TILE or height <= TALLEST_SHORT_IMAGE)


@fact
def filter_for_each_channel(node: Node) -> bool:
    """Whether a convolution has exactly one filter for each input channel, as a single channel may too."""
    return bool(node.attrs.get("group", 1) == node.inputs[0].dim(1) == node.output.dim(1))
