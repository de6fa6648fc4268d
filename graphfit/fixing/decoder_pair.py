"""`--static-cache`: a decoder as a decode model and a prefill model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphfit.decoding.decoder import Decoder, recognise
from graphfit.decoding.static_cache import prefill_path, with_static_cache
from graphfit.errors import InputError
from graphfit.fixing.generation_check import generation_limits
from graphfit.fixing.interface.static_cache import DEFAULT_PREFILL, RULE
from graphfit.fixing.parts import Assembled, Part, Whole
from graphfit.fixing.request import Interface
from graphfit.fixing.result import FixResult
from graphfit.formats import load
from graphfit.formats.onnx.sharing import share_weights
from graphfit.graph import Model
from graphfit.validation.generation import RECORDED_STEPS, Generator

LONGEST_CACHE = 2**17


@dataclass
class DecoderPair:
    length: int
    prefill: int | None  # None asks for one if the model allows it.
    rule: str = RULE
    _notes: list[str] = field(default_factory=list)
    _generator: Generator = field(init=False)
    _prefill_file: Path = field(init=False)

    def __post_init__(self) -> None:
        if not 1 < self.length <= LONGEST_CACHE:
            raise InputError(
                f"--static-cache {self.length}: give a number of tokens from 2 to {LONGEST_CACHE:,}"
            )
        if not 0 <= (self.prefill or 0) <= self.length:
            raise InputError(
                f"--prefill {self.prefill}: give at most the cache's {self.length} tokens, or 0 for none"
            )

    def divide(self, whole: Whole, output: Path) -> list[Part]:
        decoder, request = self._decoder(whole.model), whole.request
        if replace(request.interface, int32_inputs=False) != Interface():
            raise InputError("--static-cache goes with no other change of the interface than --int32-inputs")
        counts, self._prefill_file = {output.name: 1}, prefill_path(output)
        count = min(DEFAULT_PREFILL, self.length // 2) if self.prefill is None else self.prefill
        tokens = next(tensor for tensor in whole.model.graph.inputs if tensor.name == decoder.tokens)
        fixed = (tokens.shape or ())[1]
        if fixed not in (None, 1) or (fixed and (self.prefill or 0) > 1):
            raise InputError(
                f"{whole.model.name}: '{tokens.name}' is fixed at {fixed}; export it with a dynamic length"
            )
        if fixed and count > 1:
            self._notes.append(f"there is no prefill model, as '{tokens.name}' is fixed at one token")
        elif count > 1 or decoder.branch:
            counts[prefill_path(output).name] = max(count, 1)
        unfixed = []
        for number, (name, count) in enumerate(counts.items()):
            is_first = number > 0 and decoder.branch is not None
            model = with_static_cache(
                whole.source, whole.model, decoder, request.shapes, self.length, count, is_first
            )
            unfixed.append(load(model.dialect.write(model, whole.scratch / name)[0]))
        self._generator = Generator(
            whole.model, whole.source, decoder, unfixed[::-1], request.tokens, request.data
        )
        # Noise in a cache shows nothing of the values that the target will meet.
        samples = [
            self._generator.record(each, whole.scratch / f"samples{n}", RECORDED_STEPS)
            for n, each in enumerate(unfixed)
        ]
        return [
            Part(
                name,
                whole.scratch / name,
                replace(request, shapes={}, data=data, checks_generation=False, skips_noise=True),
            )
            for name, data in zip(counts, samples, strict=True)
        ]

    @staticmethod
    def _decoder(model: Model) -> Decoder:
        decoder = recognise(model)
        if decoder is None:
            needs = "an ONNX decoder whose inputs of past keys and values come back longer as outputs"
            raise InputError(f"{model.name}: --static-cache needs {needs}; export it with its cache")
        if decoder.present == "new":
            raise InputError(f"{model.name}: it has a static cache already; leave out --static-cache")
        return decoder

    def assemble(
        self, whole: Whole, parts: Sequence[Part], fixed: Sequence[FixResult], folder: Path
    ) -> Assembled:
        request, paths = whole.request, [folder / part.name for part in parts]
        taken = {path.name for path in whole.model.dialect.data_files()}
        stem = paths[0].name.encode(errors="replace").decode().replace("?", "_")
        data_file = folder / next(name for name in (f"{stem}.data", f"{stem}.1.data") if name not in taken)
        share_weights([each.written[0] for each in fixed], paths, data_file)
        models = [load(path) for path in paths]
        limits = generation_limits(whole.model, request, [entry for each in fixed for entry in each.applied])
        generation = self._generator.compare(models[::-1])
        if (
            generation.fault(*limits)
            and len(models) > 1
            and self.prefill is None
            and not self._generator.decoder.branch
        ):
            alone = self._generator.compare(models[:1])
            if not alone.fault(*limits):
                self._notes.append(
                    "there is no prefill model, as the export is right for only one token at a time"
                )
                generation, parts, models = alone, parts[:1], models[:1]
        fault = generation.fault(*limits)
        if len(parts) == 1 and self._prefill_file.exists():
            fault = fault or f"{self._prefill_file} would be left with the wrong weights; remove it first"
        return Assembled(
            parts,
            [*paths[: len(parts)], data_file],
            [_describe(part.name, model) for part, model in zip(parts, models, strict=True)],
            fault=fault,
            unverified=generation.problem if generation.original_fails else None,
            notes=self._notes,
            findings={"generation": generation},
        )


def _describe(name: str, model: Model) -> str:
    decoder = recognise(model)
    assert decoder is not None
    shapes = {tensor.name: tensor.dims for tensor in model.graph.inputs}
    first, axis = decoder.growing[0]
    cache = (
        f"a cache of {shapes[first.past][axis]} tokens that fills from its end"
        if first.past in shapes
        else "no cache"
    )
    fed = [
        f"{each} {list(shapes[each])}" for each in (decoder.tokens, decoder.mask, decoder.position) if each
    ]
    return f"{name} takes {', '.join(fed)} and {cache}, and returns only the new keys and values"
