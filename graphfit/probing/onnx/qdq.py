"""The QuantizeLinear and DequantizeLinear nodes around a quantised case."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from graphfit.probing.onnx.fragment import Fragment
from graphfit.probing.onnx.sketch import Operand, Sketch

SCALE = 0.05
STANDARD_TYPES = ("uint8", "int8", "int32")
WIDE_TYPES_OPSET = 21
OTHER_WIDTH = {"uint8": "uint16", "int8": "int16", "uint16": "uint8", "int16": "int8"}
OTHER_SIGN = {"uint8": "int8", "int8": "uint8", "uint16": "int16", "int16": "uint16"}


def _zero_point(dtype: str, symmetric: bool) -> int:
    middle = 2 ** (int(dtype.removeprefix("uint")) - 1) if dtype.startswith("u") else 0
    return middle if symmetric else middle - 3


class Scheme:
    def __init__(self, s: Sketch, operands: Sequence[Operand]) -> None:
        assert s.stored_as
        self.stored_as = usual = s.stored_as
        # What is gathered from a stored table has the table's zero point.
        self.symmetric = s.flag("symmetric", usual=s.op == "Gather" and operands[0].value is not None)
        self.output_type = s.pick("output type", usual, OTHER_WIDTH[usual], OTHER_SIGN[usual])
        self.rescales = s.flag("output has its own scale")
        covered = [operand for operand in operands if self.covers(operand)]
        self.later_type, self.later_scale, self._fed = usual, SCALE, 0
        if sum(operand.value is None for operand in covered) > 1:
            self.later_type = s.pick("later input type", usual, OTHER_WIDTH[usual], OTHER_SIGN[usual])
            self.later_scale = s.pick("later input scale", SCALE, 2 * SCALE)
        weights = [operand for operand in covered if operand.value is not None and operand.role == "weight"]
        self.weight_type, self.symmetric_weights, self.grain = usual, True, "tensor"
        if weights:
            narrow = ["int4"] if s.opset >= WIDE_TYPES_OPSET else []
            is_learned = any(operand.channel_axis is not None for operand in weights)
            first = usual.replace("16", "8") if is_learned else usual
            self.weight_type = s.pick("weight type", first, *OTHER_WIDTH, *narrow)
            self.symmetric_weights = s.flag("symmetric weights", True)
        if s.opset >= 13 and any(operand.channel_axis is not None for operand in weights):
            self.grain = s.pick("weight scales", "tensor", "channel", "other axis")

    def covers(self, operand: Operand) -> bool:
        return operand.dtype == "float32" and operand.role in ("data", "weight", "bias")

    def constant(self, fragment: Fragment, name: str, operand: Operand) -> str:
        is_bias = operand.role == "bias"
        dtype = "int32" if is_bias else self.weight_type
        zero = 0 if is_bias else _zero_point(dtype, self.symmetric_weights)
        axis = self._axis(operand)
        each = () if axis is None else (operand.shape[axis],)
        parameters = _parameters(fragment, name, dtype, SCALE**2 if is_bias else SCALE, zero, each)
        fragment.constant(np.full(operand.shape, zero + 2), getattr(ml_dtypes, dtype, dtype), name)
        return _convert(fragment, "Dequantize", name, parameters, dtype, axis)

    def _axis(self, operand: Operand) -> int | None:
        rank = len(operand.shape)
        if self.grain == "tensor" or not rank:
            return None
        if operand.role == "bias":
            return rank - 1 if self.grain == "channel" else None
        if operand.channel_axis is None:
            return None
        return (operand.channel_axis + (self.grain == "other axis")) % rank

    def feed(self, fragment: Fragment, name: str, inside: bool) -> tuple[str, str]:
        """The type of the graph's input, and the tensor that the probed node reads."""
        dtype, scale = (self.later_type, self.later_scale) if self._fed else (self.stored_as, SCALE)
        self._fed += 1
        parameters = _parameters(fragment, name, dtype, scale, _zero_point(dtype, self.symmetric))
        stored = _convert(fragment, "Quantize", name, parameters, dtype) if inside else name
        return "float32" if inside else dtype, _convert(fragment, "Dequantize", stored, parameters, dtype)

    def drain(self, fragment: Fragment, name: str, inside: bool) -> tuple[str, str]:
        """The type and name of the graph's output."""
        dtype, scale = self.output_type, SCALE * (3 if self.rescales else 1)
        parameters = _parameters(fragment, name, dtype, scale, _zero_point(dtype, self.symmetric))
        stored = _convert(fragment, "Quantize", name, parameters, dtype)
        if not inside:
            return dtype, stored
        return "float32", _convert(fragment, "Dequantize", stored, parameters, dtype)


def conversion(fragment: Fragment, way: str, name: str, dtype: str) -> str:
    """The output of a new node that does `way`, "Quantize" or "Dequantize", to the tensor `name`."""
    parameters = _parameters(fragment, name, dtype, SCALE, _zero_point(dtype, symmetric=True))
    return _convert(fragment, way, name, parameters, dtype)


def _parameters(
    fragment: Fragment, name: str, dtype: str, scale: float, zero: int, each: tuple[int, ...] = ()
) -> list[str]:
    return [
        fragment.constant(np.full(each, scale), np.float32, f"{name}scale"),
        fragment.constant(np.full(each, zero), getattr(ml_dtypes, dtype, dtype), f"{name}zero"),
    ]


def _convert(
    fragment: Fragment,
    way: str,
    name: str,
    parameters: list[str],
    dtype: str,
    axis: int | None = None,
) -> str:
    # As ONNX Runtime's quantiser does, where the standard's operators lack the type.
    domain = "" if dtype in STANDARD_TYPES or fragment.opset >= WIDE_TYPES_OPSET else "com.microsoft."
    return fragment.add(f"{domain}{way}Linear", [name, *parameters], name + way[0], axis=axis)
