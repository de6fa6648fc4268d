"""What a model that Vela compiled says of its NPU."""

import struct

from graphfit.graph import Model, Node
from graphfit.validation.compiled import BUILD_READERS, Build

ETHOS_PRODUCTS = {0: "ethos-u55", 1: "ethos-u65", 2: "ethos-u85"}


def _ethos_u(model: Model, node: Node) -> Build:
    """The command stream opens with a tag, a command, and the NPU's configuration word."""
    stream = node.inputs[0].array().tobytes() if node.inputs and node.inputs[0].is_constant else b""
    if len(stream) < 12 or not stream.startswith(b"COP1"):
        return Build()
    (word,) = struct.unpack_from("<I", stream, 8)
    product = ETHOS_PRODUCTS.get(word >> 28)
    return Build({"accelerator": f"{product}-{1 << (word & 0xF)}"} if product else {})


BUILD_READERS.add("custom.ethos-u", _ethos_u)
