"""A model as a toolchain gets it: its bytes, its weight files, and the way back to the user's names."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfit.errors import InputError, first_line
from graphfit.files import StrPath
from graphfit.formats.recognise import is_tflite
from graphfit.runtimes.placement import PlacedNode, Placement
from graphfit.runtimes.reports import read_report

if TYPE_CHECKING:
    import onnx

    from graphfit.runtimes.onnx_verdicts import NodeNames

ModelSource = StrPath | bytes


class ModelFiles:
    def __init__(self, source: ModelSource, format: str | None, weights_folder: Path | None = None) -> None:
        self.path = None if isinstance(source, bytes | bytearray) else Path(os.path.abspath(source))
        self.folder = self.path.parent if self.path else weights_folder
        self._source = source
        self.format = format or ("tflite" if is_tflite(bytes(self.data[:8])) else "onnx")

    @cached_property
    def data(self) -> bytes:
        return self._source if isinstance(self._source, bytes | bytearray) else _read(Path(self._source))

    @cached_property
    def _proto(self) -> "onnx.ModelProto":
        import onnx
        from google.protobuf.message import DecodeError

        try:
            return onnx.load_model_from_string(bytes(self.data))
        except DecodeError as error:
            raise InputError(f"{self.path or 'the model'}: not an ONNX model: {first_line(error)}") from error

    @cached_property
    def names(self) -> "NodeNames":
        from graphfit.runtimes.onnx_verdicts import NodeNames

        return NodeNames(self._proto)

    @cached_property
    def weight_files(self) -> dict[str, Path]:
        """External data, by the name that the model uses."""
        if self.format != "onnx" or self.folder is None or b"location" not in self.data:
            return {}
        from graphfit.runtimes.onnx_verdicts import external_files

        names = external_files(self._proto)
        for name in names:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise InputError(f"{self.path or 'the model'}: external data '{name}' is outside its folder")
        return {name: self.folder / name for name in names}

    def weights(self) -> dict[str, bytes]:
        return {name: _read(path) for name, path in self.weight_files.items()}

    def with_node_names(self) -> bytes | None:
        """A copy in which every node has a name, or None if that is already so."""
        return self._proto.SerializeToString() if self.format == "onnx" and self.names.renamed else None

    def placement(self, verdict: Mapping[str, Any]) -> Placement:
        """From a verdict of ONNX Runtime, of LiteRT or its compilers, or in the form of a report."""
        if "report" in verdict:
            return read_report(verdict["report"], *self._nodes())
        if self.format == "tflite":
            from graphfit.runtimes.tflite_verdicts import read_tflite

            return read_tflite(verdict, self.data)
        from graphfit.runtimes.onnx_verdicts import read_ort

        return read_ort(verdict, self.names)

    def _nodes(self) -> tuple[list[PlacedNode], Callable[[str, str], PlacedNode]]:
        """The main graph's nodes, and the way to one from the name and operator that a toolchain gives."""
        if self.format == "onnx":
            running = [node for node in self.names.graph.node if node.op_type != "Constant"]
            return [self.names.find(node.name, node.op_type) for node in running], self.names.find
        from graphfit.runtimes.tflite_verdicts import operators

        nodes = [operator.node for operator in operators(self.data)]
        named = {node.name: node for node in nodes}
        return nodes, lambda name, op: named.get(name) or PlacedNode(name, op, inserted=True)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
