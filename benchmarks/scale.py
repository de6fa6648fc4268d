"""Time and memory on very large models, beside onnxsim and ONNX's own loader.

python -m benchmarks.scale [--skip-peer]
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.processes import GRAPHFIT, Usage, measure

Writer = Callable[[Path, int], None]
NODE_COUNTS = (10_000, 100_000)
LAYER_WIDTH = 4096  # One layer's weights are 64 MiB.
PEER_LOAD = "import sys, onnx; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))"


def write_long(path: Path, nodes: int) -> None:
    """Blocks of ten nodes, each with a normalisation to fold, and an island in every tenth."""
    import numpy as np

    from graphfit.formats.onnx.builder import ModelBuilder

    build, random = ModelBuilder(), np.random.default_rng(0)
    x, half = build.input([1, 4, 4, 4], name="x"), build.constant(0.5, "float32")
    y = build.op("Relu", x)
    for block in range(nodes // 10):
        weights = build.constant(random.normal(0, 0.3, (4, 4, 1, 1)), "float32")
        plan = [("Conv", weights), ("Mul", half), ("Relu",), ("Conv", weights)]
        plan += [("Sigmoid" if block % 10 else "Softsign",), ("Mul", y), ("Tanh",), ("Conv", weights)]
        for op, *others in (*plan, ("Add", x), ("Tanh",)):
            y = build.op(op, y, *others)
    _save(path, build, y, external=False)


def write_heavy(path: Path, layers: int) -> None:
    """Dense layers with an island between each two. Over 2 GB, the weights must go to a data file."""
    import numpy as np

    from graphfit.formats.onnx.builder import ModelBuilder

    matrix = np.random.default_rng(0).normal(0, LAYER_WIDTH**-0.5, (LAYER_WIDTH, LAYER_WIDTH)).astype("f")
    build = ModelBuilder()
    y = build.input([1, LAYER_WIDTH], name="x")
    for layer in range(layers):
        y = build.op("Softsign", build.op("MatMul", y, np.roll(matrix, layer)))
    _save(path, build, y, external=layers * matrix.nbytes >= 2**31)


def _save(path: Path, build: Any, output: str, external: bool) -> None:
    import onnx

    build.graph.output.add(name=output, type=build.graph.input[0].type)
    onnx.save(build.model(), path, save_as_external_data=external, location=f"{path.name}.data")


def built(write: Writer, path: Path, size: int) -> str:
    # In another process: a child's peak memory starts from that of the process that forks it.
    process = multiprocessing.Process(target=write, args=(path, size))
    process.start()
    process.join()
    return str(path)


def report(model: str, tool: str, command: list[str]) -> Usage:
    usage = measure(command)
    print(f"| {model} | {tool} | {usage.seconds:.1f} | {usage.megabytes:,.0f} | {usage.code} |", flush=True)
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-peer", action="store_true")
    with_peer = not parser.parse_args().skip_peer
    print(f"| model | tool | seconds | peak MB | exit |\n|{' --- |' * 5}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        usages: dict[tuple[int, str], Usage] = {}
        output = str(folder / "out.onnx")
        cases: list[tuple[str, Writer, int]] = [(f"{n:,} nodes", write_long, n) for n in NODE_COUNTS]
        cases += [("1 GB in one file", write_heavy, 16), ("2.2 GB, external data", write_heavy, 33)]
        for title, write, size in cases:
            model = built(write, folder / "model.onnx", size)
            tools = {
                "lint": [*GRAPHFIT, "lint", model, "--target=qnn-htp", "--no-config"],
                "fix": [*GRAPHFIT, "fix", model, "--target=qnn-htp", "--no-config", "-o", output],
            }
            if with_peer and size == NODE_COUNTS[0]:
                tools["onnxsim"] = [sys.executable, "-m", "onnxsim", model, output]
            if with_peer and "external" not in title:
                tools["onnx load and infer"] = [sys.executable, "-c", PEER_LOAD, model]
            usages |= {(size, tool): report(title, tool, command) for tool, command in tools.items()}
    for tool in ("lint", "fix"):
        small, large = (usages[count, tool] for count in NODE_COUNTS)
        growth = f"time x{large.seconds / small.seconds:.1f}, memory x{large.megabytes / small.megabytes:.1f}"
        print(f"\n{tool}, from {NODE_COUNTS[0]:,} to {NODE_COUNTS[1]:,} nodes: {growth}")


if __name__ == "__main__":
    main()
