"""ONNX Runtime's attention operators and their rotation of queries and keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, Skip, rule
from graphfit.rewrite.builder import NEW
from graphfit.rewrite.term import FLOAT16_MAX, FLOAT16_WHOLE_NUMBERS, Term, concat, stack, where
from graphfit.rulebook.contrib.layers import microsoft
from graphfit.rulebook.contrib.transformers import replace_outputs

DEFAULT_MASK_FILL = -10000.0
GROUP_QUERY = "com.microsoft.GroupQueryAttention"
# GroupQueryAttention's inputs after the query, key and value.
PAST_KEY, PAST_VALUE, LAST_PLACE, TOTAL_LENGTH, COSINES, SINES, POSITIONS, BIAS, SINK = range(3, 12)


@rule("unfuse-rotary", root=microsoft("RotaryEmbedding"), cures_only=True)
def unfuse_rotary(node: Node, build: Builder) -> Proposal:
    """Write ONNX Runtime's RotaryEmbedding as two look-ups, products and a sum."""
    if node.attrs.get("is_packed_batching"):
        return Skip("its batch is ragged")
    x, positions, cosines, sines = (Term.of(node, build, index) for index in range(4))
    shape, turned = x.dims, node.attrs.get("rotary_embedding_dim") or 2 * cosines.dims[1]
    if positions.rank < 2:  # Only the first token's is given.
        positions = positions.reshape([1, 1]) + np.arange(shape[-2])
    tables = [table.slice(1, 0, turned // 2) for table in (cosines, sines)]
    if x.rank == 3:
        x = x.reshape(
            [*shape[:2], heads := node.attrs.get("num_heads") or shape[2] // turned, shape[2] // heads]
        )
    angles = _angles(tables, positions, shape[-2], heads_axis=2 if len(shape) == 3 else 1)
    return _rotated(x, angles, node.attrs.get("interleaved", 0)).reshape(shape).tensor


def _angles(tables: Sequence[Term], positions: Term, count: int, heads_axis: int) -> list[Term]:
    shape = [positions.tensor.size // count, count, tables[0].dims[1]]
    shape.insert(heads_axis, 1)
    return [table.op("Gather", positions, axis=0).reshape(shape) for table in tables]


def _rotated(x: Term, angles: Sequence[Term], is_interleaved: bool) -> Term:
    cosine, sine = angles
    half, width = cosine.dims[-1], x.dims[-1]
    if is_interleaved:
        real, imaginary = x.slice(-1, 0, 2 * half, 2), x.slice(-1, 1, 2 * half, 2)
    else:
        real, imaginary = x.slice(-1, 0, half), x.slice(-1, half, 2 * half)
    parts = [real * cosine - imaginary * sine, imaginary * cosine + real * sine]
    if is_interleaved:
        rows = [part.reshape([math.prod(x.dims[:-1]), half]) for part in parts]
        parts = [stack(rows, 2).reshape([*x.dims[:-1], 2 * half])]
    return concat([*parts, x.slice(-1, 2 * half, width)] if width > 2 * half else parts, -1)


@rule("unfuse-attention", root=microsoft("Attention", "MultiHeadAttention"), cures_only=True, min_opset=9)
def unfuse_attention(node: Node, build: Builder) -> Proposal:
    """Write ONNX Runtime's Attention or MultiHeadAttention with MatMul and Softmax.

    It may be causal and have a cache of past keys. The mask may give the length of each sequence, or mark
    keys or pairs. Rotary attention, packed inputs and a cache that is updated in place are left alone.
    """
    is_projecting, heads = node.op_type == "Attention", node.attrs["num_heads"]
    if node.attrs.get("do_rotary") or any(node.inputs[6 if is_projecting else 8 :]):
        return Skip("it is rotary, or updates its cache in place")
    bias, mask = node.input(2 if is_projecting else 3), node.input(3 if is_projecting else 4)
    if is_projecting:
        x, weights = Term.of(node, build), Term.of(node, build, 1)
        widths = node.attrs.get("qkv_hidden_sizes") or [weights.dims[1] // 3] * 3
        parts = [x @ part for part in _pieces(weights, widths)]
        both = [Term(build, tensor) for tensor in node.inputs[4:5] if tensor]
        pasts = [each.slice(0, half, half + 1).reshape(each.dims[1:]) for each in both for half in (0, 1)]
    else:
        parts = [Term(build, tensor) for tensor in node.inputs[:3] if tensor and tensor.rank in (3, 4)]
        widths = [part.dims[-1] * (heads if part.rank == 4 else 1) for part in parts]
        pasts = [Term(build, tensor) for tensor in node.inputs[6:8] if tensor]
    if len(parts) != 3 or (mask and (mask.rank > 3 or mask.dims[0] != parts[0].dims[0])):
        return Skip("its inputs are packed, or its mask has another form")
    if bias:
        # Keys and values that come by head are an encoder's, and hold their bias already.
        thirds = _pieces(Term(build, bias), widths)
        parts = [part + third if part.rank == 3 else part for part, third in zip(parts, thirds, strict=True)]
    query, *kept = (_by_head(part, heads) if part.rank == 3 else part for part in parts)
    if pasts and pasts[0].dims[2]:
        kept = [concat(pair, 2) for pair in zip(pasts, kept, strict=True)]
    scores = _scores(node, query, kept[0])
    if mask:
        scores = scores + _padding_bias(node, Term(build, mask), scores)
    if added := node.input(5):
        scores = scores + added
    if node.attrs.get("unidirectional") and query.dims[2] > 1:
        earlier = np.tri(scores.dims[2], scores.dims[3], pasts[0].dims[2] if pasts else 0, dtype=bool)
        scores = _hidden_unless(Term(build, build.constant(earlier)), scores)
    result = _mixed(scores.op("Softmax", axis=3), kept[1])
    if not is_projecting:
        return replace_outputs(node, {0: result, 1: kept[0], 2: kept[1]})
    return replace_outputs(node, {0: result, 1: stack(kept, 0)} if any(node.outputs[1:]) else {0: result})


def _padding_bias(node: Node, mask: Term, scores: Term) -> Term:
    batch, length = scores.dims[0], scores.dims[3]
    marks = mask.cast(np.float32).reshape(
        [batch, 1, mask.dims[1] if mask.rank == 3 else 1, length if mask.rank > 1 else 1]
    )
    visible = marks.op("Greater", np.arange(length) if mask.rank == 1 else 0).cast(scores.dtype)
    return (1 - visible) * float(node.attrs.get("mask_filter_value", DEFAULT_MASK_FILL))


@rule("unfuse-group-attention", root=GROUP_QUERY, cures_only=True, min_opset=9)
def unfuse_group_attention(node: Node, build: Builder) -> Proposal:
    """Write a GroupQueryAttention with MatMul and Softmax, rotation, window and cache included.

    As in the operator, the cache fills from its start, and the new keys go to the place that the length
    of each sequence gives. `--static-cache` gives a cheaper form. A quantised cache is left alone.
    """
    batch, count = node.inputs[0].dims[:2]
    total = node.inputs[TOTAL_LENGTH].scalar()
    if total is None:
        return Skip("its total length is not constant")
    if node.attrs.get("sliding_window_cache"):
        return Skip("it evicts keys from its cache; --static-cache converts it")
    pasts = [Term(build, tensor) for tensor in node.inputs[PAST_KEY : PAST_VALUE + 1] if tensor]
    length = max(total, pasts[0].dims[2] if pasts else 0)
    whole = Term.of(node, build, LAST_PLACE)
    masks = _Masks.suiting(whole, Term.of(node, build), length)
    last = masks.number(whole).reshape([batch, 1])
    is_prompt = total == count
    places = last.like(np.arange(count)[None]) if is_prompt else last + np.arange(1 - count, 1)
    positions = whole if count == 1 and not is_prompt else places.cast(np.int32)
    query, *new = group_heads(node, build, Term(build, node.input(POSITIONS) or positions.tensor))
    rows, slots = places.reshape([places.dims[0], 1, count, 1]), np.arange(length)
    if is_prompt:
        kept = [_lengthened(part, length) for part in new]
    else:
        is_old = masks.below(slots[:, None], rows.slice(2, 0, 1))
        to_slot = masks.equal(slots[:, None], rows.reshape([batch, 1, 1, count])).cast(query.dtype)
        kept = [
            masks.choose(is_old, _lengthened(past, length), to_slot * part if count == 1 else to_slot @ part)
            for past, part in zip(pasts, new, strict=True)
        ]
    ends = last.reshape([batch, 1, 1, 1])
    if node.attrs.get("causal", 1):
        ends = ends.minimum(rows) if is_prompt else rows  # A prompt may end in padding.
    scores = masks.hide(masks.below(slots - 1, ends), group_scores(node, query, kept[0]))
    if (window := node.attrs.get("local_window_size", -1)) >= 0:
        scores = masks.hide(masks.above(slots + window, ends), scores)
    return replace_outputs(node, {0: group_result(node, scores, kept[1]), 1: kept[0], 2: kept[1]})


@dataclass(frozen=True)
class _Masks:
    """Tests of a constant against a place, as booleans; or as 0 and 1 in `floats`, for a target without."""

    floats: np.dtype[Any] | None

    @classmethod
    def suiting(cls, place: Term, data: Term, length: int) -> "_Masks":
        varying = Term(place.build, Tensor(NEW, place.build.graph, place.dtype, data.dims))
        test = varying.op("Less", 1)
        has_booleans = test.accepted and where(test, data, 0).accepted
        return cls(None if has_booleans or length > FLOAT16_WHOLE_NUMBERS else data.dtype)

    def number(self, place: Term) -> Term:
        return place.cast(self.floats) if self.floats else place

    def below(self, values: Array, place: Term) -> Term:
        return (place - values).clip(0, 1) if self.floats else place.like(values).op("Less", place)

    def above(self, values: Array, place: Term) -> Term:
        return (place.like(values) - place).clip(0, 1) if self.floats else place.op("Less", values)

    def equal(self, values: Array, place: Term) -> Term:
        if self.floats:
            return self.below(values - 1, place) - self.below(values, place)
        return place.like(values).op("Equal", place)

    def choose(self, mask: Term, chosen: Term, otherwise: Term) -> Term:
        """`otherwise` is zero where the mask holds."""
        return mask * chosen + otherwise if self.floats else where(mask, chosen, otherwise)

    def hide(self, visible: Term, scores: Term) -> Term:
        if self.floats:
            return scores * visible + (visible - 1) * FLOAT16_MAX
        return _hidden_unless(visible, scores)


def group_heads(node: Node, build: Builder, positions: Term) -> list[Term]:
    """A GroupQueryAttention's query, new keys and new values: by head, and rotated to `positions`."""
    settings = node.attrs
    if any(node.inputs[SINK + 1 :]):
        raise Unknown("it quantises or normalises its keys, or has padded queries")
    counts = [settings["num_heads"], settings["kv_num_heads"], settings["kv_num_heads"]]
    parts = [Term(build, tensor) for tensor in node.inputs[:3] if tensor]
    if len(parts) == 1:
        parts = _pieces(parts[0], [parts[0].dims[2] // sum(counts) * count for count in counts])
    heads = [_by_head(part, count) for part, count in zip(parts, counts, strict=True)]
    if settings.get("do_rotary"):
        angles = _angles(
            [Term.of(node, build, index) for index in (COSINES, SINES)],
            positions,
            parts[0].dims[1],
            heads_axis=1,
        )
        heads[:2] = [_rotated(part, angles, settings.get("rotary_interleaved", 0)) for part in heads[:2]]
    return heads


def group_scores(node: Node, query: Term, keys: Term) -> Term:
    scores = _scores(node, query, keys)
    if cap := node.attrs.get("softcap"):
        scores = (scores * (1 / cap)).op("Tanh") * cap
    return scores + bias if (bias := node.input(BIAS)) else scores


def group_result(node: Node, scores: Term, values: Term) -> Term:
    sink, length = node.input(SINK), scores.dims[3]
    if not sink and node.attrs.get("smooth_softmax", 0) != 1:
        return _mixed(scores.op("Softmax", axis=3), values)
    # One more score in each row takes a share of the weight, and has no value.
    extra = scores.zeros([*scores.dims[:3], 1])
    extra = extra + scores.like(sink).reshape([scores.dims[1], 1, 1]) if sink else extra
    return _mixed(concat([scores, extra], 3).op("Softmax", axis=3).slice(3, 0, length), values)


def _scores(node: Node, query: Term, keys: Term) -> Term:
    """The heads that share keys are stacked as more rows, so that the keys need not be repeated."""
    batch, heads, count, width = query.dims
    scaled = query * (node.attrs.get("scale") or 1 / math.sqrt(width))
    rows = scaled.reshape([batch, keys.dims[1], heads // keys.dims[1] * count, width])
    return (rows @ keys.transpose([0, 1, 3, 2])).reshape([batch, heads, count, keys.dims[2]])


def _mixed(weights: Term, values: Term) -> Term:
    batch, heads, count, length = weights.dims
    groups, width = values.dims[1], values.dims[3]
    mixed = weights.reshape([batch, groups, heads // groups * count, length]) @ values
    return (
        mixed.reshape([batch, heads, count, width])
        .transpose([0, 2, 1, 3])
        .reshape([batch, count, heads * width])
    )


def _hidden_unless(visible: Term, scores: Term) -> Term:
    is_half = scores.build.arithmetic.narrows(scores.tensor)
    return where(visible, scores, -FLOAT16_MAX if is_half else float(np.finfo(scores.dtype).min))


def _by_head(x: Term, heads: int) -> Term:
    return x.reshape([*x.dims[:2], heads, x.dims[2] // heads]).transpose([0, 2, 1, 3])


def _lengthened(cache: Term, length: int) -> Term:
    batch, heads, filled, width = cache.dims
    if filled == length:
        return cache
    zeros = cache.zeros([batch, heads, length - filled, width])
    return concat([cache, zeros], 2) if filled else zeros


def _pieces(x: Term, widths: Sequence[int]) -> list[Term]:
    return [x.slice(-1, start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]
