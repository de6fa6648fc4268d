"""Take int32 where the model takes int64, as token ids and masks usually are.

Accelerators have no 64-bit integers, so an int64 input keeps its first readers on the CPU. The caller
must then feed values that fit in 32 bits.
"""

from collections.abc import Iterator

import numpy as np

from graphfit.fixing.interface.boundary import InterfaceChange, converting
from graphfit.graph import Tensor
from graphfit.rewrite.boundary import swap_input
from graphfit.rewrite.builder import Builder
from graphfit.rewrite.editor import Editor

RULE = "int32-inputs"
FLAG = "--int32-inputs"


def take_int32_inputs(editor: Editor) -> Iterator[InterfaceChange]:
    graph = editor.model.graph
    for old in [t for t in graph.inputs if t.dtype == np.int64 and t.load is None and not t.is_output]:
        swap_input(editor, old, Tensor(old.name, graph, np.dtype(np.int32), old.shape), _widen)
        widen = converting(old.name, lambda value: value.astype(np.int64))
        yield InterfaceChange(RULE, f"input '{old.name}' is now int32", original_feed=widen)


def _widen(build: Builder, fed: Tensor) -> Tensor:
    wide = Tensor(fed.name, fed.graph, np.dtype(np.int64), fed.shape)
    if build.graph.dialect.format == "onnx":
        return build.op("Cast", fed, to=wide.dtype)
    return build.op("CAST", fed, like=wide)
