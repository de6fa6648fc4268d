"""Give a decoder a cache of fixed length, whose empty places a mask hides.

The cache fills from its end, so that the distance between two places is that between their tokens. A
causal mask, a sliding window or a bias by distance then stays right as exported. Only absolute
positions must come from an input.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from graphfit.decoding.decoder import FIRST_PAST, GROUP_QUERY, METADATA_KEY, Decoder, is_appending, unwrapped
from graphfit.decoding.positions import read_positions_from
from graphfit.errors import InputError
from graphfit.formats import ModelSource, load
from graphfit.formats.named_sizes import axis_names, how_to_size
from graphfit.graph import Model, Node, Tensor, Unknown
from graphfit.graph.tensor import completed
from graphfit.rewrite import Builder
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.axes import with_size
from graphfit.rewrite.boundary import drop_unused_inputs, fold_shapes, set_outputs, swap_output
from graphfit.rewrite.editor import Change, Editor
from graphfit.rewrite.rule import Rule
from graphfit.rewrite.term import Term, concat
from graphfit.rulebook.contrib import attention
from graphfit.rulebook.structure.inline import expand_definition, inline_constant_if
from graphfit.shapes import SharedDim

# Softmax gives such a score no weight, and float16 still holds the sum of two.
HIDDEN = -10000.0
Shapes = Mapping[str, tuple[int, ...]]


def prefill_path(decode: Path) -> Path:
    return decode.with_name(f"{decode.stem}.prefill{decode.suffix}")


def with_static_cache(
    source: ModelSource,
    given: Model,
    decoder: Decoder,
    shapes: Shapes,
    length: int,
    count: int,
    is_first: bool = False,
) -> Model:
    """The model read anew, for `count` tokens after a cache of `length`.

    `is_first` picks a merged model's branch for the first step, which reads no cache.
    """
    model = load(source, _sizes(source, given, decoder, shapes, length, count, is_first), given.name)
    try:
        changed = _Conversion(model, decoder, 0 if is_first else length, count).run()
    except Unknown as error:
        raise InputError(f"{given.name}: --static-cache cannot convert it: {error}") from error
    model.metadata[METADATA_KEY] = changed.as_metadata(length, count)
    return model


def _sizes(
    source: ModelSource,
    given: Model,
    decoder: Decoder,
    shapes: Shapes,
    length: int,
    count: int,
    is_first: bool,
) -> Shapes:
    inputs = {tensor.name: tensor for tensor in given.graph.inputs}
    first, axis = decoder.growing[0]
    fixed = (inputs[first.past].shape or ())[axis]
    if fixed not in (None, length) or (fixed and not decoder.mask):
        cure = f"give --static-cache {fixed}, or export" if decoder.mask else "export"
        raise InputError(
            f"{given.name}: its past is fixed at {fixed} tokens; {cure} it with a dynamic length"
        )
    if decoder.mask and inputs[decoder.mask].rank != 2:
        raise InputError(
            f"{given.name}: --static-cache needs '{decoder.mask}' to hold one flag for each token"
        )
    batch_names = [SharedDim(name) for name in axis_names(inputs[decoder.tokens])[:1] if name]
    batch = (inputs[decoder.tokens].shape or ())[0] or next(
        (shapes[n][0] for n in batch_names if n in shapes), 1
    )
    lengths = {decoder.tokens: (1, count), decoder.position: (-1, count)}
    lengths |= {decoder.mask: (1, count + length * (not is_first))}
    sized: dict[str, tuple[int, ...]] = dict.fromkeys(batch_names, (batch,))
    sized |= shapes
    for name, (axis, size) in lengths.items():
        if name is not None:
            declared = [known or batch for known in inputs[name].shape or ()]
            sized[name] = tuple(with_size(declared, axis % len(declared), size))
    # An export may leave even the size of a head open, which its attention then tells.
    graph = load(source, sized, given.name).graph
    found = {tensor.name: tensor.shape for tensor in (*graph.inputs, *graph.outputs)}
    for each, axis in decoder.growing:
        sizes = with_size(list(completed(found[each.past], found[each.present]) or ()), axis, length)
        if None not in sizes[1:]:
            sized[each.past] = tuple(size or batch for size in sizes)
    return sized


class _Conversion:
    def __init__(self, model: Model, decoder: Decoder, length: int, count: int) -> None:
        self.graph, self.editor, self.decoder = model.graph, Editor(model), decoder
        self.length, self.count = length, count
        self.inputs = {tensor.name: tensor for tensor in self.graph.inputs}
        self.batch = self.inputs[decoder.tokens].dim(0)

    def run(self) -> Decoder:
        if self.decoder.branch:
            self._pin(self.decoder.branch, np.array(self.length > 0))
            self._apply(inline_constant_if, "If")
        if self.decoder.position and self.inputs[self.decoder.position].rank < 2:
            # This is transformers' `cache_position`, which stands for the place in the cache too.
            self._pin(self.decoder.position, np.arange(self.count) + self.length)
            self.decoder = replace(self.decoder, position=None)
        if dynamic := [t for t in self.graph.inputs if t.consumers and not t.is_static]:
            raise Unknown(f"it needs more sizes: {how_to_size(dynamic)}")
        if self.length and not self.decoder.position:
            read_positions_from(lambda: self.position, self.editor, self.length, self.count)
        if groups := [node for node in self.graph.nodes if node.op == GROUP_QUERY]:
            for node in groups:
                self._unfuse(node)
        elif self.length and not self.decoder.mask:
            self._hide_empty_places()
        self._return_new_entries()
        self.editor.sweep([node.output for node in self.graph.nodes])
        fold_shapes(self.editor)
        drop_unused_inputs(self.editor)
        inputs, outputs = (
            {tensor.name for tensor in each} for each in (self.graph.inputs, self.graph.outputs)
        )
        mask, position = (
            name if name in inputs else None for name in (self.decoder.mask, self.decoder.position)
        )
        cache = tuple(each for each in self.decoder.cache if each.present in outputs)
        return replace(self.decoder, mask=mask, position=position, cache=cache, present="new", branch=None)

    def _pin(self, name: str, value: np.ndarray) -> None:
        tensor, build = self.inputs[name], Builder(self.graph)
        self.editor.replace({tensor: build.constant(value.reshape(tensor.dims), tensor.dtype)}, build)

    def _apply(self, rule: Rule, op: str) -> None:
        for node in [node for node in self.graph.nodes if node.op == op]:
            outcome = attempt(rule, node, self.editor, accepts=lambda other: other.op != op)
            if outcome is not None and not isinstance(outcome, Change):
                raise Unknown(f"at {node.name}, {outcome.reason}")

    def _input(self, existing: str | None, name: str, size: int) -> Tensor:
        if existing:
            return self.inputs[existing]
        tensor = Tensor(name, self.graph, np.dtype(np.int64), (self.batch, size))
        taken = {each.name for node in self.graph.walk() for each in (*node.inputs, *node.outputs)}
        tensor.name, tensor.is_input = self.editor.fresh_name(name, "input") if name in taken else name, True
        self.graph.inputs.insert(self.graph.inputs.index(self.inputs[self.decoder.tokens]) + 1, tensor)
        return tensor

    @cached_property
    def position(self) -> Tensor:
        tensor = self._input(self.decoder.position, "position_ids", self.count)
        self.decoder = replace(self.decoder, position=tensor.name)
        return tensor

    @cached_property
    def mask(self) -> Tensor:
        tensor = self._input(self.decoder.mask, "attention_mask", self.length + self.count)
        self.decoder = replace(self.decoder, mask=tensor.name)
        return tensor

    def _bias(self, scores: Term) -> Term:
        """Each layer makes its own; the search merges them."""
        bias = (1 - Term(scores.build, self.mask).cast(scores.dtype)) * HIDDEN
        if self.batch > 1 and scores.rank != 4:
            raise Unknown("it merges heads and sequences on one axis, which takes a batch of 1")
        return bias.reshape([self.batch, *[1] * (scores.rank - 2), self.length + self.count])

    def _unfuse(self, node: Node) -> None:
        build = Builder(self.graph)
        query, *new = attention.group_heads(node, build, Term(build, self.position))
        pasts = [Term.of(node, build, place) for place in (attention.PAST_KEY, attention.PAST_VALUE)]
        keys, values = (concat(pair, 2) for pair in zip(pasts, new, strict=True))
        scores = attention.group_scores(node, query, keys)
        age = np.arange(self.count)[:, None] + self.length - np.arange(self.length + self.count)
        window = node.attrs.get("local_window_size", -1)
        hidden = ((age < 0) & bool(node.attrs.get("causal", 1))) | ((age >= window) & (window >= 0))
        bias = self._bias(scores) + hidden * HIDDEN if hidden.any() else self._bias(scores)
        results = attention.group_result(node, scores + bias, values), keys, values
        for present in node.outputs[1:]:
            present.shape = present.source = None  # A cache that evicts was no longer than its past.
        pairs = {old: each.tensor for old, each in zip(node.outputs, results, strict=False)}
        self.editor.replace(pairs, build, node)

    def _hide_empty_places(self) -> None:
        for op in FIRST_PAST:
            self._apply(attention.unfuse_attention if "." in op else expand_definition, op)
        reached = {self.inputs[each.past] for each, _ in self.decoder.growing}
        softmaxes = []
        for node in self.graph.nodes:
            if node.op == "Softmax" and node.inputs[0] in reached:
                softmaxes.append(node)
            elif not node.is_constant and not reached.isdisjoint(node.inputs):
                # What follows the product with the values has no axis for the cache any more.
                reached.update(t for t in node.outputs if self.length + self.count in (t.shape or ()))
        if not softmaxes:
            raise Unknown("it has no mask, and no Softmax over its keys at which to add one")
        for node in softmaxes:
            scores = Term.of(node, build := Builder(self.graph))
            self.editor.replace(
                {node.output: build.again(node, (scores + self._bias(scores)).tensor)}, build, node
            )

    def _return_new_entries(self) -> None:
        outputs = {tensor.name: tensor for tensor in self.graph.outputs}
        for each, axis in self.decoder.growing if self.length else ():
            present = outputs[each.present]
            swap_output(self.editor, present, partial(self._newest, axis))
            self.editor.sweep([present])
        # After the first step, a merged model returns empty stand-ins for the encoder's keys.
        spent = {each.present for each in self.decoder.cache if each.axis is None and self.length}
        set_outputs(self.editor, [tensor for tensor in self.graph.outputs if tensor.name not in spent])

    def _newest(self, axis: int, build: Builder, whole: Tensor) -> Tensor:
        present = Term(build, whole)
        node, size = unwrapped(present.tensor).producer, present.dims[axis]
        if node and is_appending(node) and node.inputs[-1].dim(axis) == self.count:
            return present.build.op("Identity", node.inputs[-1])
        return present.slice(axis, size - self.count, size).op("Identity").tensor
