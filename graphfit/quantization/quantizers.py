"""Run the quantiser of a model's format, in a child process."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.preprocessing.arrays import Feed
from graphfit.quantization.scheme import Scheme
from graphfit.runtimes import MissingToolchainError
from graphfit.runtimes.devices import parse_device
from graphfit.runtimes.environments import QUANTIZER
from graphfit.runtimes.process import START_LIMIT_S, Worker

BACKENDS = {"onnx": "quantizers:OrtQuantizer", "tflite": "quantizers:EdgeQuantizer"}
EDGE_QUANTIZER = "ai-edge-quantizer"
TIME_LIMIT_S = 4 * 3600.0


class Quantizer:
    def __init__(self, model_format: str) -> None:
        is_here = model_format == "onnx" or find_spec("ai_edge_quantizer") is not None
        python = sys.executable if is_here else QUANTIZER.launch(QUANTIZER.locate())[0]
        self._worker = Worker(python, BACKENDS[model_format], {}, {}, parse_device(None))
        self.name = ""

    def __enter__(self) -> Self:
        try:
            answer = self._worker.call("versions", START_LIMIT_S)
            if "missing" in answer:
                raise MissingToolchainError(
                    f"{answer['missing']}. To get it: graphfit setup {EDGE_QUANTIZER}"
                )
        except BaseException:
            self._worker.close()
            raise
        self.name = ", ".join(f"{package} {version}" for package, version in answer["versions"].items())
        return self

    def __exit__(self, *_exception: object) -> None:
        self._worker.close()

    def run(
        self,
        source: Path,
        name: str,
        feeds: Sequence[Feed],
        scheme: Scheme,
        *,
        for_qnn: bool,
        exclude: Sequence[str],
    ) -> Path:
        """Quantise the file `source`, whose folder is for scratch files. Returns the new file."""
        folder, output = source.parent, source.with_stem("quantized")
        job = asdict(scheme) | {"output": str(output), "for_qnn": for_qnn, "exclude": list(exclude)}
        job["feeds"] = [_saved(feed, folder / f"feed{index}.npz") for index, feed in enumerate(feeds)]
        events: list[dict[str, Any]] = []
        request: dict[str, Any] = {"model": str(source), "options": {"job": json.dumps(job)}, "feeds": []}
        self._worker.call("execute", TIME_LIMIT_S, events.append, **request)
        if "error" in events[0]:
            raise InputError(f"{name}: {self.name} cannot quantise it: {first_line(events[0]['error'])}")
        return output


def _saved(feed: Feed, path: Path) -> tuple[str, list[str]]:
    try:
        np.savez(path, *feed.values())
    except OSError as error:
        raise ToolchainError(f"{path}: cannot write: {error.strerror}") from error
    return str(path), list(feed)
