"""Small models and helpers for the tests that run real toolchains."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.runtimes import MissingToolchainError, open_toolchain
from tests.support import parse

FEED = {"x": np.random.default_rng(1).uniform(-1, 1, (1, 3, 8, 8)).astype(np.float32)}


def save(model, path):
    if isinstance(model, bytes):
        path.write_bytes(model)
    else:
        onnx.save(model, path)
    return path


def convolutions(middle="Softsign", batch="1", gain=1.0, size=8):
    """Two convolutions round one operator. No accelerator here takes Softsign."""
    weights = np.random.default_rng(0).normal(0, 0.4, (2, 3, 3, 1, 1)).astype(np.float32)
    shape = f"float[{batch},3,{size},{size}]"
    body = f"[first] a = Conv(x, v) [middle] b = {middle}(a) [last] y = Conv(b, w)"
    return parse(
        f"({shape} x) => ({shape} y) {{ {body} }}", {"v": weights[0], "w": weights[1] * np.float32(gain)}
    )


def tflite_convolutions(middle="SIN", quantized=False, gain=1.0, middle_scale=0.02):
    builder, rng = ModelBuilder(), np.random.default_rng(0)

    def convolve(value, name, factor, scale):
        weights = rng.normal(0, 0.4, (3, 1, 1, 3)) * factor
        if not quantized:
            operands = builder.constant(weights, "float32"), builder.constant(np.zeros(3), "float32")
            return builder.op("CONV_2D", value, *operands, padding="VALID", name=name)
        kernel = builder.constant(np.rint(weights / 0.01), "int8", scaled([0.01] * 3))
        bias = builder.constant(np.zeros(3), "int32", scaled([0.01 * value.quantization.scales[0]] * 3))
        return builder.op(
            "CONV_2D", value, kernel, bias, padding="VALID", name=name, quantization=scaled(scale)
        )

    value = builder.input("x", (1, 8, 8, 3), *(("int8", scaled(1 / 128)) if quantized else ("float32",)))
    value = convolve(value, "first", 1, middle_scale)
    if middle:
        value = builder.op(middle, value, name="middle")
    return builder.to_bytes(convolve(value, "last", gain, 0.015))


def toolchain_or_skip(adapter, options=None):
    try:
        return open_toolchain(adapter, options)
    except MissingToolchainError as error:
        pytest.skip(str(error))


def place_or_skip(toolchain, model):
    """A missing GPU driver shows only when a model is compiled."""
    try:
        return toolchain.place(model)
    except MissingToolchainError as error:
        pytest.skip(str(error))


def graphfit(*arguments):
    command = [sys.executable, "-m", "graphfit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
