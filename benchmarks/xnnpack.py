"""Each model's real time on XNNPACK before and after `fix`, beside the estimates that the search went by.

python -m benchmarks.xnnpack FOLDER [--turns 15]
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import graphfit

SECONDS_A_TURN = 0.02
COLUMNS = ("model", "partitions", "ms before", "ms after", "speed-up", "size", "estimated ms", "second fix")


def ready(path: Path) -> Interpreter:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        noise = np.random.default_rng(0).uniform(0, 1 if each["quantization"][0] == 0 else 100, each["shape"])
        interpreter.set_tensor(each["index"], noise.astype(each["dtype"]))
    interpreter.invoke()
    return interpreter


def least_ms(paths: Sequence[Path], turns: int) -> list[float]:
    """The models alternate and only this thread's time counts, so that other work disturbs them alike."""
    interpreters = [ready(path) for path in paths]
    best = [float("inf")] * len(paths)
    for _ in range(turns):
        for index, interpreter in enumerate(interpreters):
            runs, end = 0, (start := time.thread_time()) + SECONDS_A_TURN
            while (now := time.thread_time()) < end:
                interpreter.invoke()
                runs += 1
            best[index] = min(best[index], 1e3 * (now - start) / runs)
    return best


def row(model: Path, fixed: Path, turns: int) -> list[str]:
    result = graphfit.fix(model, "xnnpack", fixed, config=False)
    before, after = least_ms([model, fixed], turns)
    again = graphfit.fix(fixed, "xnnpack", config=False, dry_run=True)
    return [
        model.stem if result.applied else f"{model.stem} (unchanged)",
        f"{result.before.partitions} → {result.after.partitions}",
        *(f"{ms:.3g}" for ms in (before, after)),
        f"{before / after:.2f}",
        f"x{result.bytes_after / result.bytes_before:.2f}",
        " → ".join(f"{each.estimate.total_ms:.3g}" for each in (result.before, result.after)),
        "changes it" if again.applied else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .tflite files")
    parser.add_argument("--turns", type=int, default=15, help="the fastest counts")
    arguments = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for model in sorted(arguments.folder.glob("*.tflite")):
            print(f"| {' | '.join(row(model, Path(scratch, model.name), arguments.turns))} |", flush=True)


if __name__ == "__main__":
    main()
