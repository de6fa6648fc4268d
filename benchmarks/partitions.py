"""`lint`, `fix` and `fix --prove` beside the real toolchain: python -m benchmarks.partitions FOLDER

FOLDER holds models with static shapes, such as a set that architectures.py wrote. `--prove` is run only where
`fix` does not give one partition.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.fixes import heading, row
from benchmarks.verdicts import Verdict, predicted_verdict, real_verdict
from graphfit.commands.fix import fix
from graphfit.errors import GraphfitError
from graphfit.fixing.request import DEFAULT_PROVE_SECONDS
from graphfit.profiles import Profile, load_profile
from graphfit.runtimes import Toolchain, open_toolchain


def measure(path: Path, profile: Profile, toolchain: Toolchain, work: Path, seconds: float) -> list[Verdict]:
    """As exported, as predicted, after `fix`, and with `--prove`."""

    def fixed(stage: str, prove: bool) -> Verdict:
        output = work / stage / path.name
        if not output.exists():
            output.parent.mkdir(parents=True, exist_ok=True)
            limit = seconds if prove else DEFAULT_PROVE_SECONDS
            fix(path, profile.name, output, config=False, prove=prove, prove_time=limit)
        return real_verdict(toolchain.place(output))

    real, after = real_verdict(toolchain.place(path)), fixed("fixed", prove=False)
    proved = after if after.partitions == 1 or not seconds else fixed("proved", prove=True)
    return [real, predicted_verdict(path, profile), after, proved]


def summary(results: list[list[Verdict]]) -> list[str]:
    total = Counter[str]()
    for real, predicted, after, proved in results:
        total["compile"] += real.loads
        total["count"] += real.loads and predicted.loads and real.partitions == predicted.partitions
        total["compiling"] += real.loads == predicted.loads
        total.update(before=real.partitions == 1, fix=after.partitions == 1, prove=proved.partitions == 1)
    figures = {
        "`lint` has the real count, of those that compile": (total["count"], total["compile"]),
        "`lint` is right about compiling": (total["compiling"], len(results)),
        "one partition as exported": (total["before"], len(results)),
        "one partition after `fix`": (total["fix"], len(results)),
        "one partition with `--prove`": (total["prove"], len(results)),
    }
    return [row(name, f"{part} of {of}", f"{part / max(of, 1):.0%}") for name, (part, of) in figures.items()]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--target", default="rk3588")
    add("--work", type=Path, help="keep the fixed models here; those already there are not made again")
    add("--cache", type=Path, help="keep the toolchain's verdicts here")
    add("--timeout", type=float, default=240, help="seconds for one verdict")
    add("--prove-time", type=float, default=DEFAULT_PROVE_SECONDS, help="for one model; 0 does not prove")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    profile, results = load_profile(args.target, "onnx"), []
    paths = sorted(args.folder.glob("*.onnx"))
    if not paths or not (tool := profile.toolchain):
        sys.exit(f"{profile.name} has no toolchain" if paths else f"{args.folder} holds no ONNX model")
    print(heading("partitions", "as exported", "`lint` says", "after `fix`", "with `--prove`"))
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_toolchain(tool.adapter, tool.options, cache=args.cache, timeout=args.timeout) as toolchain,
    ):
        for path in paths:
            results.append(measure(path, profile, toolchain, args.work or Path(scratch), args.prove_time))
            cells = (each.partitions if each.loads else "fails" for each in results[-1])
            print(row(path.stem, *cells), flush=True)
    print("", heading("figure", "models", "share"), *summary(results), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except GraphfitError as error:
        sys.exit(str(error))
