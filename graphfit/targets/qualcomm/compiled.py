"""What a precompiled context or a model from LiteRT's plug-in says of its chip and SDK."""

import re

from graphfit.graph import Model, Node
from graphfit.validation.compiled import BUILD_READERS, Build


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
    return Build(options, {"qnn": sdk[0]} if sdk else {})


def _dispatch(model: Model, node: Node) -> Build:
    from graphfit.formats.tflite import metadata_entries

    # Two padded strings: the maker and the chip.
    stamp = bytes(metadata_entries(model).get("LiteRtStamp", b"")).decode(errors="replace")
    names = [name for name in stamp.split("\0") if name]
    return Build({"soc_model": names[1]} if len(names) > 1 else {})


BUILD_READERS.add("com.microsoft.EPContext", _ep_context)
BUILD_READERS.add("custom.DISPATCH_OP", _dispatch)
