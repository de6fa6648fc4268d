"""The result of `fix`, for the terminal or as a page."""

from collections.abc import Iterator, Sequence

from graphfit.fixing.proof import Proof
from graphfit.fixing.result import FixResult, TimeGain, Verdicts
from graphfit.fixing.target_check import FAULTLESS_DB
from graphfit.linting.result import LintResult
from graphfit.report import lint, phrases
from graphfit.report.terminal import Terminal, printable
from graphfit.rewrite.rule import Kind
from graphfit.rewrite.steps_before import FREEZE_SHAPES
from graphfit.wording import assuming, counted

MOST_NAMED = 3
AS_IT_IS = (
    "Before is the file as it is, with dynamic sizes; `lint` with these shapes assumes that they are set."
)


def render(result: FixResult, terminal: Terminal, verbose: bool = False) -> str:
    lines = list(_before_and_after(result.verdicts, terminal))
    if any(entry.rule == FREEZE_SHAPES for entry in result.applied):
        lines.append(terminal.labelled("", AS_IT_IS, 2))
    if result.applied:
        rows = [[printable(each.rule), f"{each.count:,}", each.kind.value] for each in result.applied]
        lines += ["", *terminal.table([["applied", "count", "kind"], *rows], 2), ""]
    notices = [("interface:", "note", text) for text in result.interface]
    notices += [
        ("left out:", "error" if entry.is_fault else "warning", f"{entry.rule}: {entry.reason}")
        for entry in result.left_out
    ]
    notices += [
        ("assumes:", "warning", text) for text in _assumptions(result, None if verbose else MOST_NAMED)
    ]
    notices += [
        ("error:" if result.withheld or result.wrong_on_target else "warning:", "warning", text)
        for text in result.notes
    ]
    lines += [terminal.labelled(terminal.paint(label, style), text) for label, style, text in notices]
    for verdicts in result.verdicts:
        if remaining := list(lint.findings(verdicts.after, terminal, verbose)):
            is_part = len(_by_original(result.verdicts)) < len(result.verdicts)
            where = f"in {verdicts.after.model} " * is_part + f"on {verdicts.after.target}"
            lines += [terminal.paint(f"What remains {where}:", "dim"), *remaining, ""]
    if result.applied and result.verified:
        lines.append(terminal.labelled(terminal.paint("Verified", "good"), _evidence(result)))
        if result.generation and not result.generation.problem:
            lines.append(terminal.labelled(terminal.paint("Verified", "good"), f"{result.generation}."))
    for proof in (each.proof for each in result.verdicts if each.proof):
        label = (
            terminal.paint("Compiled", "good") if proof.placement.loads else terminal.paint("error:", "error")
        )
        lines.append(terminal.labelled(label, _proved(proof)))
    return "\n".join([*lines, printable(_ending(result))])


def _before_and_after(verdicts: Sequence[Verdicts], terminal: Terminal) -> Iterator[str]:
    def state(result: LintResult) -> str:
        crossing = (
            f"; {phrases.size(result.crossing_bytes)} cross" if result.crossing_bytes and result.loads else ""
        )
        return terminal.paint(phrases.state(result), "good" if result.fits else "error") + crossing

    for (model, target), parts in _by_original(verdicts).items():
        where = printable(target + assuming(parts[0].before.chip, target))
        yield f"{terminal.paint(model, 'bold')} on {where}"
        yield f"  before  {state(parts[0].before)}"
        for part in parts:
            yield f"  after   {state(part.after)}" + f" ({printable(part.after.model)})" * (len(parts) > 1)
        if len(parts) == 1 and (gain := parts[0].gain):
            yield f"  gain    {_gain(gain)}"


def _gain(gain: TimeGain) -> str:
    times = "" if gain.before_ms is None else f": {gain.before_ms:.3g} -> {gain.after_ms:.3g} ms"
    if abs(gain.share) < 0.005:
        return f"none in time, by the estimate{times}"
    return f"about {abs(gain.share):.0%} {'less' if gain.share > 0 else 'more'} time, by the estimate{times}"


def _proved(proof: Proof) -> str:
    effort = counted(proof.compiles, "compile") + "; a longer --prove-time may do better" * proof.is_cut_short
    if proof.placement.loads:
        return f"for {proof.target} by {proof.toolchain}: the placement after is real ({effort})."
    outcome = "does not compile the result" if proof.is_real else "gave no answer in time"
    return f"{proof.target}'s toolchain {outcome} ({effort})."


def _by_original(verdicts: Sequence[Verdicts]) -> dict[tuple[str, str], list[Verdicts]]:
    groups: dict[tuple[str, str], list[Verdicts]] = {}
    for each in verdicts:
        groups.setdefault((each.before.model, each.before.target), []).append(each)
    return groups


def _assumptions(result: FixResult, most: int | None) -> Iterator[str]:
    grouped: dict[tuple[str, str], list[str]] = {}
    for each in result.assumes:
        grouped.setdefault((each.rule, each.condition), []).append(each.tensor)
    for (rule, condition), tensors in grouped.items():
        named = tensors[:most]
        more = f" and {len(tensors) - len(named)} more" if len(named) < len(tensors) else ""
        yield f"{rule} needs {condition} for {', '.join(named)}{more}; --data would check that"


def _evidence(result: FixResult) -> str:
    if result.target_db is None:
        return _evidence_in_float32(result)
    kept = "hardly differ" if result.target_db > FAULTLESS_DB else f"keep {result.target_db:.0f} dB"
    return f"{_evidence_in_float32(result)} In the target's float16, as estimated on the CPU, they {kept}."


def _evidence_in_float32(result: FixResult) -> str:
    if not any(entry.kind is Kind.APPROXIMATE for entry in result.applied):
        worst = max((error.relative for error in result.errors), default=0.0)
        return f"against the original on the CPU: the outputs differ by at most {worst:.2g} of their peak."
    errors = "; ".join(
        f"{error.name} by up to {error.max_abs:.3g} "
        f"({error.relative:.2%} of its peak, cosine {error.cosine:.5f})"
        for error in result.errors
    )
    return f"within the error limit. Approximate rules change the results: {errors}."


def _ending(result: FixResult) -> str:
    sizes = f"{phrases.size(result.bytes_before)} -> {phrases.size(result.bytes_after)}"
    files = ", ".join(map(str, result.written))
    if result.applied:
        return f"Wrote {files} ({sizes})." if files else f"Nothing was written ({sizes} if it were)."
    why = "Nothing to gain" if result.ok else "No rewrite helps with that"
    why = "The model is unchanged" if result.withheld or result.left_out else why
    return f"{why}; {files} is a copy of the original." if files else f"{why}."


def render_page(results: Sequence[FixResult]) -> str:
    from graphfit.report.islands_page import page

    rows = [
        [(f"Before: {each.before.model} on {each.before.target}", each.before), ("After", each.after)]
        for result in results
        for each in result.verdicts
    ]
    notes = []
    for result in results:
        applied = ", ".join(f"{entry.rule} ({entry.count})" for entry in result.applied)
        notes += [f"Applied: {applied}."] if applied else []
        notes += [f"Verified {_evidence(result)}"] if applied and result.verified else []
        notes += [
            *result.interface,
            *result.notes,
            *(
                f"Compiled {_proved(each.proof)}"
                for each in result.verdicts
                if each.proof and each.after.loads
            ),
            *(f"Assumes: {text}" for text in _assumptions(result, None)),
            *(f"Left out {e.rule}: {e.reason}" for e in result.left_out),
        ]
    return page("graphfit fix", rows, notes)
