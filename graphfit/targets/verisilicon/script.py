"""The part of a bundle's run.py that runs a network binary, through the OpenVX driver's C interface."""

from __future__ import annotations

import ctypes
import json
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.building.script.bundle import NotAcceleratedError, dequantized, quantized

VX_TYPES = {"int8": 2, "uint8": 3, "int16": 4, "int32": 6, "float32": 10, "float16": 15}
VX_READ, VX_WRITE, VX_HOST_MEMORY, VX_AFFINE = 0x11001, 0x11002, 0xE001, 2
# What acuitylite calls the quantised types.
STORED_AS = {"i8": "int8", "u8": "uint8", "i16": "int16"}


class TensorParameters(ctypes.Structure):
    """vx_tensor_create_params_t, with room for the members of its union that are not used."""

    _fields_ = (
        ("rank", ctypes.c_uint32),
        ("sizes", ctypes.POINTER(ctypes.c_uint32)),
        ("type", ctypes.c_int32),
        ("scheme", ctypes.c_int32),
        ("scale", ctypes.c_float),
        ("zero_point", ctypes.c_int32),
        ("unused", ctypes.c_uint64 * 3),
    )


class OpenVx:
    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)

    def make(self, function: str, *arguments: Any) -> Any:
        call = getattr(self.library, function)
        call.restype = ctypes.c_void_p
        made = ctypes.c_void_p(call(*arguments))
        if not made or self.library.vxGetStatus(made):
            raise NotAcceleratedError(f"{function} failed; is the binary for this chip and driver?")
        return made

    def do(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.library, function)(*arguments):
            raise NotAcceleratedError(f"{function} gave {status}; is the binary for this chip and driver?")

    def tensor(self, context: Any, spec: dict[str, Any]) -> Any:
        sizes = (ctypes.c_uint32 * len(spec["shape"]))(*spec["shape"][::-1])
        scaling = (VX_AFFINE, spec["scale"], spec["zero_point"]) if spec["scale"] else ()
        given = TensorParameters(len(sizes), sizes, VX_TYPES[spec["dtype"]], *scaling)
        return self.make(
            "vxCreateTensor2", context, ctypes.byref(given), ctypes.c_size_t(ctypes.sizeof(given))
        )

    def copy(self, tensor: Any, array: Any, direction: int) -> None:
        vector = ctypes.c_size_t * array.ndim
        view = ctypes.c_size_t(array.ndim), vector(), vector(*array.shape[::-1]), vector(*array.strides[::-1])
        data = array.ctypes.data_as(ctypes.c_void_p)
        self.do("vxCopyTensorPatch", tensor, *view, data, direction, VX_HOST_MEMORY)


def binary_spec(described: dict[str, Any]) -> dict[str, Any]:
    """The binary's types are not always the model's: it holds floats in 16 bits."""
    scaling = described.get("quantize") or {}
    return {
        "shape": described["shape"] or [1],
        "dtype": STORED_AS[scaling["qtype"]] if scaling else described["dtype"],
        "scale": scaling.get("scale"),
        "zero_point": scaling.get("zero_point", 0),
    }


def open_model(path: str, manifest: dict[str, Any], options: dict[str, str]) -> Any:
    """The option `driver` names the OpenVX library."""
    try:
        vx = OpenVx(options.get("driver", "libOpenVX.so.1"))
    except OSError as error:
        raise NotAcceleratedError(f"{error}; the board needs {manifest['needs']}") from error
    sides = json.loads(Path(f"{path}.json").read_text("utf-8"))
    specs = [binary_spec(each) for side in ("Inputs", "Outputs") for each in sides[side].values()]
    context = vx.make("vxCreateContext")
    graph = vx.make("vxCreateGraph", context)
    kernel = vx.make("vxImportKernelFromURL", context, b"vx_vivante_file", path.encode())
    node, tensors = (
        vx.make("vxCreateGenericNode", graph, kernel),
        [vx.tensor(context, each) for each in specs],
    )
    for index, tensor in enumerate(tensors):
        vx.do("vxSetParameterByIndex", node, index, tensor)
    vx.do("vxVerifyGraph", graph)

    def run(inputs: list[Any]) -> list[Any]:
        for index, own in enumerate(manifest["inputs"]):
            values = quantized(dequantized(inputs[index], own), specs[index])
            vx.copy(tensors[index], values.reshape(specs[index]["shape"]), VX_WRITE)
        vx.do("vxProcessGraph", graph)
        outputs = []
        for index, own in enumerate(manifest["outputs"], len(inputs)):
            values = np.empty(specs[index]["shape"], specs[index]["dtype"])
            vx.copy(tensors[index], values, VX_READ)
            outputs.append(quantized(dequantized(values, specs[index]), own).reshape(own["shape"]))
        return outputs

    return run
