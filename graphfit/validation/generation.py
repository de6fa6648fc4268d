"""Compare two decoders over many tokens. Each keeps its own cache, so that an error can build up."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.decoding.decoder import Decoder, recognise
from graphfit.decoding.prompt import Prompt, make_prompt
from graphfit.decoding.stream import Runnable, Stream, Values
from graphfit.errors import ToolchainError, first_line
from graphfit.graph import Array, Model
from graphfit.preprocessing.feeds import DataSource
from graphfit.runtimes import CPU_ADAPTERS, Toolchain
from graphfit.runtimes.model_files import ModelFiles, ModelSource
from graphfit.validation.randomness import depends_on_chance, with_seeds
from graphfit.validation.reference import AS_WRITTEN

GENERATED_TOKENS = 16
LONGEST_PROMPT = 256
RECORDED_STEPS = 4
# An answer counts if the original gives it this share of the probability of its own best.
NEAR_TIE = 0.9
# Of the logits' peak. Rounding grows from layer to layer, and from step to step.
ROUNDING = {"float16": 5e-2, "bfloat16": 1e-1}
FLOAT32_ROUNDING = 1e-3
FEWEST_ANSWERS = 0.9
# A model that only looks like a decoder makes the stream index or join the wrong things.
STEP_FAILURES = (ToolchainError, KeyError, IndexError, ValueError)


@dataclass(frozen=True)
class Generation:
    tokens: int = 0
    #: After how many of them both models gave the same next token. None if they return no logits.
    same_answers: int | None = None
    #: The largest difference, as a share of the peak.
    relative_error: float = 0.0
    rounding: float = FLOAT32_ROUNDING
    has_real_tokens: bool = False
    #: Why nothing could be compared, and whether the original is to blame.
    problem: str | None = None
    original_fails: bool = False

    def fault(self, max_error: float | None = None, min_answers: float | None = None) -> str | None:
        """With neither limit, the two must agree up to rounding."""
        if self.problem:
            return None if self.original_fails else self.problem
        if min_answers is not None and self.same_answers is not None:
            is_good = self.same_answers >= min_answers * self.tokens
        else:
            is_good = min_answers is not None or self.relative_error <= max(max_error or 0, self.rounding)
        return None if is_good and np.isfinite(self.relative_error) else str(self)

    def __str__(self) -> str:
        if self.problem:
            return self.problem
        kind = "real" if self.has_real_tokens else "made-up"
        answers = "" if self.same_answers is None else f"{self.same_answers} next tokens agree, and "
        error = f"the outputs differ by at most {self.relative_error:.2g} of their peak"
        return f"with the cache fed back over {self.tokens} tokens from a {kind} prompt, {answers}{error}"

    def to_dict(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "relative_error": self.relative_error if np.isfinite(self.relative_error) else None,
        }


@dataclass
class Generator:
    """Runs the original once, on the CPU: first on the prompt, and then on its own greedy answers."""

    original: Model  # With the sizes at which it is to run.
    source: ModelSource
    decoder: Decoder
    #: Forms of the original, for the sizes that they take. The last takes the tokens after the prompt.
    forms: Sequence[Model]
    ids: Sequence[int] | None = None
    data: DataSource | None = None

    def compare(
        self, models: Sequence[Model], target: Toolchain | None = None, most: int | None = None
    ) -> Generation:
        """`models` are laid out like `forms`; a `target` takes only one. `most` limits the tokens."""
        if isinstance(self._expected, str):
            return Generation(problem=self._expected, original_fails=True)
        prompt, tokens, wanted = self._expected
        try:
            with ExitStack() as stack:
                got = _follow(
                    [self._runnable(each, stack, target) for each in models], prompt, tokens[:, :most]
                )
        except STEP_FAILURES as error:
            return Generation(problem=f"it fails to run step by step: {first_line(error)}")
        return _measure(wanted[:, : got.shape[1]], got, prompt)

    def record(self, model: Model, folder: Path, count: int) -> Path | None:
        """Save what a model is fed in `count` steps spread over the run. None if it does not run."""
        if isinstance(self._expected, str):
            return None
        prompt, tokens, _ = self._expected
        folder.mkdir(parents=True)
        with ExitStack() as stack, suppress(*STEP_FAILURES):
            runnable = self._runnable(model, stack, None)
            steps = -(-tokens.shape[1] // runnable.count) if runnable.has_past else 1
            run, numbers = runnable.run, iter(range(steps))
            kept = np.linspace(0, steps - 1, count).round()

            def saving(feed: Values) -> Values:
                if (number := next(numbers)) in kept:
                    np.savez(folder / f"{number:04}.npz", allow_pickle=False, **feed)
                return run(feed)

            runnable.run = saving
            Stream(prompt.given).take(runnable, tokens[:, : steps * runnable.count])
            return folder
        return None

    @cached_property
    def _expected(self) -> tuple[Prompt, Array, Array] | str:
        try:
            return self._run_original()
        except STEP_FAILURES as error:
            return f"the original does not run step by step: {first_line(error)}"

    def _runnable(self, model: Model, stack: ExitStack, target: Toolchain | None) -> Runnable:
        own = recognise(model)
        # A rewritten model shows its cache less plainly than its original, whose interface it has.
        decoder = own if own and own.present == "new" else self.decoder
        source = self.source if model is self.original else model.path
        assert source is not None
        files = ModelFiles(source, "onnx")
        toolchain = target or stack.enter_context(Toolchain(CPU_ADAPTERS["onnx"], AS_WRITTEN["onnx"]))
        is_changed = target is None and depends_on_chance(model)
        return Runnable(
            model, decoder, toolchain.session(with_seeds(files.data) if is_changed else source, files.folder)
        )

    def _run_original(self) -> tuple[Prompt, Array, Array]:
        sized = [Runnable(each, recognise(each) or self.decoder, dict) for each in self.forms]
        # One whole step and one short one.
        length = sized[0].count + 3
        prompt = make_prompt([*self.forms, self.original], self.decoder, length, self.ids, self.data)
        with ExitStack() as stack:
            model = self._runnable(self.original, stack, None)
            # A cache that is full forgets, which the original may not.
            room = (
                LONGEST_PROMPT + GENERATED_TOKENS
                if model.room == sized[-1].room
                else (sized[-1].room or 0) + sized[-1].count
            )
            tokens = prompt.tokens[:, : min(LONGEST_PROMPT, max(room - GENERATED_TOKENS, room * 3 // 4, 1))]
            prompt = replace(prompt, tokens=tokens)
            stream, rng = Stream(prompt.given), np.random.default_rng(1)
            results = [stream.take(model, tokens)]
            for _ in range(min(GENERATED_TOKENS, room - tokens.shape[1])):
                last = results[-1][:, -1:]
                answer = (
                    last.argmax(-1) % prompt.vocabulary
                    if prompt.vocabulary
                    else rng.standard_normal(tokens[:, :1].shape)
                )
                tokens = np.concatenate([tokens, answer], 1)
                results.append(stream.step(model, answer))
        # An encoder's keys come from the first step, which a decode model alone does not take.
        return replace(prompt, given=stream.given), tokens, np.concatenate(results, 1)


def _follow(models: Sequence[Runnable], prompt: Prompt, tokens: Array) -> Array:
    """The first model takes the prompt, or as much of it as it can, and the last takes the rest."""
    stream, first, length = Stream(prompt.given), models[0], min(prompt.tokens.shape[1], tokens.shape[1])
    results = [stream.take(first, tokens[:, : length if first.has_past else min(length, first.count)])]
    later = range(stream.length, tokens.shape[1]) if models[-1].has_past else ()
    results += [stream.step(models[-1], tokens[:, i : i + 1]) for i in later]
    return np.concatenate(results, 1)


def _measure(wanted: Array, got: Array, prompt: Prompt) -> Generation:
    if wanted.shape != got.shape:
        return Generation(
            problem=f"step by step, its outputs have shape {got.shape} instead of {wanted.shape}"
        )
    rounding = ROUNDING.get(wanted.dtype.name, FLOAT32_ROUNDING)
    wanted, got = wanted.astype(np.float32), got.astype(np.float32)
    if not np.isfinite(wanted).all():
        return Generation(problem="step by step, the original's outputs are not finite", original_fails=True)
    error = float(np.abs(got - wanted).max() / max(np.abs(wanted).max(), np.finfo(np.float32).tiny))
    answers = None
    if prompt.vocabulary and wanted.shape[-1] >= prompt.vocabulary:
        margin = np.take_along_axis(wanted, got.argmax(-1)[..., None], -1)[..., 0] - wanted.max(-1)
        answers = int((margin >= np.log(NEAR_TIE)).all(0).sum())
    return Generation(wanted.shape[1], answers, error, rounding, prompt.is_real)
