"""Look at the tensors inside a float ONNX model while it runs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx

from graphfit.graph import Array, Model
from graphfit.preprocessing.arrays import Feed
from graphfit.progress import report_progress
from graphfit.validation.sources import path_of

FATAL_ONLY, MOST_THREADS = 4, 8


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else min(os.cpu_count() or 1, MOST_THREADS)


def open_session(proto: onnx.ModelProto) -> Any:
    """In this process, since the tensors are too many to send. The model has run in a child by now."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level, settings.intra_op_num_threads = FATAL_ONLY, thread_count()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(proto.SerializeToString(), settings, ["CPUExecutionProvider"])


def observe(
    model: Model, names: Iterable[str], feeds: Sequence[Feed], activity: str
) -> Iterator[dict[str, Array]]:
    """The named tensors of the model's file, for each feed."""
    proto, wanted = onnx.load(path_of(model)), list(dict.fromkeys(names))
    outputs = {each.name for each in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in outputs)
    session = open_session(proto)
    for done, feed in enumerate(feeds):
        report_progress(activity, done, len(feeds))
        yield dict(zip(wanted, session.run(wanted, feed), strict=True))
