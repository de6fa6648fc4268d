"""Hold written candidates against the original: values, interface, metadata and size."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple, Self

from graphfit.errors import InputError
from graphfit.fixing.interface.boundary import Values
from graphfit.fixing.interface.requested import change_interface
from graphfit.fixing.request import Interface, Request
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.rewrite.editor import Editor
from graphfit.runtimes import Toolchain
from graphfit.validation import Comparison, Feed, Reference, interface_changes
from graphfit.validation.feeds import CannotFeed, main_sizes, plan_feeds, trial_count
from graphfit.validation.specs import input_specs

# A result may take twice the original's bytes, or this many more, whichever is larger.
SPARE_BYTES = 2**24
WORST_FIRST = ("broken", "different", "same", "unverified")


class Suite(NamedTuple):
    reference: Reference
    feeds: list[Values] | None


@dataclass(frozen=True, eq=False)
class Case:
    feed: Values  # For the new interface.
    expected: Values  # In the original's.


class Verifier:
    """The original starts to run at once, in the background, while the search goes on."""

    def __init__(self, source: Path | bytes, given: Model, frozen: Model, request: Request) -> None:
        """`given` is the model as in its file. `frozen` has the request's shapes, and may be edited later."""
        self._source, self._name, self._request = source, given.name, request
        self._references = ExitStack()
        self._waiter = self._references.enter_context(ThreadPoolExecutor(1))
        self.meanwhile: Callable[[], object] = lambda: None  # Work to do while a candidate runs.
        self._telling: dict[Reference, int] = {}
        self.warnings: list[str] = []
        self.candidate: Model | None = None  # The last one checked, as read back from its file.
        self.original, self._changes = frozen, []
        self._expected = frozen  # What the result should look like from outside.
        if replace(request.interface, split_tail=False) != Interface():
            self.original, self._expected = (load(source, request.shapes, given.name) for _ in range(2))
            self._changes = change_interface(Editor(self._expected), request).changes
        self._samples = self._read_samples()
        in_place_of_noise = self._samples if request.skips_noise else None
        self._made_up = in_place_of_noise or self._start(self._plan(tame=False))
        self._may_retry = bool(self._changes) and not in_place_of_noise
        if self.original is frozen:
            self.original = self._expected = given

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._references.close()

    @property
    def problem(self) -> str | None:
        """Why the original cannot serve as a reference."""
        if self._may_retry and self._made_up.reference.baseline.problem:
            self._may_retry = False
            self._made_up = self._start(self._plan(tame=True))
        problem = self._made_up.reference.baseline.problem
        return (
            problem if problem is None or self._samples is None else self._samples.reference.baseline.problem
        )

    def check(
        self, files: Sequence[Path], tail: Path | None = None, exact: bool = True, reads_back: bool = True
    ) -> Comparison:
        """`files` are all that was written, the model first.

        Made-up inputs reach more corners and so judge an exact result, with the user's samples. An
        approximation is measured on the samples alone if there are any, since noise exaggerates its error.
        Without `reads_back`, it only looks for a difference in values that an earlier check found.
        """
        if self._may_retry:
            _ = self.problem
        suites = [self._made_up] if exact or self._samples is None else []
        suites += [self._samples] if self._samples and self._samples not in suites else []
        runs = [
            self._waiter.submit(self._compare, each, files[0], tail, exact, not reads_back) for each in suites
        ]
        fault = self._read_back(files, is_whole=tail is None) if reads_back else None
        self.meanwhile()
        comparison = min((run.result() for run in runs), key=lambda each: WORST_FIRST.index(each.status))
        return Comparison("broken", fault) if fault and comparison.status != "broken" else comparison

    def _compare(
        self, suite: Suite, path: Path, tail: Path | None, exact: bool, is_brief: bool
    ) -> Comparison:
        """The feeds that showed an earlier draft to be wrong go first, where others would follow them."""
        reference, convert = suite.reference, self.original_outputs
        check = partial(reference.check, path, tail=tail, feeds=suite.feeds, convert_outputs=convert)
        if exact and (first := self._telling.get(reference)) and first < len(reference.baseline.feeds):
            comparison = check(first=first)
            if is_brief or not comparison.same:
                return comparison
        comparison = check()
        if exact and comparison.telling:
            self._telling[reference] = comparison.telling
        return comparison

    def _read_back(self, files: Sequence[Path], is_whole: bool) -> str | None:
        try:
            self.candidate = load(files[0], name=self._name)
            return self._size_fault(files) or self._form_fault(self.candidate) if is_whole else None
        except InputError as error:
            return f"it cannot be read back: {error}"

    def cases(self) -> list[Case]:
        """The user's samples, or else the made-up inputs, on which the original runs."""
        reference, own = self._samples or self._made_up
        baseline = reference.baseline
        feeds = [feed.values for feed in baseline.feeds] if own is None else own
        return [Case(feed, want) for feed, want in zip(feeds, baseline.expected, strict=False) if want]

    @property
    def runtime(self) -> Toolchain:
        """Free once `cases` or `original_samples` has returned."""
        return (self._samples or self._made_up).reference.runtime

    def original_samples(self) -> list[Values]:
        return [feed.values for feed in self._samples.reference.baseline.feeds] if self._samples else []

    def _start(self, feeds: list[Feed] | None) -> Suite:
        """`feeds` are for the new interface. None leaves the choice to the reference."""
        mapped = None if feeds is None else [Feed(f.label, self._original_feed(f.values)) for f in feeds]
        reference = self._references.enter_context(Reference(self.original, self._source, mapped))
        return Suite(reference, None if feeds is None else [feed.values for feed in feeds])

    def _plan(self, tame: bool) -> list[Feed] | None:
        if not self._changes:
            return None
        specs = input_specs(self._expected)
        try:
            return plan_feeds(specs, trial_count(self._expected), main_sizes(specs)[0], tame)
        except CannotFeed:
            return []

    def _read_samples(self) -> Suite | None:
        if self._request.data is None:
            return None
        from graphfit.preprocessing.feeds import load_data

        data = load_data(self._expected, self._request.data, self._request.frames)
        self.warnings += data.warnings
        return self._start([Feed(f"sample {number}", feed) for number, feed in enumerate(data.feeds, 1)])

    def _original_feed(self, feed: Values) -> Values:
        return reduce(lambda values, change: change.original_feed(values), reversed(self._changes), feed)

    def original_outputs(self, outputs: Values) -> Values:
        return reduce(
            lambda values, change: change.original_outputs(values), reversed(self._changes), outputs
        )

    def _size_fault(self, files: Sequence[Path]) -> str | None:
        source = self._source
        before = len(source) if isinstance(source, bytes) else source.stat().st_size
        before += sum(path.stat().st_size for path in self.original.dialect.data_files())
        after = sum(path.stat().st_size for path in files)
        if after <= before + max(before, SPARE_BYTES):
            return None
        return f"the model grows from {before / 1e6:.1f} MB to {after / 1e6:.1f} MB"

    def _form_fault(self, candidate: Model) -> str | None:
        if changes := interface_changes(self._expected, candidate):
            return changes[0]
        if candidate.format != "onnx":
            return None
        from graphfit.formats.onnx.strictness import strict_fault

        fault = strict_fault(candidate)
        return f"it is not valid ONNX: {fault}" if fault and not strict_fault(self.original) else None
