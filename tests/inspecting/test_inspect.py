"""Logs come from the real toolchains wherever one runs here; the others are written in their printed form."""

import gzip
import json
import zlib

import pytest

import graphfit
from graphfit.errors import InputError
from graphfit.profiles import load_profile
from graphfit.report.inspect import render_inspection
from tests.runtimes.models import (
    FEED,
    convolutions,
    place_or_skip,
    save,
    tflite_convolutions,
    toolchain_or_skip,
)
from tests.runtimes.models import graphfit as run_graphfit


@pytest.fixture
def inspect(tmp_path):
    def run(contents, *arguments, **options):
        path = tmp_path / "evidence"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        result = graphfit.inspect(path, *arguments, **options)
        assert render_inspection(result) and json.dumps(result.to_dict(), allow_nan=False)
        return result

    return run


@pytest.fixture
def model(tmp_path):
    return save(convolutions(), tmp_path / "model.onnx")


def record(adapter, model):
    """The verbose log and the profile of three runs."""
    with toolchain_or_skip(adapter, {"verbose": "1"}) as toolchain:
        place_or_skip(toolchain, model)
        run = toolchain.run(model, [FEED] * 3, options={"profile_to": str(model.with_name("profile"))})
    (profile,) = model.parent.glob("profile*.json")
    return run.placement.log, profile.read_text()


@pytest.mark.parametrize("adapter", ["ort-qnn", "ort-webgpu"])
def test_onnx_runtimes_log_and_profile(inspect, model, adapter):
    log, profile = record(adapter, model)
    as_saved = (
        log,
        log.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(log.encode()),
        profile,
        profile[:-300],
        f"```json\n{profile}```",
    )
    for contents in as_saved:
        result = inspect(contents, model)
        assert (result.evidence.partitions, [node.name for node in result.evidence.cpu]) == (2, ["middle"])
        assert result.passed and not result.differences
    timed = inspect(profile).evidence.segments
    assert [each.unit == "CPU" for each in timed] == [False, True, False]
    assert timed[0].milliseconds > 0


def test_a_log_that_is_worse_than_the_prediction_fails(inspect, model, tmp_path):
    log, _ = record("ort-qnn", model)
    result = inspect(log, save(convolutions("Tanh"), tmp_path / "other.onnx"))
    assert result.failures == [
        "partitions: 2 in the log, 1 predicted",
        "on the CPU, against the prediction: middle (Softsign)",
    ]


def test_a_provider_that_took_nothing_exits_1(tmp_path):
    log, _ = record("ort-qnn", save(convolutions("Tanh", batch="N"), tmp_path / "dynamic.onnx"))
    (tmp_path / "run.log").write_text(log)
    done = run_graphfit("inspect", tmp_path / "run.log")
    assert done.returncode == 1
    assert "the accelerator took nothing" in done.stdout


def test_crossing_costs_are_fitted_and_saved_without_losing_the_users_profile(inspect, tmp_path):
    def copy(size):
        arguments = {
            "provider": "WebGpuExecutionProvider",
            "op_name": "MemcpyFromHost",
            "output_size": str(size),
        }
        return {
            "ph": "X",
            "name": f"copy{size}_kernel_time",
            "ts": size,
            "dur": 30 + size / 4000,
            "args": arguments,
        }

    path, profile = tmp_path / "board.toml", json.dumps([copy(4000), copy(400_000)])
    inspect(profile, save_costs=path)
    path.write_text(f"# my board\n{path.read_text()}launch_us = 7\n")
    inspect(profile, save_costs=path)
    saved = load_profile(path)
    assert (saved.cost.crossing_us, saved.cost.crossing_gb_per_s, saved.cost.launch_us) == (30, 4, 7)
    assert saved.device == "GPU"
    assert path.read_text().startswith("# my board")


def test_rknns_own_log(inspect, model):
    with toolchain_or_skip("rknn") as toolchain:
        found = inspect(toolchain.place(model).log, model).evidence
    assert (found.partitions, [node.name for node in found.cpu]) == (2, ["middle"])
    assert found.segments[0].cycles > 0


@pytest.mark.parametrize(
    ("header", "cycles"),
    [("Cycles(DDR/NPU/Total)", "5/7/7"), ("DDR Cycles NPU Cycles Total Cycles", "5 7 7")],
)
def test_rknns_timed_table_from_a_board(inspect, header, cycles):
    rows = [
        ("InputOperator", "CPU", 4),
        ("Conv", "NPU", 300),
        ("Add", "NPU", 200),
        ("Exp", "CPU", 900),
        ("OutputOperator", "CPU", 8),
    ]
    lines = [
        f"{n} {op} INT8 {unit} (1,3,8,8) (1,3,8,8) {cycles} {time} \\ 0.0%/0.0% - Up:0.0% 3 {op}:/m/{n}"
        for n, (op, unit, time) in enumerate(rows)
    ]
    found = inspect(
        "\n".join([f"ID OpType DataType Target InputShape OutputShape {header} Time(us) FullName", *lines])
    ).evidence
    assert [(each.unit, each.milliseconds) for each in found.segments] == [("NPU", 0.5), ("CPU", 0.9)]
    assert (found.cpu[0].name, found.crossing.microseconds) == ("/m/3", 6)


@pytest.mark.parametrize(
    ("adapter", "middle", "partitions", "refused"),
    [
        ("litert-webgpu", "ZEROS_LIKE", 1, ["ZEROS_LIKE"]),
        ("litert-webgpu", "TANH", 1, []),
        ("litert-qualcomm", "TANH", 1, []),
        ("vela", None, 0, ["CONV_2D"]),
        ("litert-xnnpack", "TANH", None, []),
    ],
)
def test_real_tflite_logs(inspect, adapter, middle, partitions, refused):
    with toolchain_or_skip(adapter) as toolchain:
        found = inspect(place_or_skip(toolchain, tflite_convolutions(middle)).log).evidence
    assert (found.partitions, list(found.refused)) == (partitions, refused)


@pytest.mark.parametrize(("taken", "stretches", "partitions"), [(9, 1, 1), (7, 4, 2), (7, 3, None)])
def test_tflite_counts_the_cpus_stretches_among_its_partitions(inspect, taken, stretches, partitions):
    line = (
        f"Replacing {taken} out of 9 node(s) with delegate (TfLiteNnapiDelegate) node, "
        f"yielding {stretches} partitions for the whole graph."
    )
    found = inspect(f"01-02 03:04:05.678  100  100 I tflite  : {line}").evidence
    assert (found.partitions, found.cpu_count, found.target) == (partitions, 9 - taken, "nnapi")


def test_benchmark_models_operator_profile(inspect):
    rows = [
        ("TfLiteNnapiDelegate", 2.5, "a, b", 9),
        ("RESIZE_BILINEAR", 4.0, "c", 3),
        ("TfLiteXNNPackDelegate", 1.0, "d", 10),
    ]
    table = [
        f"INFO: \t{op}\t 0.0\t 9.0\t {ms}\t 1.0%\t 1.0%\t 0.000\t 1\t[{name}]:{index}"
        for op, ms, name, index in rows
    ]
    header = "\t[node type]\t[start]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]"
    applied = (
        "Explicitly applied NNAPI delegate, and the model graph will be partially executed by "
        "the delegate w/ 1 delegate kernels."
    )
    found = inspect("\n".join([applied, "=== Run Order ===", header, *table])).evidence
    assert [(each.unit, each.milliseconds) for each in found.segments] == [
        ("TfLiteNnapiDelegate", 2.5),
        ("CPU", 5),
    ]


def test_logcat_shows_that_nnapi_ran_on_its_own_cpu_device(inspect):
    def logcat(*choices):
        summary = (
            "GetCapability, number of partitions supported by NNAPI: 1 number of nodes in the "
            "graph: 3 number of nodes supported by NNAPI: 3"
        )
        lines = [
            f"I/ExecutionPlan( 7): ModelBuilder::findBestDeviceForEachOperation({op}:0) = 1 ({device})"
            for op, device in choices
        ]
        return inspect("\n".join([f"I/onnxruntime( 7): {summary}", *lines]))

    split = logcat(("CONV_2D", "qti-dsp"), ("TANH", "nnapi-reference"), ("CONV_2D", "qti-dsp"))
    assert (split.evidence.partitions, list(split.evidence.refused), split.passed) == (2, ["TANH"], True)
    assert not logcat(("CONV_2D", "nnapi-reference")).passed


@pytest.mark.parametrize("form", ["named", "interned", "atrace", "compressed"])
def test_perfetto_traces_as_its_own_package_writes_them(inspect, form):
    builders = pytest.importorskip("perfetto.trace_builder.proto_builder")
    builder, now = builders.TraceProtoBuilder(), 10**9
    steps = [("TfLiteGpuDelegateV2@7/0", 3), ("SIN@1/0", 1), ("TfLiteGpuDelegateV2@8/0", 2)]
    for number, (name, ms) in [*enumerate(steps, 1)] * 2:
        for begins in (True, False):
            packet = builder.add_packet()
            if form == "atrace":
                event = packet.ftrace_events.event.add(timestamp=now, pid=5)
                event.print.buf = f"B|5|{name}\n" if begins else "E|5\n"
            else:
                packet.timestamp, packet.trusted_packet_sequence_id, event = now, 1, packet.track_event
                event.track_uuid, event.type = 9, event.TYPE_SLICE_BEGIN if begins else event.TYPE_SLICE_END
                if begins and form == "interned":
                    event.name_iid = packet.interned_data.event_names.add(iid=number, name=name).iid
                elif begins:
                    event.name = name
            now += ms * 10**6 if begins else 1000
    data = builder.serialize()
    if form == "compressed":
        builder = builders.TraceProtoBuilder()
        builder.add_packet().compressed_packets = zlib.compress(data)
        data = builder.serialize()
    found = inspect(data).evidence
    assert (found.partitions, [node.op for node in found.cpu]) == (2, ["SIN"])
    assert [each.milliseconds for each in found.segments] == pytest.approx([3, 1, 2])
    with pytest.raises(InputError, match="cut short"):
        inspect(data[:-3])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("hello", "found no placement"),
        ('{"a": 1}', "found no placement"),
        ('{"a": ', "not valid JSON"),
        ('[{"ph": "X", "ts": []}]', "found no placement"),
        (b"\x1f\x8b\0\0\0", "damaged gzip"),
    ],
)
def test_what_is_no_evidence_gets_a_message(inspect, contents, message):
    with pytest.raises(InputError, match=message):
        inspect(contents)
