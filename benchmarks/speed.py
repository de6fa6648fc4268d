"""Time `lint` and `fix` beside their peers, as whole processes, in one run.

python -m benchmarks.speed CORPUS_FOLDER [--repeat 3] [--skip rknn]
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import GRAPHFIT, measure
from graphfit.formats import load

# It gives up after 20 s, which can only understate the peer's time.
ASK = """
import sys
from graphfit.profiles import load_profile
from graphfit.runtimes import Toolchain
settings = load_profile(sys.argv[2], "onnx").toolchain
with Toolchain(settings.adapter, settings.options, timeout=20) as toolchain:
    toolchain.place(sys.argv[1])
"""
# Straight to the vendor's library, so that none of graphfit's start-up counts against it.
ASK_QNN = """
import sys, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
options = ort.SessionOptions()
devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
chip = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57", "htp_arch": "75"}
options.add_provider_for_devices(devices, chip)
ort.InferenceSession(sys.argv[1], options, enable_fallback=False)
"""
PAIRS = (
    ("lint", "checker", "ONNX Runtime's mobile usability checker"),
    ("lint", "qnn", "the QNN compiler"),
    ("lint-rknn", "rknn", "the RKNN compiler"),
    ("fix", "onnxsim", "onnxsim"),
)


def commands(model: Path, shapes: dict[str, list[int]], scratch: Path) -> dict[str, list[str]]:
    """Each tool but the two that rewrite gets the model with its input shapes already frozen."""
    frozen, output = scratch / model.name, str(scratch / "out.onnx")
    loaded = load(model, shapes)
    loaded.dialect.write(loaded, frozen)
    ours = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]
    theirs = [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items()]
    python = sys.executable
    return {
        "lint": [*GRAPHFIT, "lint", str(frozen), "--target=qnn-htp", "--no-config"],
        "lint-rknn": [*GRAPHFIT, "lint", str(frozen), "--target=rk3588", "--no-config"],
        "checker": [python, "-m", "onnxruntime.tools.check_onnx_model_mobile_usability", str(frozen)],
        "qnn": [python, "-c", ASK_QNN, str(frozen)],
        "rknn": [python, "-c", ASK, str(frozen), "rk3588"],
        "fix": [*GRAPHFIT, "fix", str(model), "--target=qnn-htp", "--no-config", "-o", output, *ours],
        "onnxsim": [
            python,
            "-m",
            "onnxsim",
            str(model),
            output,
            *["--overwrite-input-shape"] * bool(theirs),
            *theirs,
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of .onnx files, with their shapes in shapes.json")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each quick tool; the fastest counts")
    parser.add_argument("--skip", action="append", default=[], choices=[peer for _, peer, _ in PAIRS])
    arguments = parser.parse_args()
    pairs = [pair for pair in PAIRS if pair[1] not in arguments.skip]
    tools = list(dict.fromkeys(tool for ours, peer, _ in pairs for tool in (ours, peer)))
    times: dict[str, list[float]] = {tool: [] for tool in tools}
    print(f"| model | {' | '.join(tools)} |\n|{' --- |' * (len(tools) + 1)}")
    for name, shapes in json.loads((arguments.corpus / "shapes.json").read_text()).items():
        with tempfile.TemporaryDirectory() as scratch:
            each = commands(arguments.corpus / f"{name}.onnx", shapes, Path(scratch))
            for tool in tools:
                runs = 1 if tool in ("qnn", "rknn") else arguments.repeat
                times[tool].append(min(measure(each[tool]).seconds for _ in range(runs)))
        print(f"| {name} | {' | '.join(f'{times[tool][-1]:.2f}' for tool in tools)} |", flush=True)
    print("\n| graphfit | peer | median, graphfit (s) | median, peer (s) | median of the ratios |")
    print(f"|{' --- |' * 5}")
    for ours, peer, title in pairs:
        ratio = statistics.median(slow / fast for fast, slow in zip(times[ours], times[peer], strict=True))
        medians = " | ".join(f"{statistics.median(times[tool]):.2f}" for tool in (ours, peer))
        print(f"| {ours.partition('-')[0]} | {title} | {medians} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
