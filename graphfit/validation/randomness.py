"""Take the chance out of two ONNX models, so that they can be compared."""

import zlib

from graphfit.graph import Model

RANDOM_OPERATORS = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"),
}
# It lets a MatMulNBits round its input to 8 bits, and then the last bit of a float decides a whole step.
LOWER_PRECISION = "accuracy_level"
UNSEEDED_OPERATORS = {
    "Dropout",
    "RANDOM_UNIFORM",
    "RANDOM_STANDARD_NORMAL",
    "RANDOM_UNIFORM_INT",
    "MULTINOMIAL",
}


def depends_on_chance(model: Model) -> bool:
    return model.format == "onnx" and any(
        node.op in RANDOM_OPERATORS or node.attrs.get(LOWER_PRECISION) for node in model.walk()
    )


def with_seeds(data: bytes) -> bytes:
    """A copy in full precision, whose random nodes have seeds that follow from their outputs' names.

    The runtime's global seed would not do: it is mixed with the node's position, which rewrites change.
    """
    import onnx

    from graphfit.runtimes.onnx_verdicts import all_nodes

    model = onnx.load_model_from_string(data)
    for node in all_nodes(model.graph):
        if node.op_type in RANDOM_OPERATORS and all(attribute.name != "seed" for attribute in node.attribute):
            seed = zlib.crc32(node.output[0].encode()) % 2**20
            node.attribute.append(onnx.helper.make_attribute("seed", float(seed)))
        for attribute in node.attribute:
            if attribute.name == LOWER_PRECISION:
                attribute.i = 0
    return model.SerializeToString()
