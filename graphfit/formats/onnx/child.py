"""Pass a model through native code in a child process, since some valid models make it die of a signal."""

import subprocess
import sys

from onnx import ModelProto

TIMEOUT_S = 120
SCRIPT = """
import os, sys
result = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
import onnx, {module}
{helpers}
model = onnx.ModelProto.FromString(sys.stdin.buffer.read())
result.write(({expression}).SerializeToString())
result.close()
"""


def transformed(model: ModelProto, module: str, expression: str, helpers: str = "") -> ModelProto | None:
    """The value of `expression`, which may use `module`, `model` and `helpers`. None if that fails at all."""
    script = SCRIPT.format(module=module, expression=expression, helpers=helpers)
    command = [sys.executable, "-P", "-c", script]
    try:
        done = subprocess.run(
            command, input=model.SerializeToString(), capture_output=True, timeout=TIMEOUT_S, check=True
        )
    except (subprocess.SubprocessError, OSError):
        return None
    return ModelProto.FromString(done.stdout)
