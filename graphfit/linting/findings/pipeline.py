"""GF5xx: the work that a model's image input leaves to the camera path."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from graphfit.errors import InputError
from graphfit.graph import Node
from graphfit.linting.finding import Detected, detector
from graphfit.preprocessing.byte_maps import ByteMap
from graphfit.preprocessing.contract import RAW
from graphfit.preprocessing.discovery import Discovery, discover, encoding_of, holds_plain_bytes
from graphfit.preprocessing.image_input import (
    ImageInput,
    image_inputs,
    leading_nodes,
    normalizing_nodes,
    takes_pixels,
)
from graphfit.profiles.schema import ImagePath
from graphfit.simulate.simulation import Simulation

# For a profile that names no 2-D engine: what edgefirst-image does on OpenGL or the CPU.
USUAL_PATH = ImagePath(
    engine="edgefirst-image",
    layouts=["nhwc", "nchw"],
    pixel_formats=["rgb", "rgba", "bgra", "grey"],
    resize_filters=["bilinear", "nearest"],
)
SMALLEST_PICTURE = 32
_FOUND: WeakKeyDictionary[Simulation, Discovery | InputError | None] = WeakKeyDictionary()


def _look_up(simulation: Simulation) -> Discovery | InputError | None:
    if simulation not in _FOUND:
        images = image_inputs(simulation.model)
        try:
            found = discover(simulation.model, images[0]) if len(images) == 1 else None
            found = None if found and found.takes_camera_frames else found
            if found:
                encoding_of(found.image, found.contract)
            _FOUND[simulation] = found
        except InputError as error:
            _FOUND[simulation] = error
    return _FOUND[simulation]


def _picture(simulation: Simulation) -> Discovery | None:
    """The input, if metadata or its shape shows that it is a picture. Grey may be a spectrogram."""
    found = _look_up(simulation)
    if not isinstance(found, Discovery):
        return None
    is_large = all(side is None or side >= SMALLEST_PICTURE for side in found.image.size)
    is_stated = any(value is not None for value in vars(found.contract).values())
    return found if is_stated or (is_large and found.image.channels > 1) else None


def _readers(image: ImageInput) -> list[Node]:
    return [node for node in image.tensor.consumers if node.kind != "Shape"]


@detector("GF501", "note")
def layout_conversion(simulation: Simulation) -> Detected:
    """The image input's layout costs a transpose of every frame.

    Cameras and 2-D engines write channels last (NHWC), and most accelerators compute that way. For a planar
    input the frame is split into planes, often on the CPU, only for the runtime to interleave it again. Use
    `graphfit fix --input-layout nhwc`.
    """
    found, profile = _picture(simulation), simulation.profile
    if found is None or found.image.channels == 1:
        return
    image, path = found.image, profile.image or USUAL_PATH
    written = [layout.lower() for layout in path.layouts]
    if written and image.layout not in written:
        cause, wanted = f"{path.engine} writes {written[0].upper()}", written[0]
    elif profile.layout == "NHWC" and image.layout == "nchw":
        cause, wanted = f"cameras deliver NHWC and {profile.name} computes in it", "nhwc"
    else:
        return
    message = f"input '{image.tensor.name}' is {image.layout.upper()}, but {cause}: each frame is transposed"
    yield f"{message}; fix it with --input-layout {wanted}", _readers(image)


@detector("GF502", "warning")
def channel_order_conversion(simulation: Simulation) -> Detected:
    """The order of the colours costs a pass over every frame.

    Either the image path cannot write the format that the model takes, or the graph reorders the channels
    itself. `graphfit fix --input-color` folds the order into the first convolution's weights, for nothing.
    """
    if (found := _picture(simulation)) is None:
        return
    image, path = found.image, simulation.profile.image or USUAL_PATH
    color, written = encoding_of(image, found.contract).color, [each.lower() for each in path.pixel_formats]
    # Grey needs no conversion: it is the first plane of a camera's frame.
    if written and color not in (*written, "grey"):
        message = f"input '{image.tensor.name}' is {color.upper()}, which {path.engine} does not write"
        yield f"{message}; fix it with --input-color {written[0]}", _readers(image)
    chain = leading_nodes(image)
    end = chain[-1].output if chain else image.tensor
    for node in end.consumers:
        if node.kind == "Gather" and _picks_colors(node):
            yield f"{node.name} reorders the channels of every frame, which the first layer could do", [node]


def _picks_colors(gather: Node) -> bool:
    shape, indices, axis = gather.inputs[0].shape, gather.inputs[1], gather.attrs["axis"]
    is_channel_axis = shape is not None and -len(shape) <= axis < len(shape) and shape[axis] in (3, 4)
    return is_channel_axis and indices.is_constant and indices.shape == (3,)


@detector("GF503", "warning")
def normalization_off_the_image_path(simulation: Simulation) -> Detected:
    """The input needs normalised values, which the target's 2-D engine cannot produce.

    Such an engine crops, resizes and converts colour, but writes only bytes. A float input, or a quantised
    one whose steps are not the pixel values, moves that work to the GPU or the CPU. `graphfit fix
    --input-type uint8` builds the normalisation into the model.
    """
    found, path = _picture(simulation), simulation.profile.image
    if found is None or path is None or path.normalizes or holds_plain_bytes(found.image):
        return
    tensor, normalization = found.image.tensor, encoding_of(found.image, found.contract).normalization
    if tensor.quantization is not None and tensor.type_name in ("uint8", "int8"):
        scale, zero_point = tensor.quantization.scales[0], tensor.quantization.zero_points[0]
        zero_point += 128 * (tensor.type_name == "int8")
        channels = zip(normalization.mean, normalization.std, strict=True)
        if all(ByteMap(mean, std, scale, zero_point, "tflite").is_identity for mean, std in channels):
            return
    is_normalized = found.contract.normalization and normalization.preset != "raw"
    needs = f"{tensor.type_name} values" + (f" normalised as {normalization}" if is_normalized else "")
    message = f"input '{tensor.name}' needs {needs}, but {path.engine} writes only pixel bytes"
    yield f"{message}; fix it with --input-type uint8{path.note and f'. {path.note}'}", _readers(found.image)


@detector("GF504", "warning")
def resize_filter_replaced(simulation: Simulation) -> Detected:
    """The model was trained with a resize filter that the image path replaces by bilinear.

    The device then shows the model slightly different pictures than its reference pipeline does, which can
    cost accuracy. Measure the accuracy with bilinear resizing, as `--data` does it, or train with that.
    """
    found, path = _picture(simulation), simulation.profile.image or USUAL_PATH
    wanted = found.contract.interpolation if found else None
    if found and wanted and path.resize_filters and wanted not in path.resize_filters:
        yield (
            f"{found.origin_of('interpolation')} asks for {wanted} resizing; {path.engine} uses bilinear",
            (),
        )


@detector("GF505", "warning")
def normalized_twice(simulation: Simulation) -> Detected:
    """The metadata tells callers to normalise, and the graph does it too.

    A pipeline that follows the metadata feeds values near 0, and the model gives wrong results with no error.
    Set the metadata's normalisation to `raw`, or export the model without its own.
    """
    found = _picture(simulation)
    if found and found.image.tensor.is_float and takes_pixels(found.image):
        stated = found.contract.normalization
        if stated is not None and stated != RAW and max(stated.std) > 16:
            message = f"{found.origin_of('normalization')} says to normalise as {stated}"
            yield f"{message}, but the graph scales pixels down itself", normalizing_nodes(found.image)


@detector("GF506", "warning")
def unreadable_contract(simulation: Simulation) -> Detected:
    """The metadata that describes the image input cannot be read, so the pipeline was not checked.

    The message names the file and the entry. docs/data.md lists the entries that are read.
    """
    if isinstance(error := _look_up(simulation), InputError):
        yield str(error), ()
