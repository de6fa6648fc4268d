import contextlib
import copy
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.formats.tflite import schema
from graphfit.formats.tflite.reader import read_tflite
from graphfit.formats.tflite.writer import to_bytes
from graphfit.graph import Unknown
from tests.tflite.models import branching, convolution, counter, repacked, two_signatures

EXTREMES = (0, 1, 2, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 4)


def setting(path, value):
    """An edit that sets a field of the main subgraph, given as names and indices."""

    def edit(model):
        target = model.subgraphs[0]
        for step in path[:-1]:
            target = target[step] if isinstance(step, int) else getattr(target, step)
        setattr(target, path[-1], value)

    return edit


@pytest.mark.parametrize(
    ("make", "path", "value", "message"),
    [
        (convolution, ("inputs",), [99], "tensor 99"),
        (convolution, ("operators", 0, "opcodeIndex"), 7, "operator code 7"),
        (convolution, ("operators", 0, "inputs"), [0], "lacks an input"),
        (convolution, ("operators", 0, "outputs"), [], "lacks an output"),
        (convolution, ("operators", 0, "outputs"), [1], "already has a value"),
        (convolution, ("operators", 0, "inputs"), [3, 1, 2], "read before"),
        (convolution, ("tensors", 1, "buffer"), 9, "buffer 9"),
        (convolution, ("tensors", 1, "shape"), [2, 3, 3, 300], "only 54 bytes"),
        (convolution, ("tensors", 1, "shape"), [-2, 3], "negative"),
        (convolution, ("tensors", 0, "shape"), [2**30] * 4, "absurd"),
        (convolution, ("tensors", 0, "type"), 99, "tensor type 99"),
        (convolution, ("tensors", 1, "quantization", "quantizedDimension"), 2, "does not fit"),
        (branching, ("operators", 1, "builtinOptions", "thenSubgraphIndex"), 0, "calls itself"),
        (branching, ("operators", 1, "builtinOptions", "thenSubgraphIndex"), 5, "subgraph 5"),
    ],
)
def test_a_broken_model_is_refused_with_its_cause(make, path, value, message):
    with pytest.raises(InputError, match=f"m.tflite: truncated or corrupt TFLite model: .*{message}"):
        load(repacked(make(), setting(path, value)), name="m.tflite")


@pytest.mark.parametrize("levels", [25, 100])
def test_subgraphs_that_unfold_without_end_are_refused(levels):
    def nest(model):
        main, leaf = model.subgraphs[:2]
        model.subgraphs = [*(copy.deepcopy(main) for _ in range(levels)), leaf]
        for index, graph in enumerate(model.subgraphs[:-1]):
            options = graph.operators[1].builtinOptions
            options.thenSubgraphIndex = options.elseSubgraphIndex = index + 1

    with pytest.raises(InputError, match="nest more than"):
        load(repacked(branching(), nest))


def test_a_model_with_newer_fields_is_read_but_not_written(monkeypatch):
    data = convolution()
    older = {name: field for name, field in schema.TABLES["Conv2DOptions"].items() if field[0] < 3}
    monkeypatch.setitem(schema.TABLES, "Conv2DOptions", older)
    with pytest.raises(InputError, match="Conv2DOptions has fields newer"):
        to_bytes(load(data))


def damaged(data, rng):
    broken = bytearray(data)
    if rng.random() < 0.1:
        return bytes(broken[: rng.integers(len(data))])
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(len(data) - 4)
        if rng.random() < 0.5:
            broken[place] = rng.integers(256)
        else:
            struct.pack_into("<I", broken, place - place % 4, rng.choice(EXTREMES))
    return bytes(broken)


def fuzz(models, count):
    """Read, evaluate and write damaged copies. Gives how many were refused."""
    rng, refused = np.random.default_rng(0), 0
    for index in range(count):
        try:
            model = read_tflite(damaged(models[index % len(models)], rng), "m")
            for node in model.walk():
                with contextlib.suppress(Unknown):
                    model.dialect.macs(node)
                    model.dialect.has_side_effects(node)
                    node.is_constant and node.output.array()
            to_bytes(model)
        except InputError:
            refused += 1
    return refused


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")
def test_damaged_copies_give_no_other_error_under_a_cap_on_memory_and_time():
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31));"
        "resource.setrlimit(resource.RLIMIT_CPU, (60, 60));"
        "from tests.tflite.test_corrupt_files import refusals; print(refusals())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert done.returncode == 0, done.stderr
    assert 500 < int(done.stdout) < 2000


def refusals():
    return fuzz([make() for make in (convolution, branching, counter, two_signatures)], 2000)
