"""Stands in for adb and the two benchmark programs, by the name that it is called under.

Each function names the source whose flags and print statements it follows. The phone's shell is this
machine's, and the times are fixed. The models are those of `tests.runtimes.models`: first, middle and last.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

PHONE = Path(os.environ.get("STAND_IN_PHONE", ""))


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
    facts = {"build.version.release": 14, "product.cpu.abi": "arm64-v8a", "soc.model": "SM8550"}
    print(*(f"[ro.{key}]: [{value}]" for key, value in facts.items()), sep="\n")


def logcat(arguments):
    prefix = "" if "raw" in arguments else "01-02 03:04:05.678  100  100 V onnxruntime: "
    print(*(prefix + line for line in (PHONE / "logcat.txt").read_text().splitlines()), sep="\n")


def finds_the_htp():
    """The DSP's list of folders is separated by semicolons."""
    places = (
        ("LD_LIBRARY_PATH", ":", "libQnnHtpV73Stub.so"),
        ("ADSP_LIBRARY_PATH", ";", "libQnnHtpV73Skel.so"),
    )
    return not (PHONE / "no driver").exists() and all(
        any(Path(folder, name).exists() for folder in os.environ.get(variable, "").split(separator))
        for variable, separator, name in places
    )


def onnxruntime_perf_test(arguments):
    """onnxruntime-qnn at de398c4: test/perftest/{command_args_parser,ort_test_session,performance_runner}.cc,
    core/framework/session_state.cc and core/providers/qnn/qnn_execution_provider.cc."""
    parser = argparse.ArgumentParser()
    for flag in (
        *(f"-{letter}" for letter in "eSoxiCmr"),
        "--plugin_ep_libs",
        "--plugin_eps",
        "--plugin_ep_options",
    ):
        parser.add_argument(flag, default="")
    for flag in "Iv":
        parser.add_argument(f"-{flag}", action="store_true")
    parser.add_argument("model", type=argparse.FileType("rb"))
    parser.add_argument("results", nargs="?")
    given = parser.parse_args(arguments)
    provider, log = {"nnapi": "Nnapi", "qnn": "QNN"}.get(given.e), []
    if given.plugin_ep_libs:
        name, library = given.plugin_ep_libs.split("|")
        if name != given.plugin_eps or not Path(library).exists():
            sys.exit("[ERROR] [Plugin EP]: No matching EP devices found.")
        provider = name.removesuffix("ExecutionProvider")
    elif provider == "QNN" and not (PHONE / "built with QNN").exists():
        sys.exit("QNN is not supported in this build\n")
    if provider == "Nnapi" and not all(
        word.startswith("NNAPI_FLAG_") and "|" not in word for word in given.i.split()
    ):
        sys.exit("[ERROR] [NNAPI] wrong key type entered.")
    if provider == "QNN":
        options = dict(word.split("|") for word in (given.plugin_ep_options or given.i).split())
        if given.e and options.get("htp_arch", "0") not in ("0", "68", "69", "73", "75"):
            sys.exit("Wrong value for htp_arch.")
        if not finds_the_htp() or options.get("soc_model", "43") != "43":
            cause = "QNN SetupBackend failed Failed to create device. Error: QNN_DEVICE_ERROR_INVALID_CONFIG"
            provider, log = None, [f" [E:onnxruntime:, qnn_execution_provider.cc:960 GetCapability] {cause}"]
    if (PHONE / "no driver").exists():
        provider = None
    if "disable_cpu_ep_fallback|1" in given.C:
        sys.exit("This session contains graph nodes that are assigned to the default CPU EP")
    lines = ["Node placements", " All nodes placed on [CPUExecutionProvider]. Number of nodes: 3"]
    if provider:
        lines[1:] = [f" Node(s) placed on [{provider}ExecutionProvider]. Number of nodes: 2"]
        lines += [f"  {provider}_1_{n} ({provider}ExecutionProvider_{provider}_1_{n}_{n})" for n in range(2)]
        lines += [" Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1", "  Softsign (middle)"]
    log += [
        f" [V:onnxruntime:, session_state.cc:1 VerifyEachNodeIsAssignedToAnEp] {line}"
        for line in lines
        if given.v
    ]
    (PHONE / "logcat.txt").write_text("\n".join(log))
    print("Session creation time cost: 0.25 s\nFirst inference time cost: 9 ms")
    print(f"Total inference requests: {given.r}\nAvg CPU usage: 12 %\nPeak working set size: 52428800 bytes")
    if given.results:
        with open(given.results, "a") as file:
            seconds = 0.002 if provider else 0.008
            file.writelines(f"model,{seconds},52428800,12,{run}\n" for run in range(int(given.r)))


def profile_table(rows):
    """Of (type, name, calls). TensorFlow at 728746c: xla/tsl/util/stats_calculator.cc."""
    header = (
        f"\t{'[node type]':>40}\t  [first]\t [avg ms]\t     [%]\t  [cdf%]\t  [mem KB]\t[times called]\t[Name]"
    )
    body = [
        f"\t{op:>40}\t{1.5:9.3f}\t{1.25:9.3f}\t{50:7.3f}%\t{50:7.3f}%\t{0:10.3f}\t{calls:9}\t{name}"
        for op, name, calls in rows
    ]
    titles = [f"{'=' * 30} {title} {'=' * 30}" for title in ("Run Order", "Top by Computation Time")]
    return "\n".join(line for title in titles for line in (title, header, *body, ""))


def benchmark_model(arguments):
    """LiteRT at f674577: tools/benchmark/{benchmark_model,benchmark_tflite_model}.cc, tools/delegates/ and
    profiling/profile_summarizer.cc. Every delegate here leaves a SIN to the CPU."""
    given = dict(argument.removeprefix("--").split("=", 1) for argument in arguments)
    model = Path(given["graph"]).read_bytes()
    assert model[4:8] == b"TFL3"
    flags = {"use_gpu": "GPU", "use_nnapi": "NNAPI", "use_xnnpack": "XNNPACK"}
    delegate = next((name for flag, name in flags.items() if given.get(flag) == "true"), None)
    if "external_delegate_path" in given:
        options = dict(pair.split(":") for pair in given["external_delegate_options"].split(";"))
        if (
            options["backend_type"] != "htp"
            or not options["htp_performance_mode"].isdecimal()
            or not finds_the_htp()
        ):
            sys.exit("ERROR: Failed to apply EXTERNAL delegate.")
        delegate = "EXTERNAL"
    has_island = b"middle" in model
    rows = [("CONV_2D", "[first]:0", 1), *[("SIN", "[middle]:1", 1)] * has_island]
    rows.append(("CONV_2D", f"[last]:{len(rows)}", 1))
    if delegate:
        # The GPU keeps one partition, and profiles its own operators, as XNNPACK does.
        kernels = 2 if has_island and delegate != "GPU" else 1
        inner = {"GPU": "convolution_2d 0", "XNNPACK": "Convolution (NHWC, F32) GEMM"}.get(delegate)
        own = [(f"TfLite{delegate.title()}Delegate", f"[last]:{len(rows) + n}", 1) for n in range(kernels)]
        own = [(inner, f"Delegate/{inner}:0", kernels)] if inner else own
        rows = own[:1] + (rows[1 : 4 - kernels] if has_island else []) + own[1:]
        if has_island and given.get("require_full_delegation") == "true":
            sys.exit("ERROR: Disallowed CPU fallback detected.")
        how = "partially" if has_island else "completely"
        count = f" w/ {kernels} delegate kernels" * has_island
        print(f"INFO: {delegate} delegate created.")
        print(f"INFO: Explicitly applied {delegate} delegate, and the model graph will be {how}", end="")
        print(f" executed by the delegate{count}.")
    print("INFO: count=3 first=9000 curr=3000 min=3000 max=9000 avg=5000 std=2828\n")
    if delegate == "XNNPACK":
        print(f"INFO: count={given['num_runs']} curr=8000(all same) p5=8000 median=8000 p95=8000\n")
    else:
        print(f"INFO: count={given['num_runs']} first=3000 curr=5000 min=3000 max=5000 avg=4000 std=816\n")
    times = "Init: 120000, First inference: 9000, Warmup (avg): 5000, Inference (avg): 4000"
    print(f"INFO: Inference timings in us: {times}")
    print("INFO: Memory footprint delta from the start of the tool (MB): init=4.5 overall=6")
    if given.get("enable_op_profiling") == "true":
        start = profile_table([("ModifyGraphWithDelegate", "ModifyGraphWithDelegate/0", 1)])
        print(f"INFO: Profiling Info for Benchmark Initialization:\n{start}")
        print(f"INFO: Operator-wise Profiling Info for Regular Benchmark Runs:\n{profile_table(rows)}")


if __name__ == "__main__":
    with (PHONE / "calls").open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    sys.exit(globals()[sys.argv[1]](sys.argv[2:]))
