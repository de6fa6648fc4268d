"""Score `quantize` beside ONNX Runtime's quantiser with its QNN defaults, at 8 and at 16 bits.

python -m benchmarks.quantization JOB_FOLDER... [--target qcs6490] [--keep FOLDER]

A job is a folder with model.onnx, calibration/*.npz and test/*.npz. Each model is scored on the test data,
which no tool saw. "gate" is the verdict of `validate` on the calibration data alone.
"""

import argparse
import json
import logging
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import graphfit
from graphfit.formats import load
from graphfit.graph.survey import quantized_layers
from graphfit.quantization.blocks import macs_of

COLUMNS = "{:14}{:26}{:>8}{:>7}{:>13}{:>12}{:>8}"


class Reader:
    def __init__(self, folder: Path) -> None:
        self._feeds = (dict(np.load(path)) for path in sorted(folder.glob("*.npz")))

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def by_onnxruntime(job: Path, activations: str, output: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

    first = Reader(job / "calibration").get_next() or {}
    model = load(job / "model.onnx", {name: value.shape for name, value in first.items()})
    with tempfile.TemporaryDirectory() as folder:
        frozen, prepared = Path(folder, "frozen.onnx"), Path(folder, "prepared.onnx")
        model.dialect.write(model, frozen)
        source = prepared if qnn_preprocess_model(frozen, prepared) else frozen
        kind = getattr(QuantType, activations)
        quantize(
            source, output, get_qnn_qdq_config(source, Reader(job / "calibration"), activation_type=kind)
        )


def narrow_share(path: Path) -> float:
    model = load(path)
    layers = (each for each in quantized_layers(model) if each.inputs and (each.weights or each.output))
    narrow = (each.node for each in layers if each.inputs[0].dtype.itemsize == 1)
    return macs_of(narrow) / max(macs_of(model.graph.nodes), 1)


def processor_seconds(work: Callable[[], object]) -> float:
    before = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - before


def row(job: Path, tool: str, path: Path, target: str, make: Callable[[Path], object]) -> str:
    record = path.with_suffix(".seconds")
    if not (path.exists() and record.exists()):
        record.write_text(json.dumps(processor_seconds(partial(make, path))))
    test, gate = (
        graphfit.validate(job / "model.onnx", path, "cpu", data=job / split, run=False)
        for split in ("test", "calibration")
    )
    score, placed = test.cpu and test.cpu.score, graphfit.lint(path, target).results[0]
    return COLUMNS.format(
        job.name,
        tool,
        f"{score.value:.4f}" if score else "-",
        "pass" if gate.passed else "fail",
        f"{narrow_share(path):.0%}",
        placed.partitions if placed.loads else "no load",
        f"{json.loads(record.read_text()):.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", type=Path, nargs="+")
    parser.add_argument("--target", default="qcs6490")
    parser.add_argument("--keep", type=Path, help="a folder for the models; those already in it are reused")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print(COLUMNS.format("job", "quantiser", "score", "gate", "8-bit MACs", "partitions", "CPU s"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for job in args.jobs:
            ours = partial(graphfit.quantize, job / "model.onnx", args.target, job / "calibration")
            tools: list[tuple[str, str, Callable[[Path], object]]] = [
                ("graphfit", args.target, ours),
                ("ONNX Runtime, 8 bits", "ort8", partial(by_onnxruntime, job, "QUInt8")),
                ("ONNX Runtime, 16 bits", "ort16", partial(by_onnxruntime, job, "QUInt16")),
            ]
            for tool, suffix, make in tools:
                print(row(job, tool, folder / f"{job.name}-{suffix}.onnx", args.target, make), flush=True)
    print("Partitions are the simulator's prediction.")


if __name__ == "__main__":
    main()
