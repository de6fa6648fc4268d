"""Run the program, and make the models and the made-up target that its tests share."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np
import onnx

from graphfit.cli import main
from tests.support import parse

BASIC_OPS = "Conv Relu Add Sub Mul Div Abs Neg Transpose Reshape Sigmoid Identity Cast Concat Slice MatMul"


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    argv = ["graphfit", *map(str, arguments)]
    with (
        mock.patch.object(sys, "argv", argv),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Run(stop.code or 0, out.getvalue(), err.getvalue())
    return Run(0, out.getvalue(), err.getvalue())


def toy_target(folder, ops=BASIC_OPS, extra="", name="toy"):
    """A profile that takes `ops`, on static shapes, and nothing else."""
    path = folder / f"{name}.toml"
    path.write_text(
        f'schema = 1\nname = "{name}"\nformat = "onnx"\nexhaustive = true\n'
        f"supported = {json.dumps(ops.split())}\n"
        "runtime = { folds = true, inlines = true }\n"
        f'limits = [{{ facts = ["inputs.static"], allowed = [true] }}]\n{extra}\n'
    )
    return str(path)


def sandwich(middle="Softsign", batch="1"):
    """Two convolutions around one operator, called "act"."""
    weights = np.random.default_rng(0).normal(size=(4, 4, 1, 1)).astype(np.float32)
    text = f"""(float[{batch},4,8,8] x) => (float[{batch},4,8,8] y) {{
        [first] a = Conv(x, w)
        [act] b = {middle}(a)
        [last] y = Conv(b, w) }}"""
    return parse(text, {"w": weights})


def saved(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path
