"""Cure the CPU islands of an int8 model for Arm's Ethos-U65, and ask the Vela compiler before and after.

python examples/ethos_u.py [FOLDER]

The model is a small classifier as a quantiser leaves it when it has no int8 recipe for LEAKY_RELU: that runs
in floats, between DEQUANTIZE and QUANTIZE. The weights are seeded noise. Vela's verdict needs `pip install
'graphfit[ethos-u]'`; no hardware is involved.
"""

import sys
from pathlib import Path

import numpy as np

import graphfit
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.graph import Tensor
from graphfit.runtimes import is_installed, open_toolchain

TARGET = "ethos-u65"


def classifier() -> bytes:
    build, random = ModelBuilder(), np.random.default_rng(0)

    def convolution(
        name: str, data: Tensor, input_scale: float, channels: int, size: int, stride: int
    ) -> Tensor:
        shape = (channels, size, size, data.dim(3))
        scale = 1 / 80 / np.sqrt(size * size * data.dim(3))
        weights = build.constant(random.integers(-127, 128, shape), "int8", scaled(scale))
        bias = build.constant(random.integers(-500, 500, channels), "int32", scaled(scale * input_scale))
        strides = {"stride_h": stride, "stride_w": stride}
        return build.op("CONV_2D", data, weights, bias, name=name, quantization=scaled(0.0213, -4), **strides)

    def leaky_relu(name: str, data: Tensor) -> Tensor:
        floats = build.op("LEAKY_RELU", build.op("DEQUANTIZE", data), name=name, alpha=0.1)
        return build.op("QUANTIZE", floats, dtype="int8", quantization=scaled(0.0119, -101))

    image = build.input("image", (1, 64, 64, 3), "int8", scaled(1 / 127))
    features = leaky_relu("leaky_1", convolution("patches", image, 1 / 127, 16, 4, 4))
    features = leaky_relu("leaky_2", convolution("middle", features, 0.0119, 24, 3, 2))
    scores = convolution("head", features, 0.0119, 10, 1, 1)
    pooled = build.op("MEAN", scores, axis=[1, 2], name="scores", quantization=scaled(0.005))
    return build.to_bytes(pooled, signature="classify")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    original, fixed = folder / "classifier.tflite", folder / "classifier.fixed.tflite"
    original.write_bytes(classifier())

    (verdict,) = graphfit.lint([original], TARGET).results
    print(f"lint: {verdict.partitions} partitions; on the CPU: {', '.join(node.op for node in verdict.cpu)}")

    result = graphfit.fix(original, TARGET, fixed)
    for applied in result.applied:
        print(f"fix: {applied.rule} x{applied.count} ({applied.kind})")
    outputs = "identical" if result.verified else "unchecked"
    print(f"fix: {result.after.partitions} partition; the outputs are {outputs}")

    if not is_installed("vela"):
        print("Vela is not installed, so the prediction stands unconfirmed")
        return
    with open_toolchain("vela", {"accelerator": "ethos-u65-256"}) as vela:
        for path in (original, fixed):
            placement = vela.place(path)
            print(f"Vela, {path.name}: partitions {placement.partitions}, CPU operators {len(placement.cpu)}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build"))
