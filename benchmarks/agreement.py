"""How often the simulator gives the real toolchain's answer: python -m benchmarks.agreement --help

Prints one Markdown row for each target and set of models. docs/accuracy.md explains the columns.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.model_sets import Sources
from graphfit.errors import GraphfitError, InputError
from graphfit.formats import load
from graphfit.profiles import Profile, list_profiles, load_profile
from graphfit.runtimes import Placement, is_installed, open_toolchain
from graphfit.simulate import outline

COLUMNS = (
    *("target", "set", "files", "compiled", "split", "partitions exact", "floor", "CPU types exact", "floor"),
    *("CPU precision", "CPU recall", "whole or not", "split called clean"),
)


@dataclass(frozen=True)
class Verdict:
    loads: bool
    partitions: int = 0
    nodes: Counter[str] = field(default_factory=Counter)  # By name, or by operator if the runtime made it.
    ops: frozenset[str] = frozenset()

    @property
    def is_whole(self) -> bool:
        return self.loads and self.partitions == 1 and not self.ops


EVERYTHING_SUPPORTED = Verdict(loads=True, partitions=1)


def real_verdict(placement: Placement) -> Verdict:
    if not placement.loads:
        return Verdict(loads=False)
    return _verdict(placement.partitions, [(node.name, node.op, node.inserted) for node in placement.cpu])


def predicted_verdict(path: Path, profile: Profile) -> Verdict:
    try:
        result = outline(load(path), profile)
    except InputError:
        return Verdict(loads=False)
    if not result.loads:
        return Verdict(loads=False)
    return _verdict(len(result.partitions), [(each.name, each.op, each.is_added) for each in result.cpu])


def _verdict(partitions: int, cpu: list[tuple[str, str, bool]]) -> Verdict:
    nodes = Counter({name for name, _, is_added in cpu if not is_added})
    nodes.update(f"+{op}" for _, op, is_added in cpu if is_added)
    return Verdict(True, partitions, nodes, frozenset(op for _, op, _ in cpu))


def tally(real: Verdict, predicted: Verdict) -> Counter[str]:
    """A refusal is a partition count of its own. CPU nodes are compared where the toolchain compiles."""
    counts = {"files": 1, "whole": real.is_whole == predicted.is_whole}
    for prefix, guess in (("", predicted), ("floor ", EVERYTHING_SUPPORTED)):
        counts[f"{prefix}partitions"] = (real.loads, real.partitions) == (guess.loads, guess.partitions)
        counts[f"{prefix}types"] = real.loads and guess.loads and real.ops == guess.ops
    if real.loads:
        counts |= {
            "compiled": 1,
            "split": real.partitions > 1,
            "right": (real.nodes & predicted.nodes).total(),
        }
        counts |= {"real": real.nodes.total(), "predicted": predicted.nodes.total()}
        counts["missed"] = real.partitions > 1 and predicted.loads and predicted.partitions == 1
    return Counter({key: int(value) for key, value in counts.items()})


def row(target: str, name: str, total: Counter[str]) -> str:
    def share(part: str, whole: str) -> str:
        return f"{100 * total[part] / total[whole]:.1f}%" if total[whole] else "-"

    cells = [target, name, total["files"], total["compiled"], total["split"]]
    cells += [share("partitions", "files"), share("floor partitions", "files")]
    cells += [share("types", "compiled"), share("floor types", "compiled")]
    cells += [share("right", "predicted"), share("right", "real"), share("whole", "files"), total["missed"]]
    return f"| {' | '.join(map(str, cells))} |"


def describe_miss(path: Path, placement: Placement, predicted: Verdict) -> str:
    real = real_verdict(placement)
    if not real.loads:
        return f"{path}: really refused: {(placement.error or '')[:200]}"
    if not predicted.loads:
        return f"{path}: wrongly refused; really {real.partitions} / {sorted(real.ops)}"
    missed = sorted((real.nodes - predicted.nodes).elements())
    extra = sorted((predicted.nodes - real.nodes).elements())
    return (
        f"{path}: {real.partitions} partitions, predicted {predicted.partitions}; "
        f"missed {len(missed)} {missed[:4]} {sorted(real.ops - predicted.ops)}; "
        f"extra {len(extra)} {extra[:4]} {sorted(predicted.ops - real.ops)}"
    )


def compare(profile: Profile, sources: Sources, args: argparse.Namespace) -> Iterator[str]:
    tool, label = profile.toolchain, f"{profile.name} ({profile.format})"
    if tool is None or not is_installed(tool.adapter, tool.options):
        print(f"{label} is left out: no toolchain for it is installed", file=sys.stderr)
        return
    with open_toolchain(tool.adapter, tool.options, cache=args.cache, timeout=args.timeout) as toolchain:
        for name, paths in sources.sets(profile.format).items():
            total: Counter[str] = Counter()
            for path in paths if not args.set or name in args.set else ():
                placement, predicted = toolchain.place(path), predicted_verdict(path, profile)
                if placement.timed_out:
                    print(f"{path} is left out: no answer in {args.timeout:g} s", file=sys.stderr)
                    continue
                total += tally(real_verdict(placement), predicted)
                if args.misses and real_verdict(placement) != predicted:
                    print(describe_miss(path, placement, predicted), file=sys.stderr)
            if total:
                yield row(label, name, total)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--target", action="append", help="a name or a profile's path (default: all that have a toolchain)")
    add("--format", choices=["onnx", "tflite"])
    add("--set", action="append", choices=[*Sources(Path()).sets("onnx"), "corpus"], help="(default: all)")
    add("--corpus", type=Path, help="a folder of ONNX models, with their input sizes in shapes.json")
    add("--tflite-corpus", type=Path, help="a folder of TFLite models")
    add("--suite", type=Path, help="a folder of ONNX operator cases")
    add("--quantized", type=Path, help="a folder of quantised ONNX models")
    add("--random", type=int, default=200, metavar="N", help="how many random graphs")
    add("--seed", type=int, default=0, help="that of the first random graph; tune on 1000 and above only")
    add("--sample", type=int, metavar="N", help="at most N operator cases and N random graphs")
    add("--work", type=Path, help="keep the frozen and simplified models here")
    add("--cache", type=Path, help="keep the toolchains' verdicts here")
    add("--timeout", type=float, default=240, help="seconds for one verdict")
    add("--misses", action="store_true", help="describe each disagreement")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    profiles = [profile for profile in list_profiles(args.format) if profile.toolchain]
    if args.target:
        profiles = [
            profile
            for target in args.target
            for profile in [each for each in profiles if each.name == target]
            or [load_profile(target, args.format)]
        ]
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    with tempfile.TemporaryDirectory() as scratch:
        folders = (args.work or Path(scratch), args.corpus, args.tflite_corpus, args.suite, args.quantized)
        sources = Sources(*folders, seeds=range(args.seed, args.seed + args.random), sample=args.sample)
        for profile in profiles:
            for line in compare(profile, sources, args):
                print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except GraphfitError as error:
        sys.exit(str(error))
