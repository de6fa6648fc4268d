"""`--split-at`: a model as parts that run one after the other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.errors import InputError
from graphfit.fixing.interface.split_at import RULE, write_parts
from graphfit.fixing.parts import Assembled, Part, Whole
from graphfit.fixing.request import Interface
from graphfit.fixing.result import FixResult
from graphfit.fixing.staging import tail_path
from graphfit.formats import load
from graphfit.formats.inputs import concerning
from graphfit.formats.named_sizes import how_to_size
from graphfit.graph import Array, Model, Tensor
from graphfit.preprocessing.feeds import DataSource, load_data
from graphfit.rewrite.rule import Kind
from graphfit.runtimes.model_files import ModelSource
from graphfit.runtimes.placement import Values
from graphfit.shapes import Dim
from graphfit.validation import Feed, Reference
from graphfit.wording import few_families


@dataclass
class Chain:
    places: Sequence[str]
    rule: str = RULE
    _samples: Sequence[Values] = ()

    def divide(self, whole: Whole, output: Path) -> list[Part]:
        request, wanted = whole.request, whole.request.interface
        if wanted.split_tail or wanted.output_layout:
            raise InputError("--split-at goes with neither --split-tail nor --output-layout")
        between = [f"{output.stem}.part{number}{output.suffix}" for number in range(2, len(self.places) + 1)]
        paths = [whole.scratch / name for name in (output.name, *between, tail_path(output).name)]
        own = _own_sizes(whole)
        write_parts(load(whole.source, own, whole.model.name), self.places, paths)
        later = {name: shape for name, shape in request.shapes.items() if name not in own}
        parts, unused = list[Part](), {*later, *wanted.pins}
        for path in paths:
            inputs = load(path).graph.inputs
            shapes, pins = concerning(later, inputs), concerning(wanted.pins, inputs)
            unused -= {*shapes, *pins}
            # The rest is about the original's inputs, and would reach the tensors between the parts.
            interface = replace(Interface() if parts else wanted, pins=pins)
            parts.append(
                Part(path.name, path, replace(request, shapes=shapes, interface=interface, data=None))
            )
        if unused:
            names = few_families([tensor.name for path in paths for tensor in load(path).graph.inputs])
            raise InputError(
                f"{whole.model.name}: no part has an input '{min(unused)}' (the inputs are: {names})"
            )
        if request.data is not None:
            original = load(whole.source, own, whole.model.name)
            self._samples = load_data(original, request.data, request.frames).feeds
            _hand_on(
                self._samples, parts, request.data if wanted.preprocessing or wanted.input_layout else None
            )
        return parts

    def assemble(
        self, whole: Whole, parts: Sequence[Part], fixed: Sequence[FixResult], folder: Path
    ) -> Assembled:
        request = whole.request
        files = [path.replace(folder / path.name) for each in fixed for path in each.written]
        paths = [folder / part.name for part in parts]
        models = [load(path) for path in paths]
        # Where a part no longer takes what the one before returns, the cut alone is checked here. Each
        # part has been checked against its form as it was cut.
        is_changed = any(part.request.shapes or part.request.interface != Interface() for part in parts)
        chain: list[ModelSource] = [part.unfixed for part in parts] if is_changed else [*paths]
        original = load(whole.source, _own_sizes(whole), whole.model.name)
        feeds = [Feed(f"sample {number}", feed) for number, feed in enumerate(self._samples, 1)]
        with Reference(original, whole.source, feeds or None) as reference:
            found = reference.check(chain[0], tail=chain[1:])
        is_approximate = any(entry.kind is Kind.APPROXIMATE for each in fixed for entry in each.applied)
        is_right = found.status in ("same", "unverified") or (
            is_approximate and found.relative_error <= request.max_error
        )
        return Assembled(
            parts,
            files,
            [_describe(part.name, model) for part, model in zip(parts, models, strict=True)],
            fault=None if is_right else f"the parts in sequence are wrong: {found.reason}",
            unverified=found.reason if found.status == "unverified" else None,
            notes=[
                f"{part.name} is still dynamic; size it with {flags}"
                for part, model in zip(parts, models, strict=True)
                if (flags := how_to_size(model.graph.inputs))
            ],
        )


def _hand_on(samples: Sequence[Values], parts: Sequence[Part], first_data: DataSource | None) -> None:
    """Give each part, as its data, what the parts before it make of the samples."""
    pools = [dict(sample) for sample in samples]
    for part in parts:
        model = load(part.unfixed, part.request.shapes)
        inputs = [tensor for tensor in model.graph.inputs if tensor.load is None]
        pools = [pool for pool in pools if all(tensor.name in pool for tensor in inputs)]
        kept = [tensor for tensor in inputs if tensor.name not in part.request.interface.pins]
        own = [{tensor.name: _padded(pool[tensor.name], tensor) for tensor in kept} for pool in pools]
        part.request = replace(part.request, data=first_data or own or None)
        first_data = None
        if part is not parts[-1]:
            feeds = [Feed("", {tensor.name: pool[tensor.name] for tensor in inputs}) for pool in pools]
            with Reference(load(part.unfixed), feeds=feeds) as reference:
                for pool, outputs in zip(pools, reference.baseline.expected, strict=False):
                    pool.update(outputs or {})


def _padded(value: Array, tensor: Tensor) -> Array:
    """Cut, or filled with zeros, to the size that the user gave."""
    if not tensor.is_static or value.shape == tensor.shape:
        return value
    value = value[tuple(map(slice, tensor.dims))]
    return np.pad(value, [(0, size - has) for size, has in zip(tensor.dims, value.shape, strict=True)])


def _own_sizes(whole: Whole) -> Mapping[str, Any]:
    """Those for the original's inputs, as against the tensors between the parts."""
    shapes = whole.request.shapes
    return {name: size for name, size in shapes.items() if isinstance(name, Dim)} | concerning(
        shapes, whole.model.graph.inputs
    )


def _describe(name: str, model: Model) -> str:
    taken, returned = (
        few_families([t.name for t in each]) for each in (model.graph.inputs, model.graph.outputs)
    )
    return f"{name} takes {taken}, and returns {returned}"
