"""What a benchmark is asked to compare, and the limits it must meet."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from graphfit.benchmarking.statistics import STAGES, Stage
from graphfit.errors import InputError, suggest

MODES = ("sequential", "pipelined")
MOST_CORES = 1024
MILLISECONDS = {"us": 1e-3, "\N{MICRO SIGN}s": 1e-3, "\N{GREEK SMALL LETTER MU}s": 1e-3, "ms": 1.0, "s": 1e3}
NUMBER = r"(\d+\.?\d*(?:e-?\d+)?|\.\d+)"


@dataclass(frozen=True)
class Setting:
    """One way to run a model on a target. None is the runtime's own choice."""

    optimization: str | None = None
    threads: int | None = None
    cores: tuple[int, ...] = ()
    mode: str = "sequential"

    def options(self) -> dict[str, str]:
        level = {"optimization": self.optimization} if self.optimization else {}
        return {"threads": str(self.threads or 0), **level}

    def words(self) -> list[str]:
        said = [
            self.optimization and f"optimisation {self.optimization}",
            self.threads and f"{self.threads} thread{'s' * (self.threads > 1)}",
            self.cores and f"cores {','.join(map(str, self.cores))}",
            self.mode == "pipelined" and self.mode,
        ]
        return [each for each in said if isinstance(each, str)]


def one_of(value: str, valid: tuple[str, ...], option: str) -> str:
    word = value.strip().casefold()
    if word not in valid:
        raise InputError(f"{option} {value}: give one of {', '.join(valid)}{suggest(word, valid)}")
    return word


def parse_cores(text: str) -> tuple[int, ...]:
    """`4-7`, `0,2` or `all`."""
    if text.strip().casefold() == "all":
        return ()
    cores: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,4})(?:\s*-\s*([0-9]{1,4}))?\s*", part)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < MOST_CORES:
            raise InputError(f"--cores {text}: give core numbers such as 4-7 or 0,2, or 'all'")
        cores.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return tuple(sorted(cores))


def parse_duration(value: str | float) -> float:
    """Seconds, from `90`, `90s`, `10m`, `1h` or `1m30s`."""
    text = str(value).strip().casefold()
    part = rf"{NUMBER}\s*(h|min|m|sec|s|$)\s*"
    seconds = 0.0
    if re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(n) * {"h": 3600, "m": 60}.get(unit[:1], 1) for n, unit in re.findall(part, text))
    if not 0 < seconds <= 7 * 86400:
        raise InputError(f"--duration {value}: give a time such as 90s, 10m or 1h")
    return seconds


@dataclass(frozen=True)
class Budget:
    text: str
    stage: str
    statistic: str
    limit_ms: float
    inclusive: bool

    def measured(self, stages: Mapping[str, Stage]) -> float | None:
        """None if that stage was not timed."""
        return float(getattr(stages[self.stage], f"{self.statistic}_ms")) if self.stage in stages else None

    def is_met(self, milliseconds: float) -> bool:
        return milliseconds <= self.limit_ms if self.inclusive else milliseconds < self.limit_ms


def parse_budget(text: str, default_stage: str = "total") -> Budget:
    """`p95<33ms`, or for one stage `inference.p50<=8ms`."""
    pattern = rf"(?:([a-z]+)\s*[.:_ ]\s*)?(p50|p90|p95|p99|mean|max)\s*(<=?)\s*{NUMBER}\s*(\S+)"
    found = re.fullmatch(pattern, text.strip().casefold())
    if not found or found[5] not in MILLISECONDS:
        raise InputError(
            f"--budget {text}: write it like 'p95<33ms' or 'inference.p50<8ms', in quotes, "
            "with p50, p90, p95, p99, mean or max"
        )
    stage = one_of(found[1] or default_stage, tuple(STAGES), "--budget stage")
    return Budget(text.strip(), stage, found[2], float(found[4]) * MILLISECONDS[found[5]], found[3] == "<=")
