"""Stands in for adb and the two benchmark programs, by the name that it is called under.

The flags and the printed forms follow the real tools' source: onnxruntime/test/perftest and
tensorflow/lite/tools/benchmark. The phone's shell is this machine's, and the times are fixed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

PHONE = Path(os.environ["STAND_IN_PHONE"])


def adb(arguments):
    serial = arguments[1] if arguments[0] == "-s" else "phone"
    verb, *rest = arguments[2:] if arguments[0] == "-s" else arguments
    if serial != "phone" or (PHONE / "unplugged").exists():
        sys.exit(f"adb: device '{serial}' not found")
    if verb == "push":
        Path(rest[1]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(*rest)
        return 0
    return subprocess.call(["sh", "-c", " ".join(rest)])  # adb joins its words without quoting them.


def getprop(_arguments):
    print(
        "[ro.build.version.release]: [14]\n[ro.product.cpu.abi]: [arm64-v8a]\n[ro.product.model]: [Stand-in]"
    )


def logcat(_arguments):
    print((PHONE / "logcat.txt").read_text())


def onnxruntime_perf_test(arguments):
    parser = argparse.ArgumentParser()
    for flag in "eSoxiCmr":
        parser.add_argument(f"-{flag}")
    for flag in "Iv":
        parser.add_argument(f"-{flag}", action="store_true")
    parser.add_argument("model", type=argparse.FileType("rb"))
    parser.add_argument("results", nargs="?")
    given = parser.parse_args(arguments)
    lines = ["Node placements", " All nodes placed on [CPUExecutionProvider]. Number of nodes: 3"]
    if given.e == "nnapi" and not (PHONE / "no driver").exists():
        if "disable_cpu_ep_fallback|1" in (given.C or ""):
            sys.exit("This session contains graph nodes that are assigned to the default CPU EP")
        lines[1:] = [" Node(s) placed on [NnapiExecutionProvider]. Number of nodes: 2"]
        lines += [f"  NNAPI_1_{n} (NnapiExecutionProvider_NNAPI_1_{n}_{n})" for n in range(2)]
        lines += [" Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1", "  Softsign (middle)"]
    prefix = (
        "01-02 03:04:05.678  100  100 V onnxruntime:  [V:onnxruntime:, session_state.cc:1 "
        "VerifyEachNodeIsAssignedToAnEp] "
    )
    (PHONE / "logcat.txt").write_text("\n".join(prefix + line for line in lines if given.v))
    print(
        "Session creation time cost: 0.25 s\nFirst inference time cost: 9 ms\nPeak working "
        "set size: 52428800 bytes"
    )
    if given.results:
        with open(given.results, "a") as file:
            file.writelines(
                f"model,{0.002 if given.e == 'nnapi' else 0.008},52428800,12,{run}\n"
                for run in range(int(given.r))
            )


def benchmark_model(arguments):
    given = dict(argument.removeprefix("--").split("=", 1) for argument in arguments)
    assert Path(given["graph"]).read_bytes()[4:8] == b"TFL3"
    print("INFO: count=12 first=9000 curr=3000 min=3000 max=9000 avg=3500 std=1658\n")
    print(f"INFO: count={given['num_runs']} first=3000 curr=5000 min=3000 max=5000 avg=4000 std=816\n")
    print(
        "INFO: Inference timings in us: Init: 120000, First inference: 9000, Warmup (avg): "
        "3500, Inference (avg): 4000"
    )
    if given.get("enable_op_profiling") == "true":
        steps = [("CONV_2D", "first", 0), ("SIN", "middle", 1), ("CONV_2D", "last", 2)]
        if given.get("use_gpu") == "true":
            steps = [("TfLiteGpuDelegateV2", "last", 3)]
        print("Operator-wise Profiling Info for Regular Benchmark Runs:\n====== Run Order ======")
        print("\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]")
        for op, name, index in steps:
            print(
                f"\t{op:>40}\t    1.500\t    1.250\t 33.333%\t 33.333%\t     0.000\t        "
                f"1\t[{name}]:{index}"
            )
        print("\n====== Top by Computation Time ======")


if __name__ == "__main__":
    with (PHONE / "calls").open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    sys.exit(globals()[sys.argv[1]](sys.argv[2:]))
