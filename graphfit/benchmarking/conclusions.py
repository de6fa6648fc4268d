"""What follows from the measurements: which differences are real, the budgets, and what to deploy."""

from collections.abc import Sequence
from statistics import median

from graphfit.benchmarking.result import BenchResult, BudgetCheck, Difference, Measurement, Recommendation
from graphfit.benchmarking.routes import ROUTES, choice_of
from graphfit.benchmarking.settings import Budget
from graphfit.benchmarking.statistics import paired_ratio


def conclude(result: BenchResult, budgets: Sequence[Budget]) -> None:
    timed = [each for each in result.measurements if each.frames]
    pairs = [(each, other) for each in timed if not each.is_baseline for other in _references(each, timed)]
    result.differences = list(filter(None, (difference(*pair) for pair in pairs)))
    for each in timed:
        for budget in () if each.is_baseline else budgets:
            check = _check(each, budget)
            result.budgets.append(check)
            if not check.met:
                found = (
                    "that stage was not timed" if check.measured_ms is None else f"{check.measured_ms:.4g} ms"
                )
                emulated = f" (on {each.emulator}, not the device)" if each.emulator else ""
                result.failures.append(f"{each.label}: over the budget {budget.text}: {found}{emulated}")
    result.recommendation = recommend(timed)


def _references(one: Measurement, timed: Sequence[Measurement]) -> list[Measurement]:
    """The first measurement that differs only in the model, only in the setting, or only in the target.

    An emulator's times are set only against its own.
    """
    asked = [each for each in timed if not each.is_baseline]

    def key(each: Measurement, without: int) -> list[object]:
        return [
            part for index, part in enumerate((each.model, each.setting, each.target)) if index != without
        ]

    firsts = [next(each for each in asked if key(each, axis) == key(one, axis)) for axis in range(3)]
    alone = [each for each in timed if each.is_baseline and key(each, 2) == key(one, 2)]
    return [
        each for each in dict.fromkeys(firsts + alone) if each is not one and each.emulator == one.emulator
    ]


def difference(one: Measurement, other: Measurement) -> Difference | None:
    inference, frame = (
        paired_ratio(one.medians(what), other.medians(what)) for what in ("inference", "frame")
    )
    if inference is None or frame is None:
        return None
    return Difference(one.label, other.label, inference, frame, bool(one.emulator or other.emulator))


def _check(each: Measurement, budget: Budget) -> BudgetCheck:
    runs = [each.stages, *([each.sustained.stages] if each.sustained else [])]
    worst = max((found for stages in runs if (found := budget.measured(stages)) is not None), default=None)
    return BudgetCheck(each.label, budget.text, worst, worst is not None and budget.is_met(worst))


def _frame_ms(each: Measurement) -> float:
    """With the slowdown of a sustained run, since that is what a camera loop settles at."""
    slowdown = each.sustained.slowdown if each.sustained and each.sustained.throttled else None
    return median(each.medians("frame")) * (slowdown or 1)


def _accelerates(each: Measurement) -> bool:
    return each.route != "CPU" and each.placement is not None and each.placement.partitions > 0


def recommend(timed: Sequence[Measurement]) -> Recommendation | None:
    if not timed:
        return None
    on_cpu = min((each for each in timed if each.route == "CPU"), key=_frame_ms, default=None)
    real = min(
        (each for each in timed if _accelerates(each) and not each.emulator), key=_frame_ms, default=None
    )
    emulated = [each for each in timed if _accelerates(each) and each.emulator]
    if real:
        return _from_times(real, on_cpu)
    if emulated:
        return _from_placement(emulated, on_cpu)
    tried = any(each.route != "CPU" for each in timed)
    reasons = [
        "The accelerator took nothing." if tried else "No accelerator was tried: name one with --target."
    ]
    return Recommendation("CPU", (*reasons, *_cpu_time(on_cpu)), measured=True)


def _cpu_time(on_cpu: Measurement | None) -> list[str]:
    return (
        [f"The fastest on the CPU is {on_cpu.label}, at {_frame_ms(on_cpu):.3g} ms a frame."]
        if on_cpu
        else []
    )


def _from_times(best: Measurement, on_cpu: Measurement | None) -> Recommendation:
    reasons = [f"{best.label} takes {_frame_ms(best):.3g} ms a frame.", *_cpu_time(on_cpu)]
    against = difference(best, on_cpu) if on_cpu else None
    if on_cpu and (_frame_ms(on_cpu) <= _frame_ms(best) or (against and against.frame.within_noise)):
        reasons.append(
            "The accelerator is not measurably faster. It may still save power, which is not measured."
        )
        return Recommendation("CPU", (*reasons, *_split(best)), measured=True)
    if on_cpu is None:
        reasons.append("The CPU alone was not measured.")
    if best.route in ROUTES.entries():
        reasons.append(ROUTES.entries()[best.route].advice)
    if best.sustained and best.sustained.throttled:
        reasons.append("The device throttled in the sustained run; the time above allows for that.")
    return Recommendation(choice_of(best.route), (*reasons, *_split(best), *_start_up(best)), measured=True)


def _from_placement(emulated: Sequence[Measurement], on_cpu: Measurement | None) -> Recommendation:
    best = min(
        emulated,
        key=lambda each: (each.placement.partitions, len(each.placement.cpu)) if each.placement else (),
    )
    assert best.placement is not None
    share = best.mac_share if best.mac_share is not None else best.node_share or 0
    fits = best.placement.partitions == 1 and share >= 0.5
    reasons = [f"The accelerator's times come from {best.emulator}, so this rests on placement alone."]
    reasons += (
        [f"{best.label} is one partition, with {share:.0%} of the work."]
        if best.placement.partitions == 1
        else []
    )
    reasons += [*_split(best), *(_start_up(best) if fits else []), "Confirm it on the board with --device."]
    return Recommendation(
        choice_of(best.route) if fits else "CPU", (*reasons, *_cpu_time(on_cpu)), measured=False
    )


def _split(each: Measurement) -> list[str]:
    if each.placement is None or each.placement.partitions <= 1:
        return []
    return [f"{each.label} is split into {each.placement.partitions} partitions: try `graphfit fix`."]


def _start_up(each: Measurement) -> list[str]:
    cold, cached = each.cold_start, each.cached_start
    if not (cold and cached and cold.load_ms and cached.load_ms) or cached.load_ms > cold.load_ms / 2:
        return []
    return [f"Compile it offline: it then loads in {cached.load_ms:.0f} ms instead of {cold.load_ms:.0f} ms."]
