"""Search, check, and where the check fails find the rule at fault and search again without it."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from graphfit.fixing.blame import first_failing
from graphfit.fixing.draft import Applied, Draft
from graphfit.fixing.request import Request
from graphfit.fixing.staging import tail_path
from graphfit.fixing.target_check import TargetCheck
from graphfit.fixing.verifier import Verifier
from graphfit.formats import load
from graphfit.graph import Model, Node
from graphfit.graph.survey import DYNAMIC
from graphfit.numerics.arithmetic import Arithmetic, Assumption, Seen
from graphfit.numerics.half import FLOAT16_MAX
from graphfit.progress import report_progress
from graphfit.rewrite import opset_choice
from graphfit.rewrite.editor import is_used
from graphfit.rewrite.rule import Kind
from graphfit.rewrite.spelling import Speller
from graphfit.rewrite.standing import Times
from graphfit.rewrite.steps_before import OPSET_CONVERSION
from graphfit.validation import Comparison
from graphfit.validation.emulation import Emulator

# A difference within either of these is float32's rounding, grown on its way through the model.
ROUNDING_SHARE = 1e-3
ROUNDING_ABSOLUTE = 5e-7
LONG_RANKING = 64
SPARED = "the outputs are sensitive to rounding, so only arithmetic that the target refuses is rewritten"


@dataclass(frozen=True)
class LeftOut:
    rule: str
    reason: str
    is_fault: bool  # False if the rule is right, but too coarse or rounds too differently for this model.


@dataclass
class Outcome:
    files: list[Path] = field(default_factory=list)  # In the staging folder, the model first.
    applied: list[Applied] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    interface: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skips: dict[str, dict[str, str]] = field(default_factory=dict)  # By node and rule.
    comparison: Comparison | None = None
    times: Sequence[Times | None] = ()  # For each target, if the search changed the model.
    model: Model | None = None  # As read back from its file; None if it is the original.
    assumes: list[Assumption] = field(default_factory=list)
    target_db: float | None = None  # How near the result comes to float32 in the targets' float16.
    is_wrong: bool = False  # In that arithmetic and on the user's data, as the original is.
    write_sidecars: Callable[[Path], list[str]] | None = None
    verified: bool = False
    withheld: bool = False  # There were rewrites, and they could not be shown to be right.


class Pipeline:
    def __init__(self, source: Path | bytes, given: Model, request: Request, path: Path, reserved: set[str]):
        self._source, self._given, self._name, self._request = source, given, given.name, request
        self._path, self._reserved = path, reserved
        self._outcome = Outcome()
        self._keeps_rounding = self._is_touchy = False
        self._assumed_by_spelling: tuple[Assumption, ...] = ()
        self._arithmetic = Arithmetic.of(request.profiles, cache(self._survey_samples))

    def run(self, meanwhile: Callable[[], object]) -> Outcome:
        """`meanwhile` is called whenever there is only a child process to wait for."""
        model = load(self._source, self._request.shapes, self._name)
        with Verifier(self._source, self._given, model, self._request) as self._verifier:
            self._emulator = Emulator(self._verifier.runtime)
            self._verifier.meanwhile = meanwhile
            self._outcome.notes += self._verifier.warnings
            self._is_touchy = self._keeps_rounding = _is_touchy(model, self._request)
            # Every second pass, at the least, leaves one more rule out, so this ends.
            while not self._finish(self._best_draft(model)):
                model = load(self._source, self._request.shapes, self._name)
        if self._keeps_rounding:
            self._outcome.notes.insert(len(self._verifier.warnings), SPARED)
        return self._outcome

    def _survey_samples(self) -> Seen:
        samples = self._verifier.original_samples() if self._arithmetic.is_half else []
        return self._emulator.survey(self._given, samples)[1] if samples else {}

    def _draft(self, model: Model, converted: bool = False) -> Draft:
        model.reserved_names = self._reserved
        left_out = self._outcome.left_out
        unwanted = {entry.rule for entry in left_out}
        draft = Draft(model, self._request, unwanted, converted, self._keeps_rounding, self._arithmetic)
        left_out += [
            LeftOut(rule, f"it raised {why}", True) for rule, why in draft.search.mover.crashes.items()
        ]
        return draft

    def _best_draft(self, model: Model) -> Draft:
        request = self._request
        best = first = self._draft(model)
        self._first = first.search.first
        if not request.may_convert_opset or any(e.rule == OPSET_CONVERSION for e in self._outcome.left_out):
            return best
        for opset in opset_choice.promising_opsets(first.search, request.profiles, first.rules):
            from graphfit.formats.onnx.opsets import in_opset

            if best.search.standing.is_clean:
                break
            speller = Speller(first.rules, self._arithmetic)
            if other := in_opset(first.model, opset, request.shapes, speller.spell_out):
                draft = self._draft(other, converted=True)
                self._assumed_by_spelling = speller.assumptions
                new, old = draft.search.standing, best.search.standing
                best = draft if new.is_no_worse_than(old) and new.ranks != old.ranks else best
        return best

    def _finish(self, draft: Draft, target: TargetCheck | None = None) -> bool:
        """Check the draft and settle the outcome; or leave a rule out, and return False."""
        outcome = self._outcome
        outcome.skips = {node.name: reasons for node, reasons in draft.search.mover.skips.items()}
        outcome.notes += [text for text in draft.interface.warnings if text not in outcome.notes]
        if draft.is_unchanged:
            self._keep_original()
            if target := self._target_check(target, outcome.verified):
                if target.mend(draft, self._given):
                    return self._finish(draft, target)
                self._note_arithmetic(target)
            return True
        stages = dict.fromkeys((draft.exact_steps, len(draft.steps)))
        for steps in stages:
            report_progress("checking the result against the original")
            comparison = self._check(draft, steps)
            if not self._passes(comparison, draft, steps):
                is_exact = steps <= draft.exact_steps
                if is_exact and _is_rounding(comparison) and not self._keeps_rounding:
                    self._keeps_rounding = True
                    return False
                if is_exact:  # Sparing the arithmetic did not help, and may be needless without the rule.
                    self._keeps_rounding = self._is_touchy
                return self._blame(draft, steps, comparison)
        if comparison.status == "unverified" and not self._request.allow_unverified:
            return self._withhold(f"{comparison.reason}; --unverified writes the rewrites all the same")
        spelled = self._assumed_by_spelling if draft.is_converted else ()
        outcome.assumes = list(dict.fromkeys(spelled + draft.editor.assumptions))
        if target := self._target_check(target, comparison.status != "unverified"):
            report_progress("checking the result in float16")
            assert self._verifier.candidate is not None
            if target.mend(draft, self._verifier.candidate):
                return self._finish(draft, target)
            if not self._is_no_worse(draft, target):
                return False
        if (cut := draft.find_cut()) is not None:
            outcome.interface.append(draft.describe_cut(cut))
            outcome.files = draft.write_split(cut, self._path, tail_path(self._path))
            exact = draft.exact_steps == len(draft.steps)
            comparison = self._verifier.check(outcome.files, tail_path(self._path), exact)
            if not self._passes(comparison, draft, len(draft.steps)):
                return self._withhold(f"the two models in sequence are wrong: {comparison.reason}")
        outcome.interface[:0] = [change.description for change in draft.changes]
        outcome.model = self._verifier.candidate
        outcome.write_sidecars = draft.interface.write_sidecars
        outcome.times = draft.search.standing.times_since(self._first)
        outcome.applied, outcome.comparison = draft.applied(), comparison
        outcome.verified = comparison.status != "unverified"
        if not outcome.verified:
            outcome.notes.append(f"not verified: {comparison.reason}")
        if target:
            self._note_arithmetic(target)
        return True

    def _target_check(self, begun: TargetCheck | None, has_reference: bool) -> TargetCheck | None:
        if not (self._arithmetic.is_half and has_reference):
            return None
        return begun or TargetCheck(self._request, self._verifier, self._emulator)

    def _is_no_worse(self, draft: Draft, target: TargetCheck) -> bool:
        """Leave out a rule that does harm in float16. One that does so only on extreme inputs assumes."""
        path = self._path.with_name(f"earlier.{self._path.name}")

        def read(steps: int) -> Model:
            draft.go_to(steps)
            return load(draft.model.dialect.write(draft.model, path)[0], name=self._name)

        if loss := target.first_worse(draft, target.moderate, read):
            self._outcome.left_out.append(LeftOut(loss.step.rule.name, str(loss), False))
            return False
        loss = None if self._outcome.assumes else target.first_worse(draft, target.extreme, read)
        if loss and loss.cause and loss.cause.kind == "overflow":
            limit = f"|x| <= {FLOAT16_MAX:g}"
            self._outcome.assumes.append(Assumption(loss.step.rule.name, loss.cause.tensor, limit))
        draft.go_to(len(draft.steps))
        return True

    def _note_arithmetic(self, target: TargetCheck) -> None:
        outcome = self._outcome
        if target.latest and not target.latest.decibels.keys().isdisjoint(target.usual):
            outcome.target_db = target.latest.over(target.usual)
        if fault := target.fault():
            outcome.verified, outcome.is_wrong = False, target.has_data
            outcome.notes.append(f"not verified: {fault}")
        elif doubt := target.doubt():
            outcome.notes.append(doubt)

    def _check(self, draft: Draft, steps: int, reads_back: bool = True) -> Comparison:
        draft.go_to(steps)
        self._outcome.files = draft.model.dialect.write(draft.model, self._path)
        return self._verifier.check(
            self._outcome.files, exact=steps <= draft.exact_steps, reads_back=reads_back
        )

    def _passes(self, comparison: Comparison, draft: Draft, steps: int) -> bool:
        if comparison.status == "different" and steps > draft.exact_steps:
            return comparison.relative_error <= self._request.max_error
        return comparison.status in ("same", "unverified")

    def _blame(self, draft: Draft, failing: int, comparison: Comparison) -> bool:
        """Find the first step after which the check fails."""
        results = {failing: comparison}

        def fails(steps: int) -> bool:
            results[steps] = self._check(draft, steps, reads_back=comparison.status == "broken")
            return not self._passes(results[steps], draft, steps)

        first = first_failing(draft.steps[:failing], fails)
        found = results[first]
        if first == 0 and not draft.is_converted:
            return self._withhold(f"the model is wrong before any rule is applied: {found.reason}")
        if first == 0:
            self._outcome.left_out.append(LeftOut(OPSET_CONVERSION, str(found.reason), False))
            return False
        step = draft.steps[first - 1]
        if step.rule.kind is Kind.APPROXIMATE and found.status == "different":
            error, limit = found.relative_error, self._request.max_error
            reason = f"at {step.node} it takes the error to {error:.3g} of the peak; --max-error is {limit:g}"
            self._outcome.left_out.append(LeftOut(step.rule.name, reason, False))
        else:
            self._outcome.left_out.append(
                LeftOut(step.rule.name, f"after it, at {step.node}, {found.reason}", not _is_rounding(found))
            )
        return False

    def _withhold(self, reason: str) -> bool:
        outcome = self._outcome
        outcome.notes.append(f"nothing was rewritten: {reason}")
        outcome.interface, outcome.assumes, outcome.verified, outcome.withheld = [], [], False, True
        outcome.files = self._copy_original()
        return True

    def _keep_original(self) -> None:
        self._outcome.files, self._outcome.assumes = self._copy_original(), []
        self._verifier.meanwhile()
        problem = self._verifier.problem
        self._outcome.verified = problem is None
        if problem:
            self._outcome.notes.append(f"not verified: {problem}")

    def _copy_original(self) -> list[Path]:
        model = self._given
        if model.dialect.data_files():
            model.reserved_names = self._reserved
            return model.dialect.write(model, self._path)
        if isinstance(self._source, bytes):
            self._path.write_bytes(self._source)
        else:
            shutil.copyfile(self._source, self._path)
        return [self._path]


def _is_touchy(model: Model, request: Request) -> bool:
    """Whether the last bit is known to matter. It does to a quantiser that takes its scale from the data."""
    is_exact = all(rule.kind is Kind.EXACT for rule in request.rules)
    touchy = (_ranks_many(node) or (is_exact and node.op_type in DYNAMIC) for node in model.walk())
    return not request.interface.preprocessing and any(touchy)


def _ranks_many(node: Node) -> bool:
    """In a long ranking the last bit can reorder near ties, too rarely for the check to see it."""
    if node.op not in ("TopK", "TOPK_V2") or len(node.outputs) < 2 or not node.inputs[0].is_float:
        return False
    indices = node.outputs[1]
    kept = (indices.shape or (None,))[node.attrs.get("axis", -1) if indices.shape else 0]
    return is_used(indices) and (kept is None or kept >= LONG_RANKING)


def _is_rounding(comparison: Comparison) -> bool:
    return comparison.status == "different" and all(
        not error.mismatch and (error.relative <= ROUNDING_SHARE or error.max_abs <= ROUNDING_ABSOLUTE)
        for error in comparison.outputs
    )
