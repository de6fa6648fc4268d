"""`bench`'s inference p50 beside a bare timing loop's, taking turns in one run.

python -m benchmarks.bench_overhead [MODEL.onnx]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import graphfit

TURNS, FRAMES = 7, 500
ALLOWED = 0.10


def small_model(path: Path) -> Path:
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]> small (float[1,3,64,64] x) => (float[1,16,60,60] y) {
            a = Conv(x, first) b = Relu(a) y = Conv(b, second) }"""
    )
    rng = np.random.default_rng(0)
    for name, channels in (("first", 3), ("second", 16)):
        weights = rng.normal(0, 0.1, (16, channels, 3, 3)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path


def bare_p50_ms(path: Path) -> float:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {
        each.name: np.random.default_rng(0).random(each.shape, np.float32) for each in session.get_inputs()
    }
    times = []
    for _ in range(FRAMES + 10):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times[10:]) * 1e3


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(sys.argv[1]) if sys.argv[1:] else small_model(Path(folder, "small.onnx"))
        pairs = []
        for _ in range(TURNS):
            (measured,) = graphfit.bench(path, "cpu", threads=[1], runs=FRAMES).results
            pairs.append((measured.stages["inference"].p50_ms, bare_p50_ms(path)))
            print("bench {:.4f} ms, bare loop {:.4f} ms".format(*pairs[-1]))
    ratio = statistics.median(ours / bare for ours, bare in pairs)
    print(f"bench / bare loop: {ratio:.3f} (the median of {TURNS} turns; allowed: 1 +- {ALLOWED})")
    return int(abs(ratio - 1) > ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
