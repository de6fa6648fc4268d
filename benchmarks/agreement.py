"""How often the simulator gives the real toolchain's answer: python -m benchmarks.agreement --help

Prints one Markdown row for each target and set of models. benchmarks/README.md explains the columns.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.model_sets import Sources
from benchmarks.verdicts import Verdict, predicted_verdict, real_verdict, tally, write_record
from graphfit.errors import GraphfitError
from graphfit.profiles import Profile, list_profiles, load_profile
from graphfit.runtimes import Placement, is_installed, open_toolchain

COLUMNS = (
    *("target", "set", "files", "compiled", "split", "partitions exact", "floor", "CPU types exact", "floor"),
    *("CPU precision", "CPU recall", "whole or not", "split called clean", "MACs on the right engine"),
)


def row(target: str, name: str, total: Counter[str]) -> str:
    def share(part: str, whole: str) -> str:
        return f"{100 * total[part] / total[whole]:.1f}%" if total[whole] else "-"

    cells = [target, name, total["files"], total["compiled"], total["split"]]
    cells += [share("partitions", "files"), share("floor partitions", "files")]
    cells += [share("types", "compiled"), share("floor types", "compiled")]
    cells += [share("right", "predicted"), share("right", "real"), share("whole", "files"), total["missed"]]
    cells += [share("engines", "macs")]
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
            total, verdicts = Counter[str](), dict[Path, Verdict]()
            for path in paths if not args.set or name in args.set else ():
                placement, predicted = toolchain.place(path), predicted_verdict(path, profile)
                if placement.timed_out:
                    print(f"{path} is left out: no answer in {args.timeout:g} s", file=sys.stderr)
                    continue
                verdicts[path] = real_verdict(placement)
                total += tally(verdicts[path], predicted)
                if args.misses and verdicts[path] != predicted:
                    print(describe_miss(path, placement, predicted), file=sys.stderr)
            if total and args.record and name == "random":
                write_record(profile, verdicts, total)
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
    add("--record", action="store_true", help="store the verdicts on the random graphs, for the tests")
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
