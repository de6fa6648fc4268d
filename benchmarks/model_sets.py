"""The sets of models on which the simulator is compared with real toolchains."""

from __future__ import annotations

import json
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from graphfit.files import atomic_writer

SIMPLIFY = "import sys, onnx, onnxsim; onnx.save(onnxsim.simplify(sys.argv[1])[0], sys.argv[2])"


@dataclass(frozen=True)
class Sources:
    """Folders of models, any of which may be absent, and one in which to keep the files made from them."""

    work: Path
    corpus: Path | None = None
    tflite_corpus: Path | None = None
    suite: Path | None = None
    quantized: Path | None = None
    seeds: range = range(200)
    sample: int | None = None  # At most this many of each generated set.

    def sets(self, format: str) -> dict[str, Iterator[Path]]:
        if format == "tflite":
            return {"corpus": _files(self.tflite_corpus, format), "random": self._random(format)}
        return {
            "exported": _files(self.corpus, format),
            "frozen": self._frozen(),
            "simplified": self._simplified(),
            "suite": iter(self._sampled(list(_files(self.suite, format)))),
            "random": self._random(format),
            "quantized": _files(self.quantized, format),
        }

    def _sampled(self, paths: list[Path]) -> list[Path]:
        if self.sample is None or len(paths) <= self.sample:
            return paths
        return sorted(random.Random(0).sample(paths, self.sample))

    def _frozen(self) -> Iterator[Path]:
        for path in _files(self.corpus, "onnx"):
            listing = path.with_name("shapes.json")
            shapes = json.loads(listing.read_bytes()).get(path.stem, {}) if listing.exists() else {}
            frozen = self.work / "frozen" / path.name
            if not frozen.exists():
                _write(frozen, _freeze(onnx.load(path), shapes).SerializeToString())
            yield frozen

    def _simplified(self) -> Iterator[Path]:
        for frozen in self._frozen():
            path = self.work / "simplified" / frozen.name
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                partial = path.with_suffix(".part.onnx")
                # onnxsim can kill its process.
                command = [sys.executable, "-c", SIMPLIFY, str(frozen), str(partial)]
                if subprocess.run(command, capture_output=True).returncode:
                    print(f"{frozen.name} is left out: onnxsim fails on it", file=sys.stderr)
                    continue
                partial.replace(path)
            yield path

    def _random(self, format: str) -> Iterator[Path]:
        generate = _generator(format)
        for seed in self.seeds[: self.sample]:
            path = self.work / "random" / f"{seed}.{format}"
            _write(path, generate(seed))
            yield path


def _generator(format: str) -> Callable[[int], bytes]:
    if format == "tflite":
        from benchmarks import random_tflite

        return random_tflite.random_model
    from benchmarks import random_onnx

    return lambda seed: bytes(random_onnx.random_model(seed).SerializeToString())


def _files(folder: Path | None, format: str) -> Iterator[Path]:
    return iter(sorted(folder.glob(f"*.{format}")) if folder else [])


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        file.write(data)


def _freeze(model: onnx.ModelProto, shapes: dict[str, list[int]]) -> onnx.ModelProto:
    """Only the inputs' sizes are set, and without graphfit, so that the set owes nothing to it."""
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, []), strict=False):
            dim.dim_value = size
    return model
