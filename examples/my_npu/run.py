"""Fix the camera model for a device that graphfit does not know, with a rule that it does not have.

    python -m examples.my_npu.run

The same from a shell:

    graphfit fix camera.onnx --shape 1x128x128x3 -o out.onnx \\
        --target examples/my_npu/my-npu.toml --rules examples/my_npu/my_rules.py
"""

from pathlib import Path

import graphfit
from examples.camera_model import camera_model

FILES = Path(__file__).parent


def main() -> graphfit.FixResult:
    result = graphfit.fix(
        camera_model(),
        FILES / "my-npu.toml",
        shapes={"frame": (1, 128, 128, 3)},
        rules=[FILES / "my_rules.py"],
    )
    print(f"{len(result.before.cpu)} nodes on the CPU before, {len(result.after.cpu)} after")
    for entry in result.applied:
        print(f"  {entry.rule}: {entry.count}")
    return result


if __name__ == "__main__":
    main()
