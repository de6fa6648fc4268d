"""The blocks into which ONNX Runtime's transformer optimiser fuses BERT and its relatives."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import Term, is_needed
from graphfit.rulebook.contrib.layers import microsoft
from graphfit.rulebook.normalizations._moments import over_root_mean_square, with_affine

DEFAULT_EPSILON = 1e-12
DEFAULT_MASK_FILL = -10000.0


def _layer_norm(x: Term, scale: Tensor, bias: Tensor | None, epsilon: float) -> Term:
    if x.build.opset >= 17:
        return x.op("LayerNormalization", scale, bias, axis=-1, epsilon=epsilon)
    last = [x.rank - 1]
    return with_affine(over_root_mean_square(x - x.reduce("ReduceMean", last), last, epsilon)[0], scale, bias)


def _replace(node: Node, results: dict[int, Term]) -> Replace | Skip:
    needed = {index: output for index, output in enumerate(node.outputs) if is_needed(output)}
    if missing := needed.keys() - results.keys():
        return Skip(f"its output {needed[min(missing)].name} is read")
    return Replace({output: results[index].tensor for index, output in needed.items()})


@rule(
    "unfuse-skip-norm",
    root=microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
    cures_only=True,
)
def unfuse_skip_norm(node: Node, build: Builder) -> Proposal:
    """Write a SkipLayerNormalization, plain or simplified, as sums and a layer or RMS normalisation.

    A node whose mean or deviation is read is left alone.
    """
    is_rms, epsilon = "Simplified" in node.op, node.attrs.get("epsilon", DEFAULT_EPSILON)
    total, scale = Term.of(node, build) + node.inputs[1], node.inputs[2]
    if bias := node.input(3 if is_rms else 4):
        total = total + bias
    if not is_rms:
        normal = _layer_norm(total, scale, node.input(3), epsilon)
    elif build.opset >= 23:
        normal = total.op("RMSNormalization", scale, axis=-1, epsilon=epsilon)
    else:
        normal = over_root_mean_square(total, [total.rank - 1], epsilon)[0] * scale
    return _replace(node, {0: normal, 3: total})


@rule("unfuse-embedding", root=microsoft("EmbedLayerNormalization"), cures_only=True)
def unfuse_embedding(node: Node, build: Builder) -> Proposal:
    """Write an EmbedLayerNormalization as Gathers, sums and a layer normalisation."""
    tokens, words, positions = (Term.of(node, build, index) for index in (0, 2, 3))
    batch, length = tokens.dims
    places = node.input(8)
    total = words.op("Gather", tokens) + (
        positions.op("Gather", places) if places else positions.slice(0, 0, length)
    )
    if segments := node.input(1):
        total = total + Term.of(node, build, 4).op("Gather", segments)
    normal = _layer_norm(total, node.inputs[5], node.input(6), node.attrs.get("epsilon", DEFAULT_EPSILON))
    lengths = tokens.zeros([batch])
    if mask := node.input(7):
        lengths = Term(build, mask).op("Equal", 1).cast(tokens.dtype).reduce("ReduceSum", [1], False)
    return _replace(node, {0: normal, 1: lengths, 2: total})


@rule("unfuse-attention", root=microsoft("Attention", "MultiHeadAttention"), cures_only=True, min_opset=9)
def unfuse_attention(node: Node, build: Builder) -> Proposal:
    """Write ONNX Runtime's Attention or MultiHeadAttention with MatMul and Softmax.

    The mask may give the length of each sequence, or mark keys or pairs. Causal and rotary attention,
    packed inputs and caches of past keys are left alone.
    """
    is_projecting = node.op_type == "Attention"
    past = node.inputs[4:5] + node.inputs[6:] if is_projecting else node.inputs[6:]
    if node.attrs.get("unidirectional") or node.attrs.get("do_rotary") or any(past):
        return Skip("it is causal, rotary or has a cache")
    bias, mask = node.input(2 if is_projecting else 3), node.input(3 if is_projecting else 4)
    if is_projecting:
        x, weights = Term.of(node, build), Term.of(node, build, 1)
        widths = node.attrs.get("qkv_hidden_sizes") or [weights.dims[1] // 3] * 3
        parts = [x @ part for part in _thirds(weights, widths)]
    else:
        parts = [Term(build, tensor) for tensor in node.inputs[:3] if tensor and tensor.rank == 3]
        widths = [part.dims[2] for part in parts]
    if len(parts) != 3 or (mask and (mask.rank > 3 or mask.dims[0] != parts[0].dims[0])):
        return Skip("its inputs are packed, or its mask has another form")
    if bias:
        parts = [part + third for part, third in zip(parts, _thirds(Term(build, bias), widths), strict=True)]
    return _replace(node, {0: _attend(node, parts, mask)})


def _thirds(x: Term, widths: Sequence[int]) -> list[Term]:
    return [x.slice(-1, start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def _attend(node: Node, parts: Sequence[Term], mask: Tensor | None) -> Term:
    heads = node.attrs["num_heads"]
    query, key, value = (part.reshape([*part.dims[:2], heads, part.dims[2] // heads]) for part in parts)
    scale = node.attrs.get("scale") or 1 / math.sqrt(query.dims[3])
    scores = (query * scale).transpose([0, 2, 1, 3]) @ key.transpose([0, 2, 3, 1])
    if mask:
        marks, (batch, length) = Term(query.build, mask).cast(np.float32), key.dims[:2]
        marks = marks.reshape(
            [batch, 1, mask.dims[1] if mask.rank == 3 else 1, length if mask.rank > 1 else 1]
        )
        visible = marks.op("Greater", np.arange(length) if mask.rank == 1 else 0).cast(scores.dtype)
        scores = scores + (1 - visible) * node.attrs.get("mask_filter_value", DEFAULT_MASK_FILL)
    if bias := node.input(5):
        scores = scores + bias
    mixed = scores.op("Softmax", axis=3) @ value.transpose([0, 2, 1, 3])
    return mixed.transpose([0, 2, 1, 3]).reshape([*query.dims[:2], parts[2].dims[2]])
