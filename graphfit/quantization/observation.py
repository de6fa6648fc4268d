"""Look at the tensors inside a float model while it runs."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import onnx

from graphfit.errors import ToolchainError, first_line
from graphfit.graph import Array, Model
from graphfit.preprocessing.arrays import Feed
from graphfit.progress import report_progress
from graphfit.runtimes import CPU_ADAPTERS, open_toolchain
from graphfit.validation.sources import path_of

FATAL_ONLY, MOST_THREADS = 4, 8


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else min(os.cpu_count() or 1, MOST_THREADS)


class Session:
    """In this process, since the tensors are too many to send. The model has run in a child by now."""

    def __init__(self, proto: onnx.ModelProto, name: str) -> None:
        import onnxruntime

        self._name = name
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.log_severity_level, settings.intra_op_num_threads = FATAL_ONLY, thread_count()
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with self._reporting():
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), settings, ["CPUExecutionProvider"]
            )

    def run(self, names: list[str] | None, feed: Feed) -> list[Array]:
        with self._reporting():
            return list(self._session.run(names, feed))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise ToolchainError(
                f"{self._name}: ONNX Runtime fails on the prepared model: {first_line(error)}"
            ) from error


def observe(
    model: Model, names: Iterable[str], feeds: Sequence[Feed], activity: str
) -> Iterator[dict[str, Array]]:
    """The named tensors of the model's file, for each feed."""
    wanted = list(dict.fromkeys(names))
    for done, values in enumerate((_in_onnx if model.format == "onnx" else _in_tflite)(model, wanted, feeds)):
        report_progress(activity, done, len(feeds))
        yield values


def _in_tflite(model: Model, wanted: list[str], feeds: Sequence[Feed]) -> Iterator[dict[str, Array]]:
    with open_toolchain(CPU_ADAPTERS[model.format], {"tensors": json.dumps(wanted)}) as runtime:
        for feed in feeds:
            (trial,) = runtime.run(path_of(model), [feed], place=False).trials
            if trial.outputs is None:
                raise ToolchainError(
                    f"{model.name}: LiteRT fails on the prepared model: {first_line(trial.error or '')}"
                )
            yield {**feed, **trial.outputs}


def _in_onnx(model: Model, wanted: list[str], feeds: Sequence[Feed]) -> Iterator[dict[str, Array]]:
    proto = onnx.load(path_of(model))
    outputs = {each.name for each in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in outputs)
    session = Session(proto, model.name)
    for feed in feeds:
        yield dict(zip(wanted, session.run(wanted, feed), strict=True))
