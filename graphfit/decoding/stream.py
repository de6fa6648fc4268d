"""Feed a decoder token by token, keeping its cache in whatever form it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphfit.decoding.decoder import Decoder
from graphfit.graph import Array, Model, Tensor

Values = dict[str, Array]


@dataclass
class Runnable:
    """A model with the sizes at which it is to be run."""

    model: Model
    decoder: Decoder
    run: Callable[[Values], Values]

    @cached_property
    def inputs(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.model.graph.inputs if tensor.load is None}

    @property
    def count(self) -> int:
        """How many tokens it takes in a step."""
        return (self.inputs[self.decoder.tokens].shape or ())[1] or 1

    @cached_property
    def window(self) -> int:
        """The least room that its attention asks of a cache that it updates in place."""
        evicting = [node for node in self.model.walk() if node.attrs.get("sliding_window_cache")]
        return max((node.attrs.get("local_window_size", 0) for node in evicting), default=0)

    @property
    def has_past(self) -> bool:
        return self.decoder.growing[0][0].past in self.inputs

    @property
    def room(self) -> int | None:
        """How many earlier tokens it sees, if that is fixed."""
        first, axis = self.decoder.growing[0]
        return (self.inputs[first.past].shape or ())[axis] if self.has_past else 0


class Stream:
    """A sequence on its way through a model. `given` has a value for each input that never changes."""

    def __init__(self, given: Mapping[str, Array]) -> None:
        self.given = dict(given)
        self._kept: Values = {}
        self.length = 0

    def take(self, model: Runnable, tokens: Array) -> Array:
        """The logits after each of the tokens, which lie along axis 1."""
        steps = [
            self.step(model, tokens[:, i : i + model.count]) for i in range(0, tokens.shape[1], model.count)
        ]
        return np.concatenate(steps, 1)

    def step(self, model: Runnable, tokens: Array) -> Array:
        decoder, count = model.decoder, tokens.shape[1]
        seen = self.length if model.room is None else min(self.length, model.room)
        outputs = model.run(self._feed(model, tokens, seen))
        for each in decoder.cache:
            present = outputs.get(each.present)
            if present is None or each.axis is None:
                if present is not None and present.size and not self.length:
                    self.given[each.past] = present
                continue
            start = seen if decoder.present == "in place" else present.shape[each.axis] - model.count
            parts = [self._kept[each.past]] if self.length else []
            new = present.take(range(start, start + count), each.axis)
            self._kept[each.past] = np.concatenate([*parts, new], each.axis)
        self.length += count
        logits = outputs[decoder.logits]
        return logits[:, :count] if logits.ndim == 3 else logits[:, None]

    def _feed(self, model: Runnable, tokens: Array, seen: int) -> Values:
        decoder, batch = model.decoder, len(tokens)
        room, is_from_start = seen if model.room is None else model.room, decoder.present == "in place"
        # A short step repeats its last token. No earlier token sees the copies, whose results are dropped.
        places = np.minimum(np.arange(model.count), tokens.shape[1] - 1)
        visible = np.arange(room + model.count) >= room - seen
        feed = {**self.given, decoder.tokens: tokens[:, places]}
        for name, value in (
            (decoder.mask, visible[::-1] if is_from_start else visible),
            (decoder.position, self.length + places),
            (decoder.branch, np.array([room > 0])),
        ):
            if name is not None and name in model.inputs:
                rank = model.inputs[name].rank
                feed[name] = np.tile(value, (batch, 1)) if rank > 1 else value if rank else value[0]
        is_buffer = is_from_start and model.room is None
        for each, axis in decoder.growing if model.has_past else ():
            shape = list(self.given[each.past].shape)
            shape[axis] = (max(seen + model.count, model.window) if is_buffer else room) - seen
            parts = [np.zeros(shape, model.inputs[each.past].dtype)]
            if seen:
                parts.append(self._kept[each.past].take(range(self.length - seen, self.length), axis))
            feed[each.past] = np.concatenate(parts[::-1] if is_from_start else parts, axis)
        return {name: np.asarray(feed[name], tensor.dtype) for name, tensor in model.inputs.items()}
