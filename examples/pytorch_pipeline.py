"""From PyTorch to an int8 model on Qualcomm's NPU: export, fix, quantise and validate.

    pip install torch
    python examples/pytorch_pipeline.py OUT_FOLDER

The network is untrained and the calibration frames are noise. Use your own of both.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import graphfit

TARGET = "qnn-htp"
SHAPE = (1, 3, 64, 64)


def export(path: Path) -> None:
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.Mish()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.Mish()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
    )
    names = {"input_names": ["image"], "output_names": ["scores"], "dynamic_axes": {"image": {0: "batch"}}}
    torch.onnx.export(network.eval(), (torch.rand(SHAPE),), path, dynamo=False, opset_version=18, **names)


def main(folder: Path) -> bool:
    exported, fixed, quantized = (folder / f"{name}.onnx" for name in ("exported", "fixed", "int8"))
    frames = folder / "frames"
    frames.mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(np.random.default_rng(0).random((8, *SHAPE), np.float32)):
        np.save(frames / f"{index}.npy", frame)

    export(exported)
    result = graphfit.fix(exported, TARGET, fixed, shapes={"image": SHAPE})
    print(f"fix: {len(result.before.cpu)} nodes on the CPU before, {len(result.after.cpu)} after")
    graphfit.quantize(fixed, TARGET, frames, quantized)
    check = graphfit.validate(fixed, quantized, TARGET, data=frames, min_cosine=0.98)
    print(f"validate: {'passed' if check.passed else 'failed'}")
    return result.ok and check.passed


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1] if len(sys.argv) > 1 else "build")) else 1)
