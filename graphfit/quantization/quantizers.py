"""Run the quantiser of a model's format, in a child process."""

import json
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.graph import Model
from graphfit.preprocessing.arrays import Feed
from graphfit.profiles import Profile
from graphfit.quantization.scheme import FLOAT, Scheme
from graphfit.runtimes import MissingToolchainError
from graphfit.runtimes.devices import parse_device
from graphfit.runtimes.environments import QUANTIZER
from graphfit.runtimes.process import START_LIMIT_S, Worker
from graphfit.validation.sources import path_of

BACKENDS = {
    "onnx": "graphfit.quantization.ort_worker:OrtQuantizer",
    "tflite": "graphfit.quantization.edge_worker:EdgeQuantizer",
}
EDGE_QUANTIZER = "ai-edge-quantizer"
TIME_LIMIT_S = 4 * 3600.0


class Quantizer:
    """Calibrate once, then `make` any number of models. Its files go in `folder`."""

    def __init__(self, profile: Profile, scheme: Scheme, folder: Path, model_name: str) -> None:
        is_here = profile.format == "onnx" or find_spec("ai_edge_quantizer") is not None
        python = sys.executable if is_here else QUANTIZER.launch(QUANTIZER.locate())[0]
        self._worker = Worker(python, BACKENDS[profile.format], {}, {}, parse_device(None))
        self._folder, self._format, self._model_name, self._numbers = (
            folder,
            profile.format,
            model_name,
            count(),
        )
        self._ranges, self.scheme, self.name = folder / "ranges.json", scheme, ""
        #: The model before its weights were rounded, for the layers that are to have them exact.
        self.unrounded: Path | None = None
        stated = profile.quantization
        self._settings: dict[str, Any] = asdict(scheme) | {
            "ranges": str(self._ranges),
            "narrow_operands": stated.narrow_operands,
            "least_ranges": stated.least_ranges,
            "norm_scales": stated.norm_scales,
            **{key: [] for key in ("raised", "exclude", "wide_inputs", "wide_outputs", "float_outputs")},
        }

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

    def new_path(self) -> Path:
        return self._folder / f"model{next(self._numbers)}.{self._format}"

    def fold(self, source: Path) -> Path:
        """An ONNX model as the quantiser wants it."""
        return self._run("fold", source)

    def calibrate(self, model: Model, feeds: Sequence[Feed]) -> None:
        saved = [_saved(feed, self._folder / f"feed{index}.npz") for index, feed in enumerate(feeds)]
        self._settings["byte_inputs"] = any(tensor.quantization for tensor in model.graph.inputs)
        self._run("calibrate", path_of(model), feeds=saved)

    def ranges(self) -> dict[str, list[float]]:
        """The least and the greatest value of each activation of an ONNX model."""
        return dict(json.loads(self._ranges.read_text()))

    def make(self, model: Model, raised: Collection[str], in_float: Collection[str], refines: bool) -> Path:
        """The nodes in `raised` get the wide type and, if it `refines`, weights of twice the bits."""
        if self.scheme.wide == FLOAT:
            raised, in_float = (), {*raised, *in_float}
        graph = model.graph
        first = {node.name for tensor in graph.inputs for node in tensor.consumers}
        last = {tensor.producer.name for tensor in graph.outputs if tensor.producer}
        return self._run(
            "quantize",
            path_of(model),
            raised=sorted(raised),
            refines=refines,
            unrounded=self.unrounded and str(self.unrounded),
            exclude=sorted(in_float),
            wide_tensors=[
                tensor.name
                for node in graph.nodes
                for tensor in node.outputs
                if all(each.name in raised for each in (node, *tensor.consumers))
            ],
            wide_inputs=not first.isdisjoint(raised),
            wide_outputs=not last.isdisjoint(raised),
            float_outputs=not last.isdisjoint(in_float),
        )

    def _run(self, step: str, source: Path, **settings: Any) -> Path:
        output = self.new_path()
        job = self._settings | settings | {"step": step, "output": str(output)}
        events: list[dict[str, Any]] = []
        request: dict[str, Any] = {"model": str(source), "options": {"job": json.dumps(job)}, "feeds": []}
        self._worker.call("execute", TIME_LIMIT_S, events.append, **request)
        if "error" in events[0]:
            cause = first_line(events[0]["error"])
            raise InputError(f"{self._model_name}: {self.name} cannot quantise it: {cause}")
        return output


def _saved(feed: Feed, path: Path) -> tuple[str, list[str]]:
    try:
        np.savez(path, *feed.values())
    except OSError as error:
        raise ToolchainError(f"{path}: cannot write: {error.strerror}") from error
    return str(path), list(feed)
