"""Find the first step after which a check fails, in few checks: each one writes and runs the model."""

from collections.abc import Callable, Sequence

from graphfit.progress import report_progress
from graphfit.rewrite.moves import Step


def first_failing(steps: Sequence[Step], fails: Callable[[int], bool]) -> int:
    """The least count of steps for which `fails` holds, given that it does for all of them.

    A rule at fault mostly shows it the first time that it is used, and is mostly one that changes arithmetic.
    So those places are tried before the plain middle.
    """
    first_uses = {step.rule.name: (count, step) for count, step in reversed(list(enumerate(steps, 1)))}
    rounding = sorted(count for count, step in first_uses.values() if step.rounds)
    tiers = rounding, sorted(count for count, step in first_uses.values() if not step.rounds)
    passing, failing, checks = -1, len(steps), 0
    while failing - passing > 1:
        likely, others = ([count for count in tier if passing < count < failing] for tier in tiers)
        if not likely and (failing in tiers[0] or (failing in tiers[1] and not others)):
            count = failing - 1
        else:
            among = likely or others or range(passing + 1, failing)
            count = among[len(among) // 2]
        left = (failing - passing - 1).bit_length()
        report_progress("finding the rewrite that fails the check", checks, checks + left)
        passing, failing = (passing, count) if fails(count) else (count, failing)
        checks += 1
    return failing
