"""`--split-at`: a model as parts that run one after the other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphfit.errors import InputError
from graphfit.fixing.interface.split_at import RULE, write_parts
from graphfit.fixing.parts import Assembled, Part, Whole
from graphfit.fixing.request import Interface
from graphfit.fixing.result import FixResult
from graphfit.fixing.staging import tail_path
from graphfit.formats import load
from graphfit.formats.inputs import concerning
from graphfit.formats.named_sizes import how_to_size
from graphfit.graph import Model
from graphfit.preprocessing.feeds import load_data
from graphfit.rewrite.rule import Kind
from graphfit.runtimes.model_files import ModelSource
from graphfit.shapes import Dim
from graphfit.validation import Feed, Reference
from graphfit.wording import few_families


@dataclass
class Chain:
    places: Sequence[str]
    rule: str = RULE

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
        samples = load_data(original, request.data, request.frames).feeds if request.data else []
        feeds = [Feed(f"sample {number}", feed) for number, feed in enumerate(samples, 1)]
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
