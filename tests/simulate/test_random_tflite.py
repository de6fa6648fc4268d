import numpy as np
import pytest

from benchmarks.random_tflite import random_model
from graphfit.formats import load
from graphfit.profiles import load_profile
from graphfit.simulate import outline

SEEDS = range(1000, 1030)


def test_a_seed_gives_one_model():
    assert random_model(1000) == random_model(1000) != random_model(1001)


@pytest.mark.parametrize("style", ["int8", "float32", "float16", "dynamic-range"])
def test_litert_runs_them(style):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    for seed in SEEDS[:10]:
        interpreter = litert.Interpreter(model_content=random_model(seed, style))
        interpreter.allocate_tensors()
        (given,) = interpreter.get_input_details()
        interpreter.set_tensor(given["index"], np.ones(given["shape"], given["dtype"]))
        interpreter.invoke()
        outputs = [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
        assert outputs
        assert all(np.isfinite(output).all() for output in outputs)


def test_most_have_an_island():
    profile = load_profile("xnnpack", "tflite")
    assert sum(outline(load(random_model(seed)), profile).islands > 0 for seed in SEEDS) > len(SEEDS) / 2
