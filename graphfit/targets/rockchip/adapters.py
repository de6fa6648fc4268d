"""Rockchip's toolchain, which needs an environment of its own."""

from graphfit.runtimes.adapters import Adapter, add_adapters
from graphfit.runtimes.environments import Environment
from graphfit.targets.rockchip.layer_table import read_placement

INSTALLS = (
    (
        *("torch==2.13.0", "numpy<=1.26.4", "protobuf<=4.25.4", "onnx==1.18.0", "onnxruntime"),
        *("setuptools<80", "fast-histogram", "opencv-python-headless", "psutil", "ruamel.yaml"),
        *("scipy", "tqdm"),
    ),
    # The toolkit works with a newer torch than it declares.
    ("--no-deps", "rknn-toolkit2==2.5.0"),
)

add_adapters(
    Adapter(
        "rknn",
        "onnx",
        "graphfit.targets.rockchip.worker:RknnSession",
        "graphfit setup rknn",
        {"chip": "rk3588"},
        environment=Environment(
            "rknn", "Rockchip's compiler and simulator", "GRAPHFIT_RKNN_PYTHON", INSTALLS
        ),
        read=read_placement,
        emulator=lambda system: "the RKNN simulator",
        on_device={"ssh": "graphfit.targets.rockchip.board:RknnBoard"},
    )
)
