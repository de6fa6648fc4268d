"""Write the kinds of int8 network that microcontrollers run: python -m benchmarks.integer_networks DIR

Their weights are noise. They serve to fit and to check the cost model.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.graph import Tensor

STEP, WEIGHT_STEP = 0.05, 0.002


class Network(ModelBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._rng = np.random.default_rng(0)

    def layer(self, op: str, x: Tensor, shape: tuple[int, ...], filters: int, **options: Any) -> Tensor:
        weights = self.constant(self._rng.normal(0, 35, shape).clip(-127, 127), "int8", scaled(WEIGHT_STEP))
        bias = self.constant(self._rng.integers(-99, 99, filters), "int32", scaled(STEP * WEIGHT_STEP))
        return self.op(op, x, weights, bias, quantization=scaled(STEP), **options)

    def conv(self, x: Tensor, filters: int | None, size: int = 1, stride: int = 1) -> Tensor:
        """With no `filters` it is depthwise."""
        options = {
            "padding": "SAME",
            "stride_h": stride,
            "stride_w": stride,
            "fused_activation_function": "RELU",
        }
        if filters is None:
            return self.layer(
                "DEPTHWISE_CONV_2D", x, (1, size, size, x.dim(3)), x.dim(3), depth_multiplier=1, **options
            )
        return self.layer("CONV_2D", x, (filters, size, size, x.dim(3)), filters, **options)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return self.op("ADD", x, y, quantization=scaled(STEP)) if x.dims == y.dims else y

    def pool(self, x: Tensor, size: int) -> Tensor:
        window = dict.fromkeys(("filter_height", "filter_width", "stride_h", "stride_w"), min(size, x.dim(1)))
        return self.op("MAX_POOL_2D", x, padding="VALID", quantization=x.quantization, **window)


def _fire(n: Network, x: Tensor, width: int, stride: int) -> Tensor:
    squeezed = n.conv(n.pool(x, stride) if stride > 1 else x, max(width // 4, 4))
    halves = [n.conv(squeezed, width // 2, size) for size in (1, 3)]
    return n.op("CONCATENATION", *halves, axis=3, quantization=scaled(STEP))


BLOCKS: dict[str, Callable[[Network, Tensor, int, int], Tensor]] = {
    "separable": lambda n, x, width, stride: n.conv(n.conv(x, None, 3, stride), width),
    "inverted": lambda n, x, width, stride: n.add(
        x, n.conv(n.conv(n.conv(x, 4 * x.dim(3)), None, 3, stride), width)
    ),
    "residual": lambda n, x, width, stride: n.add(x, n.conv(n.conv(x, width, 3, stride), width, 3)),
    "plain": lambda n, x, width, stride: (
        n.pool(n.conv(x, width, 3), 2) if stride > 1 else n.conv(x, width, 3)
    ),
    "fire": _fire,
}


def network(block: str, size: int, width: int) -> bytes:
    n = Network()
    x = n.conv(n.input("x", (1, size, size, 3), "int8", scaled(STEP)), width, 3, 2)
    for stage in range(1, 4):
        for stride in (2, 1):
            x = BLOCKS[block](n, x, width << stage, stride)
    return n.to_bytes(n.conv(n.pool(x, size), 10))


if __name__ == "__main__":
    for block in BLOCKS:
        for size, width in ((48, 12), (96, 8), (192, 24)):
            Path(sys.argv[1], f"{block}-{size}.tflite").write_bytes(network(block, size, width))
