"""Find a model's image input, and see what the graph itself does to it."""

from dataclasses import dataclass

import numpy as np

from graphfit.errors import InputError, suggest
from graphfit.graph import Model, Node, Tensor, Unknown
from graphfit.shapes import format_shape

COLOR_OF_COUNT = {1: "grey", 3: "rgb", 4: "rgba"}
ARITHMETIC = ("Add", "Sub", "Mul", "Div")
CONVERSIONS = (
    "Cast",
    "Identity",
    "Transpose",
    "QuantizeLinear",
    "DequantizeLinear",
    "QUANTIZE",
    "DEQUANTIZE",
)


@dataclass(frozen=True)
class ImageInput:
    tensor: Tensor
    layout: str

    @property
    def channel_axis(self) -> int:
        return self.tensor.rank - (3 if self.layout == "nchw" else 1)

    @property
    def channels(self) -> int:
        return self.tensor.dim(self.channel_axis)

    @property
    def size(self) -> tuple[int | None, int | None]:
        """Width and height."""
        shape = self.tensor.shape or ()
        height, width = shape[-2:] if self.layout == "nchw" else shape[-3:-1]
        return width, height


def as_image(tensor: Tensor) -> ImageInput | None:
    """The tensor as a picture or a batch of them, if its shape and type allow that."""
    shape = tensor.shape
    if shape is None or len(shape) not in (3, 4):
        return None
    if not tensor.is_float and tensor.type_name not in ("uint8", "int8", "uint16", "int16"):
        return None
    counts = {"nchw": shape[-3], "nhwc": shape[-1]}
    native = "nchw" if tensor.graph.dialect.format == "onnx" else "nhwc"
    # Without a batch axis, a size of 1 is far more often a batch of sequences than a grey picture.
    fitting = [
        layout for layout, count in counts.items() if count in ((3,) if len(shape) == 3 else (1, 3, 4))
    ]
    if len(shape) == 3 and shape[0] == 1:
        return None
    return ImageInput(tensor, native if native in fitting else fitting[0]) if fitting else None


def image_inputs(model: Model) -> list[ImageInput]:
    found = [image for tensor in model.graph.inputs if tensor.load is None and (image := as_image(tensor))]
    # Beside a colour picture, an input of one channel is a mask or a depth map.
    return [image for image in found if image.channels > 1] or found


def the_image_input(model: Model, name: str | None = None) -> ImageInput:
    inputs = {tensor.name: tensor for tensor in model.graph.inputs}
    if name is not None and name not in inputs:
        raise InputError(f"{model.name} has no input '{name}'{suggest(name, inputs)}")
    found = image_inputs(model) if name is None else list(filter(None, [as_image(inputs[name])]))
    if len(found) > 1:
        names = ", ".join(image.tensor.name for image in found)
        raise InputError(f"{model.name} has several image inputs ({names}); choose one with --image-input")
    if not found:
        listed = ", ".join(f"{t.name} is {t.type_name} {format_shape(t.shape)}" for t in inputs.values())
        raise InputError(f"{model.name} has no image input (NCHW or NHWC with 1, 3 or 4 channels): {listed}")
    return found[0]


def leading_nodes(image: ImageInput) -> list[Node]:
    """The conversions, and the arithmetic with one constant a channel, that the picture meets first."""
    chain, tensor = [], image.tensor
    while (node := _sole_reader(tensor)) is not None:
        if not (node.kind in CONVERSIONS or node.op in CONVERSIONS or _is_per_channel(node, image.channels)):
            break
        chain.append(node)
        tensor = node.output
    return chain


def normalizing_nodes(image: ImageInput) -> list[Node]:
    return [node for node in leading_nodes(image) if node.kind in ARITHMETIC]


def takes_pixels(image: ImageInput) -> bool:
    """Whether the graph scales its input down so far that it must be meant for values in 0-255."""
    gain = 1.0
    for node in normalizing_nodes(image):
        if node.kind in ("Mul", "Div"):
            try:
                factor = float(np.abs(_real_constant(node)).max())
            except Unknown:
                return False
            gain *= factor if node.kind == "Mul" else 1 / max(factor, 1e-12)
    return gain < 1 / 16


def _sole_reader(tensor: Tensor) -> Node | None:
    readers = [node for node in tensor.consumers if node.kind != "Shape"]
    return readers[0] if len(readers) == 1 else None


def _is_per_channel(node: Node, channels: int) -> bool:
    constants = [tensor for tensor in node.inputs if tensor.is_constant and tensor.is_static]
    return node.kind in ARITHMETIC and len(constants) == 1 and constants[0].size in (1, channels)


def _real_constant(node: Node) -> np.typing.NDArray[np.float64]:
    constant = next(tensor for tensor in node.inputs if tensor.is_constant)
    values, quantization = constant.array().astype(np.float64), constant.quantization
    return values if quantization is None else (values - quantization.zero_points[0]) * quantization.scales[0]
