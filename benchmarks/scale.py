"""Time and memory on very large models, beside onnxsim and ONNX's own loader.

python -m benchmarks.scale [--skip-peer] [--only PATTERN] [--model FILE [SHAPE ...]]...
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks.processes import GRAPHFIT, Usage, measure

Writer = Callable[[Path, int], None]
NODE_COUNTS = (10_000, 100_000)
BRANCH_COUNTS = (100, 1000)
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


def write_wide(path: Path, branches: int) -> None:
    """Branches into one Concat, each with a node to drop and one that the target refuses."""
    from graphfit.formats.onnx.builder import ModelBuilder

    build = ModelBuilder()
    x = build.input([1, 16, 32, 32], name="x")
    shifted = (build.op("Add", x, build.constant(index + 1, "float32")) for index in range(branches))
    joined = build.op("Concat", *(build.op("Identity", build.op("Softsign", y)) for y in shifted), axis=0)
    _save(path, build, build.op("ReduceMean", joined, axes=[0]), external=False)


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


def compare(
    title: str, model: str, shapes: Sequence[str], peers: Sequence[str], output: str
) -> dict[str, Usage]:
    ours = [model, "--target=qnn-htp", "--no-config", *(f"--shape={shape}" for shape in shapes)]
    theirs = [f"{name}:{sizes.replace('x', ',')}" for name, _, sizes in (s.rpartition("=") for s in shapes)]
    frozen = ["--overwrite-input-shape", *theirs] if theirs else []
    commands = {
        "lint": [*GRAPHFIT, "lint", *ours],
        "fix": [*GRAPHFIT, "fix", *ours, "-o", output],
        "onnxsim": [sys.executable, "-m", "onnxsim", model, output, *frozen],
        "onnx load and infer": [sys.executable, "-c", PEER_LOAD, model],
    }
    usages = {}
    for tool in ("lint", "fix", *peers):
        used = usages[tool] = measure(commands[tool])
        figures = f"{used.seconds:.1f} | {used.processor_seconds:.1f} | {used.megabytes:,.0f} | {used.code}"
        print(f"| {title} | {tool} | {figures} |", flush=True)
    return usages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-peer", action="store_true")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="of the generated models' titles")
    parser.add_argument(
        "--model", nargs="+", action="append", default=[], help="a file, then its --shape values"
    )
    arguments = parser.parse_args()
    peers = [] if arguments.skip_peer else ["onnxsim", "onnx load and infer"]
    cases: list[tuple[str, Writer, int, list[str]]] = [
        (f"{NODE_COUNTS[0]:,} nodes", write_long, NODE_COUNTS[0], peers),
        (f"{NODE_COUNTS[1]:,} nodes", write_long, NODE_COUNTS[1], peers[1:]),
        *((f"{count:,} branches", write_wide, count, peers[:1]) for count in BRANCH_COUNTS),
        ("1 GB in one file", write_heavy, 16, peers[1:]),
        ("2.2 GB, external data", write_heavy, 33, []),
    ]
    print(f"| model | tool | seconds | processor seconds | peak MB | exit |\n|{' --- |' * 6}")
    usages = {}
    with tempfile.TemporaryDirectory() as scratch:
        output = str(Path(scratch, "out.onnx"))
        for title, write, size, tools in cases:
            if fnmatch(title, arguments.only):
                model = built(write, Path(scratch, "model.onnx"), size)
                usages[write, size] = compare(title, model, [], tools, output)
        for model, *shapes in arguments.model:
            compare(model, model, shapes, peers[:1], output)
    for write, unit, counts in ((write_long, "nodes", NODE_COUNTS), (write_wide, "branches", BRANCH_COUNTS)):
        for tool in ("lint", "fix") if all((write, count) in usages for count in counts) else ():
            small, large = (usages[write, count][tool] for count in counts)
            time, memory = (
                large.processor_seconds / small.processor_seconds,
                large.megabytes / small.megabytes,
            )
            print(f"\n{tool}, with ten times the {unit}: processor time x{time:.1f}, memory x{memory:.1f}")


if __name__ == "__main__":
    main()
