"""What `fix` achieves, judged by the real toolchains: python -m benchmarks.fixes --help

Prints Markdown tables for each target. benchmarks/README.md explains them.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.model_sets import Sources
from graphfit.commands.fix import fix
from graphfit.errors import GraphfitError
from graphfit.fixing.result import FixResult
from graphfit.formats import load
from graphfit.profiles import Profile, list_profiles
from graphfit.runtimes import Placement, Toolchain, is_installed, open_toolchain

# Models that no rewrite can help until the caller gives something up: the flag, and the same for `fix()`.
INTERFACE: dict[str, tuple[str, dict[str, Any]]] = {
    "silero-vad-two-rates": ("--pin sr=16000", {"pin": {"sr": 16000}}),
}
# Those with which the operator cases were selected.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-5


@dataclass(frozen=True)
class Bench:
    profile: Profile
    toolchain: Toolchain
    folder: Path
    patterns: Sequence[str]
    details: bool

    def wants(self, path: Path) -> bool:
        return any(fnmatchcase(path.stem, pattern) for pattern in self.patterns)

    def fixed(self, source: Path, stage: str, **options: Any) -> tuple[Path, FixResult]:
        output = self.folder / stage / source.name
        output.parent.mkdir(parents=True, exist_ok=True)
        result = fix(source, self.profile.name, output, config=False, **options)
        for entry in result.left_out if self.details else ():
            print(f"{source.stem}: {entry}", file=sys.stderr)
        return output, result


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells: str) -> str:
    return f"{row(*cells)}\n|{'---|' * len(cells)}"


def verdict(placement: Placement | None) -> str:
    if placement is None:
        return "-"
    if placement.loads:
        return f"{placement.partitions} / {len(placement.cpu)}"
    return "no answer" if placement.timed_out else "crash" if placement.crashed else "refused"


def standing(placement: Placement) -> tuple[bool, bool, int, int]:
    """Lower is better."""
    all_on_cpu = placement.partitions == 0 and bool(placement.cpu)
    return not placement.loads, all_on_cpu, max(placement.partitions, 1), len(placement.cpu)


def cpu_operators(placement: Placement, most: int = 4) -> str:
    names = [op for op, _ in Counter(node.op for node in placement.cpu).most_common()]
    return ", ".join(names[:most] + ["..."] * (len(names) > most))


def corpus_table(bench: Bench, sources: Sources, approximate: bool) -> Iterator[str]:
    is_onnx, sets = bench.profile.format == "onnx", sources.sets(bench.profile.format)
    exported = list(filter(bench.wants, sets["exported" if is_onnx else "corpus"]))
    if not exported:
        return
    frozen = {path.name: path for path in sets.get("frozen", ())}
    simplified = {path.name: path for path in sets.get("simplified", ())}
    stages = [
        "as exported",
        *["after onnxsim"] * is_onnx,
        "after `fix`",
        *["with `--approximate`"] * approximate,
    ]
    yield heading("model", *stages, "left on the CPU", "notes")
    totals = [Counter[str]() for _ in stages]
    for path in exported:
        flag, options = INTERFACE.get(path.stem, ("", {}))
        source = frozen.get(path.name, path)
        output, result = bench.fixed(source, "exact", **options)
        files = [path, *[simplified.get(path.name)] * is_onnx, output]
        if approximate:
            files.append(bench.fixed(source, "approximate", approximate=True, **options)[0])
        placements = [bench.toolchain.place(file) if file else None for file in files]
        baseline, after = placements[is_onnx] or placements[0], placements[is_onnx + 1]
        assert baseline and after
        notes = {
            f"`{flag}`": bool(flag),
            "not verified": bool(result.applied) and not result.verified,
            "rewrites withheld": result.withheld,
            "**worse**": standing(after) > standing(baseline),
            "**a second fix changes it**": bench.fixed(output, "again")[0].read_bytes()
            != output.read_bytes(),
        }
        noted = ", ".join(note for note, holds in notes.items() if holds)
        yield row(path.stem, *map(verdict, placements), cpu_operators(after), noted)
        for total, placement in zip(totals, placements, strict=True):
            if placement and placement.loads:
                total["compile"] += 1
                total["one partition"] += placement.partitions == 1
                total["one partition, no CPU node"] += placement.whole
                total["partitions beyond the first"] += max(placement.partitions - 1, 0)
    for name in totals[-1]:
        yield row(f"**{name}**", *(total[name] for total in totals), "", "")


def random_table(bench: Bench, sources: Sources, approximate: bool) -> Iterator[str]:
    stages = ["as generated", "after `fix`", *["with `--approximate`"] * approximate]
    totals = [Counter[str]() for _ in stages]
    for path in sources.sets(bench.profile.format)["random"]:
        placements = [bench.toolchain.place(path)]
        for total, stage in zip(totals[1:], ("exact", "approximate"), strict=False):
            if stage == "approximate" and placements[-1].whole:
                placements.append(placements[-1])  # Approximate rules are only tried against a refusal.
                continue
            output, result = bench.fixed(path, stage, approximate=stage == "approximate")
            placements.append(bench.toolchain.place(output) if result.applied else placements[0])
            total["made worse"] += standing(placements[-1]) > standing(placements[0])
            cycles = placements[0].cycles, placements[-1].cycles
            if cycles[0] and cycles[1]:
                # What was on the CPU had no cycles, so only the same placement compares.
                is_same = standing(placements[-1]) == standing(placements[0])
                total["placed as before, with more cycles"] += is_same and cycles[1] > cycles[0]
                total["placed better, with more cycles"] += not is_same and cycles[1] > cycles[0]
            total["not verified"] += bool(result.applied) and not result.verified
            total["a rule failed the check"] += any(entry.is_fault for entry in result.left_out)
        if bench.details:
            print(
                path.stem,
                *map(verdict, placements),
                cpu_operators(placements[-1]),
                sep=" | ",
                file=sys.stderr,
            )
        for total, placement in zip(totals, placements, strict=True):
            total["compile"] += placement.loads
            total["one partition, no CPU node"] += placement.whole
            total["partitions beyond the first"] += max(placement.partitions - 1, 0)
    if totals[0]:
        yield heading(f"{len(sources.seeds)} random graphs", *stages)
        for name in dict.fromkeys([*totals[0], *totals[1]]):
            yield row(name, *(total.get(name, "-") for total in totals))


def gives_expected_outputs(model: Path, case: Path, cpu: Toolchain) -> bool:
    """`case` holds the input and then the outputs that ONNX's conformance test expects."""
    with np.load(case) as arrays:
        data, *expected = arrays.values()
    run = cpu.run(model, [{load(model).graph.inputs[0].name: data}])
    outputs = run.trials[0].outputs if run.trials else None
    return outputs is not None and all(
        np.shape(got) == want.shape
        and np.allclose(got, want, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True)
        for got, want in zip(outputs.values(), expected, strict=True)
    )


def suite_table(bench: Bench, sources: Sources, only_unfit: bool) -> Iterator[str]:
    cases = list(filter(bench.wants, sources.sets(bench.profile.format).get("suite", ())))
    if not cases:
        return
    groups = ("leaves a node on the CPU", "is refused", "leaves nothing on the CPU")
    totals = {group: Counter[str]() for group in groups}
    with open_toolchain("ort-cpu", {"optimization": "off"}) as cpu:
        for path in cases:
            before = bench.toolchain.place(path)
            if only_unfit and before.loads and not before.cpu:
                continue
            output, result = bench.fixed(path, "suite")
            after = bench.toolchain.place(output)
            right = not result.applied or gives_expected_outputs(output, path.with_suffix(".npz"), cpu)
            clean = after.loads and not after.cpu
            total = totals[groups[1] if not before.loads else groups[0] if before.cpu else groups[2]]
            total.update(cases=1, whole=int(clean and after.partitions > 0), right=int(right))
            total.update(
                empty=int(clean and not after.partitions), worse=int(standing(after) > standing(before))
            )
            if bench.details and not (clean and right):
                change = f"{verdict(before)} -> {verdict(after)} {cpu_operators(after)}"
                applied = [each.rule for each in result.applied]
                print(f"{path.stem}: {change} {applied}{'' if right else ' WRONG'}", file=sys.stderr)
    yield heading(
        "as exported, the case",
        "cases",
        "wholly on the accelerator",
        "folded away",
        "worse",
        "expected outputs",
    )
    for group, total in totals.items():
        if total:
            yield row(group, *(total[key] for key in ("cases", "whole", "empty", "worse", "right")))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--target", action="append", help="(default: all whose toolchain is installed)")
    add("--corpus", type=Path, help="a folder of ONNX models, with their input sizes in shapes.json")
    add("--tflite-corpus", type=Path, help="a folder of TFLite models")
    add("--suite", type=Path, help="a folder of ONNX operator cases, each with its input and outputs as .npz")
    add("--model", action="append", metavar="PATTERN", help="only the models and cases with such a name")
    add("--unfit", action="store_true", help="leave out the operator cases that fit as exported")
    add("--random", type=int, default=0, metavar="N", help="also N random graphs")
    add("--seed", type=int, default=0, help="that of the first random graph")
    add("--approximate", action="store_true", help="add a column for fix --approximate")
    add("--work", type=Path, help="keep the frozen, simplified and fixed models here")
    add("--cache", type=Path, help="keep the toolchains' verdicts here")
    add("--timeout", type=float, default=240, help="seconds for one verdict")
    add("--details", action="store_true", help="describe each operator case that is not cured")
    args = parser.parse_args()
    if not (args.corpus or args.tflite_corpus or args.suite):
        parser.error("give --corpus, --tflite-corpus or --suite")
    if unknown := set(args.target or ()) - {profile.name for profile in list_profiles()}:
        parser.error(f"no target is called {min(unknown)}")
    return args


def report(profile: Profile, sources: Sources, args: argparse.Namespace) -> None:
    tool, label = profile.toolchain, f"{profile.name} ({profile.format})"
    if tool is None or not is_installed(tool.adapter, tool.options):
        print(f"{label} is left out: no toolchain for it is installed", file=sys.stderr)
        return
    with open_toolchain(tool.adapter, tool.options, cache=args.cache, timeout=args.timeout) as toolchain:
        bench = Bench(
            profile, toolchain, sources.work / "fixed" / profile.name, args.model or ["*"], args.details
        )
        print(f"### {label}\n")
        for table in (
            corpus_table(bench, sources, args.approximate),
            suite_table(bench, sources, args.unfit),
            random_table(bench, sources, args.approximate),
        ):
            for line in table:
                print(line, flush=True)
            print()


def main() -> None:
    args = arguments()
    has_models = {"onnx": args.corpus or args.suite, "tflite": args.tflite_corpus}
    with tempfile.TemporaryDirectory() as scratch:
        work = args.work or Path(scratch)
        seeds = range(args.seed, args.seed + args.random)
        sources = Sources(work, args.corpus, args.tflite_corpus, args.suite, seeds=seeds)
        for profile in list_profiles():
            if has_models[profile.format] and profile.name in (args.target or [profile.name]):
                report(profile, sources, args)


if __name__ == "__main__":
    try:
        main()
    except GraphfitError as error:
        sys.exit(str(error))
