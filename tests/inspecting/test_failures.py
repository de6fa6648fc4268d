"""A failed delegate never passes. The forms are those of the tools' print statements, and the values made up.

LiteRT at f674577: core/subgraph.cc, delegates/gpu/delegate.cc, delegates/nnapi/nnapi_delegate.cc and
tools/benchmark/benchmark_tflite_model.cc. onnxruntime-qnn at de398c4: qnn_execution_provider.cc and
session_state.cc. tflite-vx-delegate at 3f4759e: delegate_main.cc and vx_delegate_adaptor.cc. Vela 5.2.0.
"""

import pytest

from graphfit.runtimes.model_files import ModelFiles
from tests.cli_support import cli
from tests.runtimes.android_stand_in import profile_table
from tests.runtimes.models import convolutions

XNNPACK = "INFO: Created TensorFlow Lite XNNPACK delegate for CPU."
VX = "INFO: Vx delegate: allowed_cache_mode set to 0.\nINFO: Vx delegate: device num set to 0."
PARTLY = (
    "INFO: Explicitly applied {} delegate, and the model graph will be partially executed by the delegate "
    "w/ {} delegate kernels."
)
GPU_FAILS = """VERBOSE: Replacing 9 node(s) with delegate (TfLiteGpuDelegateV2) node, yielding 1 partitions.
ERROR: TfLiteGpuDelegate Init: SLICE: Output batch don't match
INFO: Created 0 GPU delegate kernels.
ERROR: Restored original execution plan after delegate application failure."""
ORT = "2026-01-02 03:04:05.678 [{}:onnxruntime:, {}] "
PLACED = ORT.format("V", "session_state.cc:1 VerifyEachNodeIsAssignedToAnEp")


@pytest.fixture
def inspect(tmp_path):
    def run(*lines):
        (tmp_path / "log").write_text("\n".join(lines))
        done = cli("inspect", tmp_path / "log", "--format", "json")
        assert done.code == cli("inspect", tmp_path / "log").code != 2, done.err
        return done.code, done.json

    return run


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (GPU_FAILS, "SLICE: Output batch don't match"),
        (f"{GPU_FAILS}\n{XNNPACK}", "SLICE"),
        *((line, "") for line in GPU_FAILS.splitlines()[1:]),
        (f"{PARTLY.format('GPU', 1)}\nERROR: TfLiteGpuDelegate Invoke: Failed to read data", "read data"),
        ("ERROR: NN API returned error ANEURALNETWORKS_BAD_DATA at line 1 while adding", "BAD_DATA"),
        ("ERROR: Node number 9 (TfLiteNnapiDelegate) failed to invoke.", "failed to invoke"),
        (f"WARN: NNAPI acceleration is unsupported on this platform.\n{XNNPACK}", "unsupported"),
        (f"{XNNPACK}\nERROR: Encountered unresolved custom op: ethos-u.", "ethos-u"),
        (f"{VX}\nERROR: Failed to apply EXTERNAL delegate.", "Failed to apply"),
        ("WARNING: Operator QUANTIZE (v2) refused by NNAPI delegate: Value should be Float32.", "Float32"),
        (f"{VX}\nWARNING: Fallback unsupported op 32 to TfLite\n{XNNPACK}", "CUSTOM"),
        ("ERROR: Following operations are not supported by GPU delegate:\nCEIL: Not supported.", "CEIL"),
        (
            ORT.format("E", "qnn_execution_provider.cc:960 GetCapability") + "QNN SetupBackend failed x",
            "failed x",
        ),
        ("E RKNN: [01:02:03.456] This rknn model is for RK3588, but current platform is RK3576", "RK3576"),
        ("Warning: TANH 'y' is not supported on the NPU. Placing on CPU instead\n - Must be int8", "int8"),
    ],
)
def test_a_log_of_a_failure_or_of_refusals_exits_1_with_the_cause(inspect, log, cause):
    code, found = inspect(log)
    assert code == 1 and not found["partitions"] and cause in found["failures"][0]


def test_the_vx_delegate_is_named_and_its_fallbacks_are_read(inspect):
    fallback = "WARNING: Fallback unsupported op 104 to TfLite"
    code, found = inspect(
        VX, "INFO: EXTERNAL delegate created.", fallback, PARTLY.format("EXTERNAL", 2), XNNPACK
    )
    assert (code, found["accelerator"], found["partitions"], list(found["refused"])) == (0, "VX", 2, ["CEIL"])


def test_a_neutron_delegate_that_took_nothing_points_to_the_converter(inspect):
    code, found = inspect(
        "INFO: NeutronDelegate delegate: 0 nodes delegated out of 31 nodes with 0 partitions."
    )
    assert code == 1 and "neutron-converter" in found["notes"][0]


@pytest.mark.parametrize(
    ("delegate", "inner"), [("GPU", "convolution_2d 4"), ("XNNPACK", "Convolution (NHWC, F32) GEMM")]
)
def test_partitions_that_have_no_row_in_the_profile_are_counted(inspect, delegate, inner):
    # The second partition's operator has the first one's name and number, so they share a row.
    table = profile_table([(inner, f"Delegate/{inner}:0", 2), ("SIN", "[middle]:1", 1)])
    code, found = inspect(PARTLY.format(delegate, 2), table)
    assert (code, found["partitions"], [node["name"] for node in found["cpu"]]) == (0, 2, ["middle"])
    assert [(each["unit"], each["ms"]) for each in found["segments"]] == [(delegate, 2.5), ("CPU", 1.25)]


def test_a_copy_that_the_runtime_added_is_no_partition(inspect):
    lines = [
        "Node placements",
        " Node(s) placed on [TensorrtExecutionProvider]. Number of nodes: 2",
        "  TRTKernel_graph_0 (TensorrtExecutionProvider_TRTKernel_graph_0_0)",
        "  MemcpyFromHost (Memcpy)",
        " Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1",
        "  Conv (first)",
    ]
    log, provider = "\n".join(PLACED + line for line in lines), "TensorrtExecutionProvider"
    assert inspect(log)[1]["partitions"] == 1
    files = ModelFiles(convolutions().SerializeToString(), "onnx")
    assert files.placement({"log": log, "provider": provider, "active": [provider]}).partitions == 1


def test_a_trace_without_a_partitions_slice_does_not_say_that_there_is_none(inspect):
    _, found = inspect('[{"ph": "X", "name": "SIN@1/0", "ts": 0, "dur": 5}]')
    assert (found["partitions"], found["cpu_nodes"]) == (None, 1)
