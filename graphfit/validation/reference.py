"""Run the original model once, in the background, and hold any number of candidates against it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from graphfit.errors import ToolchainError, first_line
from graphfit.graph import Graph, Model
from graphfit.runtimes import CPU_ADAPTERS, Execution, Placement, Toolchain, Trial
from graphfit.runtimes.model_files import ModelFiles, ModelSource
from graphfit.runtimes.placement import Values
from graphfit.runtimes.worker.wire import SIGNATURE
from graphfit.validation.exactness import difference, is_informative
from graphfit.validation.feeds import RANGES, CannotFeed, Feed, main_sizes, make_feed, plan_feeds, trial_count
from graphfit.validation.metrics import OutputError, dequantized
from graphfit.validation.randomness import UNSEEDED_OPERATORS, depends_on_chance, with_seeds
from graphfit.validation.rubric import Rubric, TaskChoice
from graphfit.validation.specs import InputSpec, input_specs
from graphfit.validation.tasks import Sample, Score

Convert = Callable[[Values], Values]
#: The runtime's own rewrites could hide a fault, or add one.
AS_WRITTEN: dict[str, dict[str, str]] = {"onnx": {"optimization": "off"}, "tflite": {}}
#: MediaPipe's operators have no built-in kernel, but XNNPACK runs them.
XNNPACK_ONLY = {
    f"custom.{name}" for name in ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
}
TRIAL_LIMIT_S = 180.0


@dataclass(frozen=True)
class Comparison:
    #: "different" has `outputs` to judge by. "broken": the candidate does not load or run.
    #: "unverified": the original cannot be run, or not repeatably, so nothing is known.
    status: Literal["same", "different", "broken", "unverified"]
    reason: str | None = None
    outputs: tuple[OutputError, ...] = ()
    trials: int = 0
    #: At the model's task, where the inputs are real and the task is known.
    score: Score | None = None
    #: How many feeds were run, up to and with the first on which the outputs differ.
    telling: int | None = None

    @property
    def same(self) -> bool:
        return self.status == "same"

    @property
    def relative_error(self) -> float:
        """The largest error of any output or part, as a share of its peak. Infinite if not measurable."""
        if not self.outputs or any(output.mismatch for output in self.outputs):
            return float("inf")
        return max(each.relative for output in self.outputs for each in (output, *output.parts))

    def to_dict(self) -> dict[str, Any]:
        outputs = [output.to_dict() for output in self.outputs]
        figures = {"outputs": outputs, "task": self.score and self.score.to_dict()}
        return {"status": self.status, "reason": self.reason, "trials": self.trials, **figures}


@dataclass(frozen=True)
class Baseline:
    """The original's outputs for each feed; None where it fails or gives nothing to compare."""

    feeds: Sequence[Feed] = ()
    expected: Sequence[Values | None] = ()
    problem: str | None = None

    def usable(self) -> list[tuple[Feed, Values]]:
        return [
            (feed, want) for feed, want in zip(self.feeds, self.expected, strict=True) if want is not None
        ]


class Reference:
    """Use it in a `with` block. All that it needs of `model` is read at once, so the caller may then edit it.

    `source` is the model's file or bytes, if `model.path` is not. `feeds` replace the generated inputs.
    """

    def __init__(
        self,
        model: Model,
        source: ModelSource | None = None,
        feeds: Sequence[Feed] | None = None,
        trials: int | None = None,
        task: TaskChoice | None = None,
    ) -> None:
        original = source or model.path
        if original is None:
            raise ValueError("a model that has no path needs a source")
        self._source, self._format = original, model.format
        self._folder = model.path.absolute().parent if model.path else None
        self.specs = input_specs(model)
        self._entries = [(None, self.specs)] + [
            (key, input_specs(model, graph)) for key, graph in _other_signatures(model)
        ]
        self._quantization = {tensor.name: tensor.quantization for tensor in model.graph.outputs}
        self.rubric = Rubric(model, task)
        self._random = depends_on_chance(model)
        self._may_vary = any(node.op in UNSEEDED_OPERATORS for node in model.walk())
        self._options = AS_WRITTEN[self._format]
        if any(node.op in XNNPACK_ONLY for node in model.walk()):
            self._options = {"kernels": "xnnpack"}
        self._count = trials or trial_count(model)
        self._threads = ThreadPoolExecutor(2)
        self._runtime = self._candidates = self._open()
        self._first_plan: Future[Sequence[Feed]] = Future()
        self._baseline = self._threads.submit(self._make_baseline, feeds)
        self._warm: Future[Any] | None = None
        if self._count < len(RANGES):
            # For a heavy model a second process pays: the candidate need not wait for the original.
            self._candidates = self._open()
            self._warm = self._threads.submit(lambda: self._candidates.versions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._runtime.close()
        self._candidates.close()
        self._threads.shutdown()

    def _open(self) -> Toolchain:
        return Toolchain(CPU_ADAPTERS[self._format], self._options, timeout=TRIAL_LIMIT_S)

    @property
    def baseline(self) -> Baseline:
        return self._baseline.result()

    @property
    def runtime(self) -> Toolchain:
        """The process that runs the original. Once the baseline is made, it is free for other models."""
        return self._runtime

    def seeded(self, source: ModelSource) -> ModelSource:
        """The model with the same random numbers as the original gets."""
        return with_seeds(ModelFiles(source, self._format).data) if self._random else source

    def _run(
        self, runtime: Toolchain, source: ModelSource, feeds: Sequence[Values], **options: str
    ) -> Execution:
        folder = ModelFiles(source, self._format, self._folder).folder
        return runtime.run(self.seeded(source), feeds, options=options, place=False, weights_folder=folder)

    def run(self, candidate: ModelSource, feeds: Sequence[Values], threads: int = 1) -> Execution:
        """Run another model as the original was run."""
        return self._run(self._candidates, candidate, feeds, threads=str(threads))

    def _make_baseline(self, given: Sequence[Feed] | None) -> Baseline:
        try:
            if given is not None:
                return self._try(given)
            feeds = self._plan(lambda key, specs: plan_feeds(specs, self._count, main_sizes(specs)[0]))
            baseline = self._try(feeds)
            if baseline.problem is None or not baseline.feeds:
                return baseline
            retried = self._try(self._plan(self._search))
            return retried if retried.problem is None else baseline
        except (CannotFeed, ToolchainError) as error:
            return Baseline(problem=str(error))
        finally:
            if not self._first_plan.done():
                self._first_plan.set_result(())

    def _plan(self, plan: Callable[[str | None, list[InputSpec]], list[Feed]]) -> list[Feed]:
        return [_entered(feed, key) for key, specs in self._entries for feed in plan(key, specs)]

    def _search(self, key: str | None, specs: list[InputSpec]) -> list[Feed]:
        """Feeds for the first sizes and values on which the original runs."""
        for sizes in main_sizes(specs):
            # The two tame trials set every integer to 0 or 1, and to 1.
            probes = [
                make_feed(specs, trial, sizes, tame=tame)
                for trial, tame in ((0, False), (0, True), (1, True))
            ]
            found = self._try([_entered(feed, key) for feed in probes]).expected
            if any(found):
                return plan_feeds(specs, self._count, sizes, tame=not found[0])
        return []

    def _try(self, feeds: Sequence[Feed]) -> Baseline:
        if not self._first_plan.done():
            self._first_plan.set_result(feeds)
        run = self._run(self._runtime, self._source, [feed.values for feed in feeds])
        if not run.placement.loads:
            return Baseline(problem=f"the original does not load: {first_line(run.placement.error or '')}")
        expected = [
            each.outputs if each.outputs and is_informative(each.outputs) else None for each in run.trials
        ]
        if any(expected):
            return Baseline(feeds, expected)
        cause = next((trial.error for trial in run.trials if trial.error), "its outputs are empty or NaN")
        hint = "; give its input shapes with --shape" if any(spec.is_dynamic for spec in self.specs) else ""
        return Baseline(
            feeds, expected, f"the original does not run on any input tried: {first_line(cause)}{hint}"
        )

    def check(
        self,
        candidate: ModelSource,
        *,
        tail: ModelSource | list[ModelSource] | None = None,
        feeds: Sequence[Values] | None = None,
        convert_feed: Convert | None = None,
        convert_outputs: Convert | None = None,
        first: int | None = None,
    ) -> Comparison:
        """Compare `candidate`, followed by the model or models of `tail`, with the original.

        Where the interface has changed, `convert_feed` turns the original's inputs into the
        candidate's, and `convert_outputs` the candidate's outputs into the original's. Or `feeds`
        gives the candidate's own inputs, one for each of the feeds that this reference was made with.
        With `first`, only that many of the feeds are run.
        """

        def run(planned: Sequence[Feed]) -> Execution:
            # The feeds that the original fails on are run too: they move state and random generators.
            values = [feed.values for feed in planned] if feeds is None else list(feeds)
            values = values[:first]
            values = [convert_feed(dict(each)) for each in values] if convert_feed else values
            return (
                self._chain([candidate, *(tail if isinstance(tail, list) else [tail])], values)
                if tail
                else self._run(self._candidates, candidate, values)
            )

        early = None
        if self._warm and not self._warm.exception() and not self._baseline.done():
            early = run(self._first_plan.result())
        baseline = self.baseline
        if baseline.problem:
            return Comparison("unverified", baseline.problem)
        actual = early if early and baseline.feeds is self._first_plan.result() else run(baseline.feeds)
        if not actual.placement.loads:
            return Comparison("broken", f"it does not load: {first_line(actual.placement.error or '')}")
        part = Baseline(baseline.feeds[:first], baseline.expected[:first])
        comparison = self.compare(part, actual.trials, convert_outputs)
        if comparison.status == "different" and not self._repeats:
            return Comparison("unverified", "the original gives different outputs on each run")
        return comparison

    def _chain(self, parts: Sequence[ModelSource], feeds: list[Values]) -> Execution:
        """Each part is fed by name, from the caller's inputs and from what earlier parts returned."""
        from graphfit.formats import load

        trials = [Trial({}) for _ in feeds]
        for part in parts:
            names = [tensor.name for tensor in load(part).graph.inputs]
            pools = [{**feed, **(trial.outputs or {})} for feed, trial in zip(feeds, trials, strict=True)]
            run = self._run(
                self._candidates, part, [{n: pool[n] for n in names if n in pool} for pool in pools]
            )
            if not run.placement.loads:
                return run
            trials = [
                Trial(None, a.error or b.error)
                if a.outputs is None or not b.outputs
                else Trial(a.outputs | b.outputs)
                for a, b in zip(trials, run.trials, strict=True)
            ]
        return Execution(Placement(loads=True), tuple(trials))

    @cached_property
    def _repeats(self) -> bool:
        """Whether the original agrees with itself. Not every random operator can be seeded."""
        if not self._may_vary:
            return True
        again = self._run(self._runtime, self._source, [feed.values for feed in self.baseline.feeds])
        return self.compare(self.baseline, again.trials).same

    def compare(
        self, baseline: Baseline, trials: Sequence[Trial], convert_outputs: Convert | None = None
    ) -> Comparison:
        """Measure and judge the trials that some runtime gave for the baseline's feeds."""
        samples = []
        fault = telling = None
        runs = zip(baseline.feeds, baseline.expected, trials, strict=True)
        for count, (feed, expected, trial) in enumerate(runs, 1):
            if expected is None:
                continue
            if trial.outputs is None:
                return Comparison(
                    "broken", f"it fails to run ({feed.label}): {first_line(trial.error or '')}"
                )
            outputs = convert_outputs(dict(trial.outputs)) if convert_outputs else trial.outputs
            for name, want in expected.items():
                if name not in outputs:
                    return Comparison("broken", f"it has no output '{name}'")
                if fault is None and (found := difference(want, outputs[name])):
                    fault, telling = f"output '{name}' {found}, with {feed.label}", count
            samples.append(Sample(feed.values, self._real(expected), self._real(outputs)))
        self.rubric.recognize(self._real(expected) for _, expected in self.baseline.usable())
        errors, score = self.rubric.measure(samples)
        return Comparison("different" if fault else "same", fault, errors, len(samples), score, telling)

    def _real(self, outputs: Values) -> Values:
        return {name: dequantized(value, self._quantization.get(name)) for name, value in outputs.items()}


def _entered(feed: Feed, signature: str | None) -> Feed:
    if signature is None:
        return feed
    return replace(
        feed, label=f"signature {signature}, {feed.label}", values={**feed.values, SIGNATURE: signature}
    )


def _other_signatures(model: Model) -> list[tuple[str | None, Graph]]:
    """The key of each TFLite entry point after the main one, with its graph."""
    if len(model.graphs) == 1:
        return []
    from graphfit.formats.tflite import signatures

    return [(signature.key, graph) for graph, signature in signatures(model) if graph is not model.graph]
