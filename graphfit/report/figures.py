"""The gate's figures in words, for `validate` and `quantize`."""

from graphfit.validation.metrics import OutputError
from graphfit.validation.tasks import Score
from graphfit.wording import counted


def with_worst_part(output: OutputError) -> list[tuple[str, OutputError]]:
    worst = sorted(output.parts, key=lambda part: part.sqnr_db)[:1]
    return [(output.name, output), *((f"{output.name}, worst part ({part.name})", part) for part in worst)]


def scored(score: Score) -> str:
    return f"{score.task}, {score.figure} {score.value:.4f} on {counted(score.samples, 'sample')}"
