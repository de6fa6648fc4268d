"""Judge a result that is not meant to be exact: a quantised model, or a run in float16."""

from collections.abc import Iterable
from dataclasses import dataclass

from graphfit.errors import InputError
from graphfit.validation.metrics import OutputError
from graphfit.validation.tasks import Score

DEFAULT_COSINE = 0.98
#: The cosine is blind to a wrong scale; this is not. A cosine of 0.98 is about 14 dB.
DEFAULT_SQNR_DB = 10.0
#: The cosine also hides a few values that are far off. float16 stays well within this share of the peak.
DEFAULT_TARGET_ERROR = 0.1


@dataclass(frozen=True)
class Thresholds:
    cosine: float = DEFAULT_COSINE
    sqnr_db: float = DEFAULT_SQNR_DB
    top1: float | None = None
    #: The largest error, as a share of the output's peak.
    max_error: float | None = None
    #: The task's figure. None for what that task usually needs.
    score: float | None = None

    def __post_init__(self) -> None:
        if not -1 <= self.cosine <= 1:
            raise InputError(f"--min-cosine {self.cosine}: a cosine is from -1 to 1")
        if not abs(self.sqnr_db) < float("inf"):
            raise InputError(f"--min-sqnr {self.sqnr_db}: give a number of decibels")
        if self.top1 is not None and not 0 <= self.top1 <= 1:
            raise InputError(f"--min-top1 {self.top1}: give a share from 0 to 1, such as 0.95")
        if self.max_error is not None and not 0 <= self.max_error < float("inf"):
            raise InputError(f"--max-error {self.max_error}: give a share of the peak, such as 0.05")
        if self.score is not None and not abs(self.score) < float("inf"):
            raise InputError(f"--min-score {self.score}: give a number, such as 0.95")

    def shortfall(self, output: OutputError) -> str | None:
        if output.mismatch:
            return f"output '{output.name}' {output.mismatch}"
        if missed := self._missed(output, self.max_error):
            return f"output '{output.name}' has {missed}"
        for part in sorted(output.parts, key=lambda part: part.sqnr_db):
            if missed := self._missed(part, None):
                return f"in output '{output.name}', the part '{part.name}' has {missed}"
        return None

    def _missed(self, output: OutputError, max_error: float | None) -> str:
        is_default = (self.cosine, self.sqnr_db) == (DEFAULT_COSINE, DEFAULT_SQNR_DB)
        cosine, sqnr_db = (is_default and output.overall) or (output.cosine, output.sqnr_db)
        checks = (
            ("cosine", cosine, self.cosine, ""),
            ("SQNR", sqnr_db, self.sqnr_db, " dB"),
            ("top-1 agreement", output.top1, self.top1, ""),
        )
        missed = [
            f"{what} {value:.5g}{unit} (at least {least:g}{unit} is needed)"
            for what, value, least, unit in checks
            if value is not None and least is not None and value < least
        ]
        if max_error is not None and output.relative > max_error:
            missed.append(f"an error of {output.relative:.3g} of its peak (at most {max_error:g} is allowed)")
        return " and ".join(missed)

    def least_for(self, score: Score) -> float:
        return score.least if self.score is None else self.score

    def task_shortfall(self, score: Score | None) -> str | None:
        if score is None or score.cautious >= (least := self.least_for(score)):
            return None
        doubt = (
            f" on these samples, but may be {score.cautious:.4g} on others" if score.value >= least else ""
        )
        return f"the {score.task}'s {score.figure} is {score.value:.4g}{doubt} (at least {least:g} is needed)"

    def shortfalls(self, outputs: Iterable[OutputError], score: Score | None = None) -> list[str]:
        return [found for found in (self.task_shortfall(score), *map(self.shortfall, outputs)) if found]
