"""Fit a profile's [cost] figures to published times or a compiler's cycles: python -m benchmarks.costs --help

Prints the figures, and how near each model's estimate comes when that model is left out of the fit.
"""

from __future__ import annotations

import argparse
import csv
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from graphfit.formats import load
from graphfit.profiles import Profile, load_profile
from graphfit.profiles.cost import Cost
from graphfit.runtimes import open_toolchain
from graphfit.simulate import simulate
from graphfit.simulate.latency import crossing_ms
from graphfit.simulate.work import Work, accelerator_ms, planned_work

FIGURES = (
    "launch_us",
    "accelerator_gmacs",
    "depthwise_gmacs",
    "accelerator_gb_per_s",
    "elementwise_gb_per_s",
    "weights_gb_per_s",
)
WIDTHS = {"float": None, "w8a8": 1, "w8a16": 2}
# A weak pull to the figures that the profile has, for those that the samples do not settle.
PULL = 0.05


@dataclass(frozen=True)
class Sample:
    model: str
    precision: str
    works: Counter[Work]
    real_ms: float
    copied: float = 0  # The bytes of the inputs and outputs, where the real time includes the call.

    def ratio(self, cost: Cost) -> float:
        total = sum(count * accelerator_ms(work, cost) for work, count in self.works.items())
        return (total + (2 * crossing_ms(cost, int(self.copied / 2)) if self.copied else 0)) / self.real_ms


def works_of(path: Path, profile: Profile) -> tuple[Counter[Work], float]:
    """The accelerator's work, and the bytes that cross."""
    found = simulate(load(path), profile)
    works = Counter(planned_work(found.plan, step) for step in found.index_of)
    return works, sum(crossing.bytes or 0 for crossing in found.crossings)


def published(models: Sequence[Path], profile: Profile, args: argparse.Namespace) -> Iterator[Sample]:
    """Quantising changes a model's types, and not its work."""
    with args.published.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if args.device in row["device"] and row["unit"] == "NPU"]
    for path in models:
        works, copied = works_of(path, profile)
        for precision, width in WIDTHS.items():
            times = [
                float(row["ms"]) for row in rows if (row["model"], row["precision"]) == (path.stem, precision)
            ]
            typed = (
                work._replace(width=width, is_integer=True) if width else work for work in works.elements()
            )
            if times:
                real_ms = math.prod(times) ** (1 / len(times))
                yield Sample(path.stem, precision, Counter(typed), real_ms, copied * (width or 4) / 4)


def compiled(models: Sequence[Path], profile: Profile, args: argparse.Namespace) -> Iterator[Sample]:
    assert profile.toolchain
    with open_toolchain(profile.toolchain.adapter, profile.toolchain.options, cache=args.cache) as toolchain:
        for path in models:
            cycles, (works, _) = toolchain.place(path).cycles, works_of(path, profile)
            if cycles and works:
                precision = "w8a8" if any(work.macs and work.is_integer for work in works) else "float"
                yield Sample(path.stem, precision, works, cycles / args.mhz / 1e3)


def fit(samples: Sequence[Sample], start: Cost) -> Cost:
    names = [*FIGURES, *["integer_speedup"] * (len({each.precision == "float" for each in samples}) > 1)]
    names += ["crossing_us"] * any(each.copied for each in samples)
    first = np.log([getattr(start, name) or start.accelerator_gb_per_s for name in names])

    def cost(logs: np.ndarray) -> Cost:
        return start.replace(**{name: math.exp(value) for name, value in zip(names, logs, strict=True)})

    def errors(logs: np.ndarray) -> list[float]:
        tried = cost(logs)
        return [*(math.log(each.ratio(tried)) for each in samples), *(PULL * (logs - first))]

    return cost(least_squares(errors, first, loss="soft_l1", f_scale=0.3, diff_step=1e-3, ftol=1e-3).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", type=Path, nargs="+", help="static models of one format")
    add("--target", required=True)
    add("--published", type=Path, help="a CSV of model, precision, device, unit and ms")
    add("--device", default="Galaxy S24", help="words of the device's name there")
    add("--mhz", type=float, default=1000, help="the clock, which turns cycles into time")
    add("--cache", type=Path, help="keep the toolchain's verdicts here")
    add("--no-fit", action="store_true", help="judge the profile's own figures")
    args = parser.parse_args()
    profile = load_profile(args.target, args.models[0].suffix[1:])
    samples = list((published if args.published else compiled)(args.models, profile, args))
    best = profile.cost if args.no_fit else fit(samples, profile.cost)
    print(
        *(f"{name} = {getattr(best, name):.3g}" for name in (*FIGURES, "integer_speedup", "crossing_us")),
        sep="\n",
    )
    apart = {
        model: best if args.no_fit else fit([each for each in samples if each.model != model], best)
        for model in dict.fromkeys(each.model for each in samples)
    }
    for precision in WIDTHS:
        ratios = {
            each.model: each.ratio(apart[each.model]) for each in samples if each.precision == precision
        }
        factors = [max(ratio, 1 / ratio) for ratio in ratios.values()]
        if factors:
            near = ", ".join(f"{sum(each <= most for each in factors)} within {most}" for most in (1.5, 2))
            print(f"{precision}: of {len(factors)}, {near}; at worst {max(factors):.1f}")
            print(
                "  estimate over real:", ", ".join(f"{model} {ratio:.2f}" for model, ratio in ratios.items())
            )


if __name__ == "__main__":
    main()
