"""Recognise a decoder, and say which of its inputs and outputs plays which part."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Literal

from graphfit.errors import InputError
from graphfit.formats.named_sizes import axis_names
from graphfit.graph import Graph, Model, Node, Tensor

METADATA_KEY = "graphfit.decoder"
SCHEMA = 1
GROUP_QUERY = "com.microsoft.GroupQueryAttention"
# The place of the first past among the inputs. Its present is output 1, and the others follow in order.
FIRST_PAST = {
    GROUP_QUERY: 3,
    "com.microsoft.MultiHeadAttention": 6,
    "com.microsoft.Attention": 4,
    "Attention": 4,
}
TENSE = re.compile(r"(past|present)([._]key_values?(?=[._]))?|(?<![a-z])(in|out|new)(?![a-z])|[._/]")


@dataclass(frozen=True)
class Cached:
    past: str
    present: str
    axis: int | None  # Along which tokens are added. None for an encoder's keys, which are made once.


@dataclass(frozen=True)
class Decoder:
    tokens: str
    mask: str | None
    position: str | None
    logits: str
    cache: tuple[Cached, ...]
    #: What a present holds. "appended": the past and then the new entries. "in place": the same, but the
    #: past fills from its start and may have room to spare. "new": the new entries alone.
    present: Literal["appended", "in place", "new"] = "appended"
    branch: str | None = None  # The flag of a merged model, which is false in the first step.

    @property
    def growing(self) -> list[tuple[Cached, int]]:
        return [(each, each.axis) for each in self.cache if each.axis is not None]

    def as_metadata(self, cache_length: int, tokens_per_step: int) -> str:
        sizes = {"cache_length": cache_length, "tokens_per_step": tokens_per_step}
        return json.dumps(
            {"schema": SCHEMA, **sizes, **{k: v for k, v in asdict(self).items() if k != "branch"}}
        )


def recognise(model: Model) -> Decoder | None:
    if model.format != "onnx":
        return None
    if METADATA_KEY in model.metadata:
        return _from_metadata(model)
    graph = model.graph
    cache = _cache_of(graph)
    kept = {name for each in cache for name in (each.past, each.present)}
    results = [tensor.name for tensor in graph.outputs if tensor.name not in kept and tensor.is_float]
    rest = [
        t for t in graph.inputs if t.name not in kept and t.load is None and "encoder" not in t.name.lower()
    ]
    mask, position = (
        next((t.name for t in rest if word in t.name.lower()), None) for word in ("mask", "pos")
    )
    flags = [t.name for t in rest if t.type_name == "bool" and any(node.op == "If" for node in t.consumers)]
    sequences = [t for t in rest if t.name not in (mask, position) and len(t.shape or ()) == 2 + t.is_float]
    if not (results and sequences and any(each.axis is not None for each in cache)):
        return None
    tokens = min(sequences, key=lambda tensor: not tensor.name.endswith(("input_ids", "embeds"))).name
    present: Literal["appended", "in place"] = (
        "in place" if any(n.op == GROUP_QUERY for n in graph.walk()) else "appended"
    )
    return Decoder(tokens, mask, position, results[0], cache, present, flags[0] if flags else None)


def _from_metadata(model: Model) -> Decoder | None:
    try:
        stored = json.loads(model.metadata[METADATA_KEY])
        if stored["schema"] != SCHEMA:
            raise InputError(
                f"{model.name}: its {METADATA_KEY} is of schema {stored['schema']}; upgrade graphfit"
            )
        cache = tuple(Cached(**each) for each in stored["cache"])
        decoder = Decoder(
            stored["tokens"], stored["mask"], stored["position"], stored["logits"], cache, "new"
        )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{model.name}: its metadata entry {METADATA_KEY} is damaged") from error
    # A part that was split off keeps the metadata of the whole.
    names = [tensor.name for tensor in (*model.graph.inputs, *model.graph.outputs)]
    needed = (decoder.tokens, decoder.logits, *(each.present for each in cache))
    return decoder if all(name in names for name in needed) else None


def _cache_of(graph: Graph) -> tuple[Cached, ...]:
    pasts = [tensor for tensor in graph.inputs if tensor.is_float and len(tensor.shape or ()) >= 3]
    by_name = {TENSE.sub("", tensor.name.lower()): tensor for tensor in pasts}
    found = []
    for present in graph.outputs:
        past, axis = _extended(present)
        if past is None and (past := by_name.get(TENSE.sub("", present.name.lower()))) is not None:
            is_cache = re.search("past|present|cache", f"{past.name} {present.name}".lower())
            past, axis = (past, _changed_axis(past, present)) if is_cache else (None, None)
        if past is not None and past in pasts:
            found.append(Cached(past.name, present.name, None if axis is None else axis % past.rank))
    return tuple(found)


def _extended(present: Tensor) -> tuple[Tensor | None, int | None]:
    """The input that this is a longer form of, and the axis."""
    present = unwrapped(present)
    if (node := present.producer) is None:
        return None, None
    place = node.outputs.index(present)
    if node.op == "If":
        return _extended(node.subgraphs["then_branch"].outputs[place])
    if node.op in FIRST_PAST and place in (1, 2):
        past, axis = node.input(FIRST_PAST[node.op] + place - 1), -2
    else:
        past, axis = (_filled(node)[0], node.attrs["axis"]) if is_appending(node) else (None, 0)
    return (unwrapped(past), axis) if past and unwrapped(past).is_input else (None, None)


def is_appending(node: Node) -> bool:
    return node.op == "Concat" and len(_filled(node)) == 2


def _filled(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if not (tensor.is_stored and tensor.size == 0)]


def unwrapped(tensor: Tensor) -> Tensor:
    """Past the nodes that only hand it on."""
    while (node := tensor.made_by("Identity", "Concat")) and len(_filled(node)) == 1:
        tensor = _filled(node)[0]
    return tensor


def _changed_axis(past: Tensor, present: Tensor) -> int | None:
    def sizes(tensor: Tensor) -> list[object]:
        names = dict(enumerate(axis_names(tensor)))
        return [names.get(axis) if size is None else size for axis, size in enumerate(tensor.shape or ())]

    if re.search("encoder|cross", past.name.lower()):
        return None
    pairs = list(enumerate(zip(sizes(past), sizes(present), strict=False)))[1:]
    changed = [axis for axis, (before, after) in pairs if before != after]
    return min(changed, key=lambda axis: (past.shape or ())[axis] is not None, default=None)
