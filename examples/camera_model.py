"""Build a small segmentation network for camera frames, as exporters write one.

    python examples/camera_model.py camera.onnx [FOLDER FOR PICTURES]

It takes NHWC pixels with a dynamic batch and normalises them in the graph. An encoder with BatchNorm
feeds a gate, and a decoder upsamples again. Qualcomm's NPU refuses the gate's Softsign, and takes the
decoder's Mish only as a partition of its own, so the model is in pieces even once its shapes are
frozen. The weights are seeded noise: the graph is realistic, and the masks mean nothing.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

SIZE, CLASSES = 128, 4
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def add(self, name: str, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a tensor's name becomes a weight."""
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}.{index}")
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                self.weights.append(numpy_helper.from_array(array, names[-1]))
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def conv(self, name: str, x: str, shape: tuple[int, int, int], stride: int = 1, group: int = 1) -> str:
        """`shape` is the channels out, the channels in, and the kernel's size."""
        outputs, inputs, kernel = shape
        spread = np.sqrt(2 * group / (inputs * kernel**2))
        weights = self._random.normal(0, spread, (outputs, inputs // group, kernel, kernel))
        return self.add(name, "Conv", x, weights, strides=[stride] * 2, pads=[kernel // 2] * 4, group=group)

    def block(self, name: str, x: str, shape: tuple[int, int, int], stride: int = 1, group: int = 1) -> str:
        x = self.conv(f"{name}/conv", x, shape, stride, group)
        scale, variance = self._random.uniform(0.7, 1.3, (2, shape[0]))
        bias, mean = self._random.normal(0, 0.1, (2, shape[0]))
        x = self.add(f"{name}/norm", "BatchNormalization", x, scale, bias, mean, variance)
        return self.add(f"{name}/relu", "Relu", x)

    def upsample_like(self, name: str, x: str, other: str, **mode: str) -> str:
        """As `interpolate(x, size=other.shape[2:])` is exported: the size is computed in the graph."""
        front = self.add(f"{name}/front", "Slice", self.add(f"{name}/shape", "Shape", x), [0], [2])
        back = self.add(f"{name}/back", "Slice", self.add(f"{name}/like", "Shape", other), [2], [4])
        return self.add(
            name, "Resize", x, "", "", self.add(f"{name}/size", "Concat", front, back, axis=0), **mode
        )


def camera_model() -> onnx.ModelProto:
    net = Network()
    x = net.add("pre/nchw", "Transpose", "frame", perm=[0, 3, 1, 2])
    x = net.add("pre/unit", "Div", x, 255.0)
    x = net.add("pre/centre", "Sub", x, np.reshape(MEAN, (1, 3, 1, 1)))
    x = net.add("pre/scale", "Div", x, np.reshape(STD, (1, 3, 1, 1)))
    skip = net.block("stem", x, (16, 3, 3), stride=2)
    x = net.block("down/depthwise", skip, (16, 16, 3), stride=2, group=16)
    x = net.block("down/pointwise", x, (32, 16, 1))
    gate = net.add("gate/softsign", "Softsign", net.conv("gate/conv", x, (32, 32, 1)))
    x = net.block("context", net.add("gate/apply", "Mul", x, gate), (16, 32, 3))
    x = net.upsample_like("decoder/resize", x, skip, mode="linear")
    x = net.conv("decoder/fuse", net.add("decoder/join", "Concat", x, skip, axis=1), (16, 32, 3))
    x = net.add("decoder/mish", "Mish", x)
    x = net.add("head/nhwc", "Transpose", net.conv("head/conv", x, (CLASSES, 16, 1)), perm=[0, 2, 3, 1])
    net.add("masks", "Softmax", x, axis=-1)
    frame = helper.make_tensor_value_info("frame", TensorProto.FLOAT, ["batch", SIZE, SIZE, 3])
    masks = helper.make_tensor_value_info(
        "masks", TensorProto.FLOAT, ["batch", SIZE // 2, SIZE // 2, CLASSES]
    )
    graph = helper.make_graph(net.nodes, "camera", [frame], [masks], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def write_pictures(folder: Path, count: int = 32) -> None:
    """Patches of colour, which stand in for a camera's frames."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for number in range(count):
        patches = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        patches.resize((SIZE, SIZE), Image.Resampling.BICUBIC).save(folder / f"{number:02}.png")


if __name__ == "__main__":
    onnx.save(camera_model(), sys.argv[1] if len(sys.argv) > 1 else "camera.onnx")
    if len(sys.argv) > 2:
        write_pictures(Path(sys.argv[2]))
