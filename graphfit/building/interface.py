"""What the caller of a bundle feeds and gets, in the manifest's form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfit.graph import Array, Model, Tensor
from graphfit.preprocessing.arrays import required_inputs
from graphfit.preprocessing.contract import RAW, Contract
from graphfit.preprocessing.discovery import discover, encoding_of, evident_normalization
from graphfit.preprocessing.encoding import Encoding, in_channel_order
from graphfit.preprocessing.fitting import DEFAULT_PAD
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.image_input import image_inputs


@dataclass(frozen=True)
class Picture:
    """A model's one image input."""

    contract: Contract
    encoding: Encoding
    #: Nothing states the normalisation.
    is_assumed: bool
    #: The vendor's compiler does the normalising, and the board takes bytes.
    is_compiled_in: bool = False

    @property
    def tensor(self) -> Tensor:
        return self.encoding.image.tensor

    @property
    def scaling(self) -> dict[str, list[float]]:
        """In the order of the input's channels."""
        normalization, color = self.encoding.normalization, self.encoding.color
        return {key: in_channel_order(getattr(normalization, key), color).tolist() for key in ("mean", "std")}

    @property
    def can_compile_in(self) -> bool:
        is_planar = self.encoding.image.layout == "nchw" and self.tensor.rank == 4
        return is_planar and self.tensor.is_float and self.tensor.is_static and not self.is_assumed

    def as_bytes(self, array: Array) -> Array:
        """The input's own channels, before they were normalised."""
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in self.scaling.values())
        return np.asarray(np.clip(np.rint(array * std + mean), 0, 255), np.uint8)

    def describe(self) -> dict[str, Any]:
        contract, (width, height) = self.contract, self.encoding.image.size
        caller = replace(self, encoding=replace(self.encoding, normalization=RAW))
        steps = {
            "color": self.encoding.color,
            **(caller if self.is_compiled_in else self).scaling,
            "assumed": self.is_assumed,
            "compiled_in": self.scaling if self.is_compiled_in else None,
            "resize": contract.resize or "stretch",
            "interpolation": "nearest" if contract.interpolation == "nearest" else "bilinear",
            "pad": list(contract.pad or DEFAULT_PAD),
            "centred": contract.placement != "topleft",
            "crop_fraction": contract.crop_fraction or 1.0,
        }
        if not self.is_compiled_in:
            return {"layout": self.encoding.image.layout, "preprocessing": steps}
        shape = [self.tensor.dim(0), height, width, self.encoding.image.channels]
        return {"shape": shape, "dtype": "uint8", "layout": "nhwc", "preprocessing": steps}


def picture_of(model: Model, frames: FrameSettings) -> Picture | None:
    images = image_inputs(model)
    if len(images) != 1 or (found := discover(model, images[0])).takes_camera_frames:
        return None
    contract = found.with_request(frames.contract)
    is_assumed = contract.normalization is None and evident_normalization(images[0]) is None
    return Picture(contract, encoding_of(images[0], contract), is_assumed)


def describe_sides(model: Model, picture: Picture | None = None) -> dict[str, list[dict[str, Any]]]:
    def describe_input(tensor: Tensor) -> dict[str, Any]:
        own = picture.describe() if picture and picture.tensor is tensor else {}
        return _describe(tensor) | {"preprocessing": None} | own

    return {
        "inputs": [describe_input(tensor) for tensor in required_inputs(model)],
        "outputs": [_describe(tensor) for tensor in model.graph.outputs],
    }


def _describe(tensor: Tensor) -> dict[str, Any]:
    """A layout is told only where it is known: for a picture, or after a layer that has one."""
    steps = None if tensor.is_float else tensor.quantization
    return {
        "name": tensor.name,
        "shape": None if tensor.shape is None else list(tensor.shape),
        "dtype": tensor.type_name,
        "layout": _layout(tensor),
        "scale": steps.scales[0] if steps else None,
        "zero_point": steps.zero_points[0] if steps else None,
    }


def _layout(tensor: Tensor) -> str | None:
    native = "nchw" if tensor.graph.dialect.format == "onnx" else "nhwc"
    while tensor.shape is not None and tensor.rank == 4 and (node := tensor.producer) and node.inputs:
        if "conv" in node.op.casefold() or "pool" in node.op.casefold():
            return native
        if node.kind in ("Transpose", "Reshape"):
            break
        tensor = node.inputs[0]
    return None
