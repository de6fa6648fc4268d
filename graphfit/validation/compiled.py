"""Recognise a model that a vendor's compiler has already built for one chip and SDK."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from graphfit.graph import Model, Node

COMPILED_OPERATORS = {
    *("com.microsoft.EPContext", "custom.ethos-u", "custom.DISPATCH_OP"),
    *("custom.edgetpu-custom-op", "custom.NeutronGraph"),
}
ETHOS_PRODUCTS = {0: "ethos-u55", 1: "ethos-u65", 2: "ethos-u85"}


@dataclass(frozen=True)
class Build:
    #: The adapter options that it was built with, as far as the file tells.
    options: dict[str, str]
    sdk: str | None = None


def compiled_nodes(model: Model) -> list[Node]:
    return [node for node in model.walk() if node.op in COMPILED_OPERATORS]


def read_build(model: Model) -> Build | None:
    nodes = compiled_nodes(model)
    if not nodes:
        return None
    if model.format == "onnx":
        return _ep_context(model, nodes[0])
    if nodes[0].op == "custom.ethos-u":
        return _ethos_u(nodes[0])
    from graphfit.formats.tflite import metadata_entries

    # Two padded strings: the maker and the chip.
    stamp = bytes(metadata_entries(model).get("LiteRtStamp", b"")).decode(errors="replace")
    names = [name for name in stamp.split("\0") if name]
    return Build({"soc_model": names[1]} if len(names) > 1 else {})


def _ep_context(model: Model, node: Node) -> Build:
    source = str(node.attrs.get("source", ""))
    options = {"provider": source} if source.endswith("ExecutionProvider") else {}
    # version : backend : SDK : context blob : HTP architecture : SoC model : ...
    fields = model.metadata.get("ep_compatibility_info.QNNExecutionProvider", "").split(":")
    if fields[0] == "v2" and len(fields) > 5:
        options |= {
            key: value for key, value in (("htp_arch", fields[4]), ("soc_model", fields[5])) if value != "0"
        }
    sdk = re.search(r"\d+\.\d+\.\d+", str(node.attrs.get("ep_sdk_version", "")))
    return Build(options, sdk[0] if sdk else None)


def _ethos_u(node: Node) -> Build:
    """The command stream opens with a tag, a command, and the NPU's configuration word."""
    stream = node.inputs[0].array().tobytes() if node.inputs and node.inputs[0].is_constant else b""
    if len(stream) < 12 or not stream.startswith(b"COP1"):
        return Build({})
    (word,) = struct.unpack_from("<I", stream, 8)
    product = ETHOS_PRODUCTS.get(word >> 28)
    return Build({"accelerator": f"{product}-{1 << (word & 0xF)}"} if product else {})


def build_warnings(model: Model, options: Mapping[str, str], versions: Mapping[str, str]) -> list[str]:
    build = read_build(model)
    if build is None:
        return []
    warnings = [
        f"{model.name} was compiled for {key} {value}, and the target has {options[key]}"
        for key, value in build.options.items()
        if options.get(key, value).casefold() != value.casefold()
    ]
    if build.sdk and versions.get("qnn", build.sdk) != build.sdk:
        warnings.append(
            f"{model.name} was compiled with SDK {build.sdk}, and the target has {versions['qnn']}"
        )
    return warnings
