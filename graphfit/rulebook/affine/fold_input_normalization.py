"""Normalisation folded into the layer that reads it."""

from dataclasses import replace

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.windows import Conv, sweeps_of, window_settings
from graphfit.numerics.half import FLOAT16_SMALLEST_USEFUL, peak_of
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.axes import along, best_form, pad
from graphfit.rulebook.affine._layers import LAYERS, Layer, has_plain_weights, input_axis
from graphfit.rulebook.affine._shared import narrowed
from graphfit.rulebook.affine._steps import Chain, chain_into, ends_fused_pattern

SMALL_SCALE = 2.0**-6


def _meets_zeros(layer: Node) -> bool:
    """Whether some weights meet padding, or the gaps that ConvTranspose leaves, in place of input."""
    if layer.op != "Conv":
        return layer.op == "ConvTranspose"
    conv = Conv.of(layer)
    if conv.is_same_padded:
        return not conv.data.is_static or any(sweep.is_padded for sweep in conv.sweeps())
    return any(conv.pads)


def _chain_before(layer: Node) -> Chain | None:
    data, axis = layer.inputs[0], input_axis(layer)
    if data.is_output or not all(
        has_plain_weights(reader) and reader.graph is layer.graph and input_axis(reader) == axis
        for reader in data.consumers
    ):
        return None
    chain = chain_into(data, axis, through_pads=True)
    return chain if chain.steps and not ends_fused_pattern(chain.source) else None


def _sinks_channel(layer: Node, scale: Array) -> bool:
    """A small scale stands for large inputs, which would then meet weights that have lost their digits."""
    least = np.abs(scale[scale != 0]).min(initial=1)
    return bool(least < SMALL_SCALE and least * peak_of(layer.inputs[1].array()) < FLOAT16_SMALLEST_USEFUL)


@rule("fold-input-normalization", root=LAYERS)
def fold_input_normalization(root: Node, build: Builder) -> Proposal:
    """Fold (x / 255 - mean) / std, BatchNorm and other per-channel steps into the layers that read them.

    For a Conv, ConvTranspose, Gemm or MatMul, W (s x + t) + b is (W s) x + (W t + b). Transposes, as after
    an NHWC input, and Pads may lie between.

    Zero padding is not shifted, so before a padded Conv or a ConvTranspose that would be wrong at the
    border. There only the scale folds, and one Add stays: (W s)(x + t / s) + b. The shift also stays where
    it is so large that W s x and W t would cancel.

    It does not apply where anything but such layers reads the normalised values, the weights are quantised,
    over 16 MB, may be overridden or would not fit their type, or the steps end a GELU or layer norm that
    runtimes fuse.
    """
    chain = _chain_before(root)
    if chain is None:
        return None
    affine, data, readers = chain.affine, chain.source, list(root.inputs[0].consumers)
    is_bordered = chain.adds_zeros or any(map(_meets_zeros, readers))
    keeps_shift = bool(affine.peak.any()) and (is_bordered or affine.may_cancel(data.type_name))
    if keeps_shift:
        if not affine.scales:
            return None
        with np.errstate(all="ignore"):
            offset = narrowed(affine.shift / affine.scale, data.dtype)
        if offset is None or (affine.may_cancel(data.type_name) and (affine.peak > abs(affine.shift)).any()):
            return Skip(f"the shift before {root.name} cannot be moved ahead of the scale")
        data = build.op("Add", data, along(offset, chain.axis, data.rank))
    data = chain.moved(build, data)
    replaced = {}
    for reader in readers:
        if build.arithmetic.narrows(reader.output) and _sinks_channel(reader, affine.scale):
            return Skip(f"the folded weights of {reader.name} would be too small for float16")
        layer = Layer.of(reader) if keeps_shift else Layer.of(reader).with_input_shifted_by(affine)
        folded = layer.with_input_scaled(affine.scale).applied(build, data)
        if isinstance(folded, Skip):
            return folded
        replaced[reader.output] = folded
    return Replace(replaced)


@rule("fold-shift-into-padded-conv", root="Conv", cures_only=True)
def fold_shift_into_padded_conv(conv: Node, build: Builder) -> Proposal:
    """Fold a mean into a zero-padded Conv, and correct the border.

    Zeros around s x + t are the value -t / s around x. Where that is one number for all channels, a Pad
    adds it and the Conv pads no more. Otherwise the Conv keeps its padding, and a constant map is added to
    its output: the Conv of an image that is t everywhere.

    It needs static sizes, and does not apply where the shift is so large that the terms would cancel.
    """
    chain = _chain_before(conv)
    if chain is None or chain.adds_zeros or not chain.affine.shifts or not _meets_zeros(conv):
        return None
    affine, sweeps, dtype = chain.affine, sweeps_of(conv), conv.output.dtype
    if affine.may_cancel(conv.output.type_name):
        return Skip(f"the shift before {conv.name} is too large to fold in {conv.output.type_name}")
    data, layer = chain.moved(build, chain.source), Layer.of(conv)

    def padded_with_mean() -> Tensor | None:
        with np.errstate(all="ignore"):
            fill = narrowed(-affine.shift / affine.scale, dtype)
        if fill is None or (fill != fill[0]).any():
            return None
        folded = layer.with_input_shifted_by(affine).with_input_scaled(affine.scale)
        settings = window_settings([sweep.unpadded() for sweep in sweeps])
        result = folded.applied(build, pad(build, data, *Conv.of(conv).borders(sweeps), fill[0]), **settings)
        return None if isinstance(result, Skip) else result

    def with_bias_map() -> Tensor | None:
        unbiased = replace(layer, bias=np.zeros_like(layer.bias))
        result = unbiased.with_input_scaled(affine.scale).applied(build, data)
        if isinstance(result, Skip):
            return None
        image = np.broadcast_to(along(affine.shift, 1, data.rank), (1, *data.dims[1:])).astype(dtype)
        return build.op("Add", result, build.again(conv, image, *conv.inputs[1:]))

    return best_form(build, padded_with_mean, with_bias_map)
