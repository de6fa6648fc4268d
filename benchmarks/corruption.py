"""Lint corrupted copies of real models, each in a process with a cap on time and memory.

python -m benchmarks.corruption FOLDER... [--copies 2000] [--fix-every 20]

Every copy must give a report or one clear refusal. The run exits 1 on a traceback, crash or hang.
"""

import argparse
import json
import os
import random
import resource
import signal
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import graphfit
from graphfit.report.lint import render
from graphfit.report.terminal import Terminal
from graphfit.rewrite.catalogue import built_in_rules

CPU_LIMIT_S, TIME_LIMIT_S = 30, 600
MEMORY_LIMIT_BYTES = 4 * 2**30
LARGEST_MODEL_BYTES = 5 * 2**20
TARGETS = {".onnx": ("qnn-htp", "rk3588", "nnapi", "webgpu"), ".tflite": ("xnnpack", "ethos-u65", "qnn-htp")}
OUTCOMES = {0: "read", 2: "refused", 3: "traceback", -signal.SIGPROF: "hang", -signal.SIGALRM: "hang"}
# Most of a file is weights, and damage there shows nothing. Names mark where the graph is.
LANDMARKS = (b"Conv", b"conv", b"Add", b"Mul", b"Relu", b"Shape", b"axis", b"pads", b"input", b"model")


def corrupted(data: bytes, seed: int) -> bytes:
    rng, copy = random.Random(seed), bytearray(data)

    def position() -> int:
        start = rng.randrange(len(copy))
        found = copy.find(rng.choice(LANDMARKS), start)
        near = (found if found >= 0 else rng.choice((0, len(copy)))) + rng.randint(-200, 200)
        return min(max(near, 0), len(copy) - 1) if rng.random() < 0.9 else start

    damage = rng.choice(("truncate", "cut", "insert", *["flip", "overwrite", "nudge"] * 3))
    if damage == "truncate":
        return data[: position()]
    for _ in range(rng.choice((1, 1, 1, 2, 8))):
        at = position()
        if damage == "cut":
            del copy[at : at + rng.randint(1, 64)]
        elif damage == "insert":
            copy[at:at] = rng.randbytes(rng.randint(1, 16))
        elif damage == "overwrite":
            copy[at : at + 4] = rng.choice((bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f", rng.randbytes(4)))
        else:
            copy[at] = copy[at] ^ 1 << rng.randrange(8) if damage == "flip" else (copy[at] + 1) % 256
    return bytes(copy)


def try_in_child(path: Path, target: str, with_fix: bool) -> str:
    if (child := os.fork()) == 0:
        signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT_S)
        signal.alarm(TIME_LIMIT_S)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        code = 0
        try:
            report = graphfit.lint(path, target, config=False)
            render(report, Terminal(), verbose=True)
            json.dumps(report.to_dict())
            if with_fix:
                graphfit.fix(path, target, dry_run=True, config=False)
        except graphfit.InputError:
            code = 2
        except BaseException:
            traceback.print_exc(limit=-4)
            code = 3
        os._exit(code)
    return OUTCOMES.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "crash")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--copies", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fix-every", type=int, default=20, help="also run fix on every Nth copy")
    arguments = parser.parse_args()
    found = sorted(
        path for folder in arguments.folders for path in folder.iterdir() if path.suffix in TARGETS
    )
    models = [path for path in found if path.stat().st_size <= LARGEST_MODEL_BYTES]
    for suffix, targets in TARGETS.items():  # Loads the modules and profiles once, for every child.
        for path in [path for path in models if path.suffix == suffix][:1]:
            graphfit.lint(path, targets, config=False)
    built_in_rules()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(arguments.seed, arguments.seed + arguments.copies):
            model = models[seed % len(models)]
            copy = Path(scratch, model.name)
            copy.write_bytes(corrupted(model.read_bytes(), seed))
            target = random.Random(seed).choice(TARGETS[model.suffix])
            outcome = try_in_child(copy, target, with_fix=seed // len(models) % arguments.fix_every == 0)
            counts[outcome] += 1
            if outcome not in ("read", "refused"):
                print(f"{outcome}: {model.name} on {target}, seed {seed}", flush=True)
    print(f"{arguments.copies} copies of {len(models)} models: {dict(counts)}")
    raise SystemExit(int(not counts.keys() <= {"read", "refused"}))


if __name__ == "__main__":
    main()
