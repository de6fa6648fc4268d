"""Errors on a vendor's emulator, before and after `fix`: python -m benchmarks.arithmetic --help

It also says how well the CPU's imitation of the target foretells the emulator, and shrinks each difference
that nothing foretold to the few nodes that show it. benchmarks/README.md explains the tables.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.fixes import heading, row
from benchmarks.model_sets import Sources
from graphfit.commands.fix import fix
from graphfit.errors import GraphfitError
from graphfit.formats import load
from graphfit.profiles import Profile, load_profile
from graphfit.runtimes import Toolchain, open_toolchain
from graphfit.runtimes.placement import Values
from graphfit.simulate import outline
from graphfit.validation.emulation import RIGHT_DB, Emulator, closeness_db
from graphfit.validation.feeds import make_feed
from graphfit.validation.specs import input_specs

# Signed values from -1 to 1, with a seed that `fix` does not draw.
UNSEEN_TRIAL = 800
EXACT_DB = 100


@dataclass(frozen=True)
class Reading:
    real: float | None  # In decibels. None if it does not load or run on the target.
    foretold: float | None
    is_flagged: bool  # The profile knows that the target miscomputes it.

    @property
    def is_right(self) -> bool:
        return self.real is not None and self.real >= RIGHT_DB

    @property
    def is_foretold_right(self) -> bool:
        return not self.is_flagged and (self.foretold is None or self.foretold >= RIGHT_DB)

    def __str__(self) -> str:
        return "does not run" if self.real is None else _shown(self.real)


@dataclass(frozen=True)
class Bench:
    profile: Profile
    target: Toolchain
    cpu: Toolchain
    work: Path

    def outputs(self, runtime: Toolchain, model: Path | bytes, feed: Values) -> Values | None:
        return runtime.run(model, [feed], options={"keep_warm": "1"}, place=False).trials[0].outputs

    def read(self, path: Path, feed: Values, expected: Values) -> Reading:
        placed, real = outline(load(path), self.profile), self.outputs(self.target, path, feed)
        twin = Emulator(self.cpu).as_target(placed, [feed])[0]
        real_db, twin_db = (closeness_db(expected, each) if each else None for each in (real, twin))
        return Reading(real_db, twin_db, bool(placed.miscomputed))

    def before_and_after(self, path: Path) -> tuple[Reading, Reading] | None:
        """None if the model does not run on the CPU. Kept beside the fixed model, so a run can be resumed."""
        output = fixed(path, self.profile, self.work)
        kept = output.with_suffix(".readings")
        if not kept.exists():
            feed = make_feed(input_specs(load(path)), UNSEEN_TRIAL).values
            if (expected := self.outputs(self.cpu, path, feed)) is None:
                return None
            files = [path] if output.read_bytes() == path.read_bytes() else [path, output]
            kept.write_text(json.dumps([asdict(self.read(each, feed, expected)) for each in files]))
        readings = [Reading(**each) for each in json.loads(kept.read_text())]
        return readings[0], readings[-1]

    def shrunk(self, path: Path) -> onnx.GraphProto:
        """The shortest run of nodes that is wrong on the target, when fed what it gets on the CPU."""
        model = onnx.shape_inference.infer_shapes(onnx.load(path))
        nodes, extractor = list(model.graph.node), onnx.utils.Extractor(model)
        exposed = onnx.load(path)
        exposed.graph.output.extend(model.graph.value_info)
        values = make_feed(input_specs(load(path)), UNSEEN_TRIAL).values
        values |= self.cpu.run(exposed.SerializeToString(), [values], place=False).trials[0].outputs or {}

        def wrong_part(first: int, last: int) -> onnx.ModelProto | None:
            made = {name for node in nodes[first : last + 1] for name in node.output}
            read = {name for node in nodes[first : last + 1] for name in node.input if name in values}
            part = extractor.extract_model(sorted(read - made), list(nodes[last].output[:1]))
            feed = {each.name: values[each.name] for each in part.graph.input}
            real = self.outputs(self.target, part.SerializeToString(), feed)
            return (
                part
                if real and closeness_db({name: values[name] for name in real}, real) < RIGHT_DB
                else None
            )

        last = next((index for index in range(len(nodes)) if wrong_part(0, index)), None)
        parts = (wrong_part(first, last) for first in range(last, -1, -1)) if last is not None else ()
        return next(filter(None, parts), model).graph


def fixed(path: Path, profile: Profile, work: Path) -> Path:
    output = work / "fixed" / profile.name / path.name
    if not output.exists():
        result = fix(path, profile.name, output, config=False)
        output.with_suffix(".json").write_text(json.dumps(result.to_dict()))
    return output


def _shown(decibels: float | None) -> str:
    return "-" if decibels is None else "exact" if decibels > EXACT_DB else f"{decibels:.0f} dB"


def corpus_table(bench: Bench, paths: Sequence[Path]) -> Iterator[str]:
    yield heading("model", "before", "after `fix`", "foretold")
    for path in paths:
        if readings := bench.before_and_after(path):
            yield row(path.stem, *readings, _shown(readings[1].foretold))


def random_tables(bench: Bench, paths: Sequence[Path], shrinks: bool) -> Iterator[str]:
    pairs = {path: readings for path in paths if (readings := bench.before_and_after(path))}
    groups: dict[str, Callable[[Reading], bool]] = {
        "right": lambda each: each.is_right,
        "wrong": lambda each: each.real is not None and not each.is_right,
        "does not run": lambda each: each.real is None,
    }
    yield heading(f"{len(pairs)} random graphs, as given", *(f"{name} after `fix`" for name in groups))
    for name, holds in groups.items():
        afters = [after for before, after in pairs.values() if holds(before)]
        yield row(name, *(sum(map(test, afters)) for test in groups.values()))
    ran = [each for pair in pairs.values() for each in set(pair) if each.real is not None]
    yield "\n" + heading("on the emulator", "foretold right", "foretold wrong")
    for name, is_right in (("right", True), ("wrong", False)):
        verdicts = [each.is_foretold_right for each in ran if each.is_right == is_right]
        yield row(name, sum(verdicts), len(verdicts) - sum(verdicts))
    rights = (each for each in ran if each.is_right)
    gaps = [
        each.foretold - each.real for each in rights if each.foretold and each.real and each.real < EXACT_DB
    ]
    if gaps:
        low, middle, high = np.percentile(gaps, [10, 50, 90])
        yield f"\nThe forecast is off by {middle:+.0f} dB ({low:+.0f} to {high:+.0f} in 80%)\n"
    for path, (before, after) in pairs.items():
        if not after.is_right and (before.is_right or after.real is not None):
            yield f"- seed {path.stem}: {before}, then {after}; foretold {_shown(after.foretold)}"
        for reading, file in ((before, path), (after, fixed(path, bench.profile, bench.work))):
            if shrinks and reading.real is not None and not reading.is_right and reading.is_foretold_right:
                part = bench.shrunk(file)
                part.ClearField("initializer")
                yield f"```\n{file}\n{onnx.printer.to_text(part)}\n```"
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--target", default="qnn-htp", help="one whose toolchain runs ONNX models here (default: qnn-htp)")
    add("--corpus", type=Path, help="a folder of ONNX models, with their input sizes in shapes.json")
    add("--model", action="append", help="only the corpus models with this name")
    add("--random", type=int, default=0, metavar="N", help="the random graphs of N seeds")
    add("--first-seed", type=int, default=0)
    add("--shrink", action="store_true", help="print the nodes behind each difference that was not foretold")
    add("--work", type=Path, help="keep the fixed models and their errors here, and use those there")
    add("--prepare", action="store_true", help="only fix the models, for a later run with the same --work")
    add("--timeout", type=float, default=240, help="seconds for one run")
    args = parser.parse_args()
    profile = load_profile(args.target, "onnx")
    if profile.toolchain is None:
        parser.error(f"{args.target} has no toolchain")
    with tempfile.TemporaryDirectory() as scratch:
        work = args.work or Path(scratch)
        sets = Sources(work, args.corpus, seeds=range(args.first_seed, args.first_seed + args.random)).sets(
            "onnx"
        )
        corpus = [path for path in sets["frozen"] if path.stem in (args.model or [path.stem])]
        graphs = list(sets["random"])
        for path in (*corpus, *graphs):
            fixed(path, profile, work)
        if args.prepare:
            return
        with (
            open_toolchain(
                profile.toolchain.adapter, profile.toolchain.options, timeout=args.timeout
            ) as target,
            open_toolchain("ort-cpu", {"optimization": "off"}) as cpu,
        ):
            bench = Bench(profile, target, cpu, work)
            for line in corpus_table(bench, corpus) if corpus else ():
                print(line, flush=True)
            for line in random_tables(bench, graphs, args.shrink) if graphs else ():
                print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except GraphfitError as error:
        sys.exit(str(error))
