"""Small models that are right in float32, and go wrong in float16 if nobody takes care."""

import numpy as np
import onnx

from graphfit.formats import load
from graphfit.profiles import load_profile
from graphfit.simulate import outline
from graphfit.validation.emulation import Emulator, closeness_db
from tests.support import parse, session

F32 = np.float32


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(F32)


def model(signature, body, opset=17, **constants):
    typed = {name: F32(value) if isinstance(value, float) else value for name, value in constants.items()}
    return parse(f"{signature} {{ {body} }}", typed, opset)


def rms_norm(gain=1.0, opset=17):
    steps = (
        "h = Mul(x, gain) s = Pow(h, two) m = ReduceMean(s, last) e = Add(m, eps) r = Sqrt(e) "
        "i = Div(one, r) n = Mul(h, i) y = Mul(n, w)"
    )
    steps = steps if opset >= 18 else steps.replace("ReduceMean(s, last)", "ReduceMean<axes=[-1]>(s)")
    gains = np.where(np.arange(32) == 5, gain, 1).astype(F32)
    constants = {"gain": gains, "two": 2.0, "eps": 1e-6, "one": 1.0, "w": normal(32), "last": np.array([-1])}
    return model("(float[1,8,32] x) => (float[1,8,32] y)", steps, opset, **constants)


def feed_forward(after="y = LayerNormalization(sum, ones)"):
    return model(
        "(float[1,8,32] x) => (float[1,8,32] y)",
        f"a = MatMul(x, up) h = Relu(a) wide = MatMul(h, down) sum = Add(x, wide) {after}",
        up=normal(32, 64, scale=100),
        down=normal(64, 32, scale=200, seed=1),
        ones=np.ones(32, F32),
    )


def flat_index(width=100):
    return model(
        "(float[1,64] x, float[1,64] v) => (float[1,64] y)",
        "f = Floor(x) c = Clip(f, zero, top) g = Floor(v) d = Clip(g, zero, top) r = Mul(c, width) "
        "flat = Add(r, d) at = Cast<to=7>(flat) y = Gather(table, at)",
        zero=0.0,
        top=width - 1.0,
        width=float(width),
        table=normal(width**2),
    )


def saved(folder, name, value):
    if isinstance(value, dict):
        np.savez(folder / f"{name}.npz", **value)
        return folder / f"{name}.npz"
    onnx.save(value, folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


def expected(original, feed):
    runtime = session(original)
    return dict(zip((each.name for each in runtime.get_outputs()), runtime.run(None, feed), strict=True))


def decibels(runtime, original, fixed, feed, target="qnn-htp"):
    """How near `fixed`, in the target's arithmetic, comes to `original` in float32."""
    (outputs,) = Emulator(runtime).as_target(outline(load(fixed), load_profile(target, "onnx")), [feed])
    return closeness_db(expected(original, feed), outputs)
