"""Small made-up targets, so that the simulator's tests do not move with the measured profiles."""

import tempfile
from pathlib import Path

import numpy as np

from graphfit.formats import load
from graphfit.linting.finding import detect
from graphfit.profiles import load_profile
from graphfit.simulate import simulate
from tests.support import parse

OPERATORS = """Abs Add AveragePool Cast Clip Concat Conv DequantizeLinear Div Gather Gelu Gemm
LayerNormalization MatMul MaxPool Mul Neg QuantizeLinear Relu Reshape Sigmoid Sub Tanh
Transpose Unsqueeze Where"""
REFUSED = """BatchNormalization Dropout Erf Identity If Loop Not Pad Shape Sinh Softsign Sqrt"""


def target(text="", extends="_onnxruntime"):
    header = f"schema = 1\nextends = '{extends}'\n"
    header += f"supported = {OPERATORS.split()}\nunsupported = {REFUSED.split()}\n"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chip.toml")
        path.write_text(header + text)
        return load_profile(path)


def chain(ops, shape="1,4,8,8"):
    """The operators in a row. Node i is called t{i+1}; a Conv keeps the shape."""
    lines = [f"t{i + 1} = {op}(t{i}{', w' if op == 'Conv' else ''})" for i, op in enumerate(ops.split())]
    channels = int(shape.split(",")[1]) if "Conv" in ops else 1
    text = f"(float[{shape}] t0) => (float[{shape}] t{len(lines)}) {{ {' '.join(lines)} }}"
    return parse(text, {"w": np.ones((channels, channels, 1, 1), np.float32)})


def run(model, text="", extends="_onnxruntime"):
    return simulate(load(model), target(text, extends))


def split(simulation):
    return [[node.name for node in partition.nodes] for partition in simulation.partitions]


def on_cpu(simulation):
    return {each.name: each.place for each in simulation.cpu}


def found(simulation, code):
    return [finding for finding in detect(simulation) if finding.code == code]


def fits(simulation):
    return all(finding.severity != "error" for finding in detect(simulation))
