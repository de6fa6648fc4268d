"""The stack trace and module path that PyTorch's exporters leave on a node."""

import re
from typing import NamedTuple

from onnx import NodeProto

from graphfit.graph import Node

STACK_TRACE, SCOPES = "pkg.torch.onnx.stack_trace", "pkg.torch.onnx.name_scopes"
LONGEST_TRACE = 2**16
PYTHON_FRAME = re.compile(r'^ *File "([^"\n]+)", line (\d{1,9}), in .*(?:\n    +(.*))?', re.MULTILINE)
TORCHSCRIPT_FRAME = re.compile(r"^(.+\.py)\((\d{1,9})\): ", re.MULTILINE)


class Frame(NamedTuple):
    file: str
    line: int
    code: str = ""


def annotated_record(node: Node | None) -> NodeProto | None:
    """The node's own record if it has notes, or else that of the node that it was made for."""
    while node is not None:
        if isinstance(record := node.source, NodeProto) and (record.metadata_props or record.doc_string):
            return record
        node = node.made_for
    return None


def frames(record: NodeProto) -> list[Frame]:
    """Innermost first."""
    if trace := _note(record, STACK_TRACE):
        return [Frame(file, int(line), code) for file, line, code in reversed(PYTHON_FRAME.findall(trace))]
    return [Frame(file, int(line)) for file, line in TORCHSCRIPT_FRAME.findall(_text(record.doc_string))]


def module_path(record: NodeProto) -> str | None:
    """Such as `layers.0.mlp`. The scopes go from the root module, which has no name, to the operator."""
    scopes = re.findall(r"'([^']*)'", _note(record, SCOPES))
    return scopes[-2] or None if len(scopes) > 1 else None


def _note(record: NodeProto, key: str) -> str:
    return next((_text(entry.value) for entry in record.metadata_props if entry.key == key), "")


def _text(value: object) -> str:
    # Protobuf hands back bytes for a string that is not UTF-8.
    return value if isinstance(value, str) and len(value) <= LONGEST_TRACE else ""
