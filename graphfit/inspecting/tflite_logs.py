"""What TFLite's delegates, benchmark_model, Vela and LiteRT's compiler plug-ins print."""

import re

from graphfit.inspecting.onnxruntime_logs import bound_from_partitions
from graphfit.inspecting.record import CPU, Evidence, Segment, Timer
from graphfit.runtimes import PlacedNode, logs

#: By a word in the delegate's name.
TARGETS = {
    "xnnpack": "xnnpack",
    "webgpu": "webgpu",
    "gpu": "tflite-gpu",
    "nnapi": "nnapi",
    "vx": "imx8mp",
    "neutron": "imx95",
    "neuron": "mtk-neuron",
    "qnn": "qnn-htp",
    "qualcomm": "qnn-htp",
}
REPLACING = re.compile(
    r"Replacing (\d+)(?: out of (\d+))? node\(s\) with delegate \((.+?)\) node, yielding (\d+)(.*)"
)
APPLIED = re.compile(
    r"(?:applied|Though) (\w+) delegate.*?will (be completely|be partially|not be)(?:.*?w/ (\d+))?"
)
CREATED = re.compile(r"Created TensorFlow Lite (?:delegate for (\w+)|(\w+) delegate)")
GPU_SPLIT = re.compile(r"(\d+|No) operations will run on the GPU, and (?:the remaining|all) (\d+) operations")
DELEGATED = re.compile(r"(\w+) delegate: (\d+) nodes delegated out of (\d+) nodes with (\d+) partitions")
PLUGIN = re.compile(
    r"subgraph<0>, selected (\d+) ops, from a total of (\d+) ops\. resulted in (\d+) partitions"
)
NOT_APPLIED = re.compile(
    r"Failed to apply (\w+) delegate|Attempting to use a delegate that only supports static"
)


def target_of(delegate: str | None) -> str | None:
    return next((target for word, target in TARGETS.items() if word in (delegate or "").casefold()), None)


def is_delegate_node(op: str) -> bool:
    return bool(re.search(r"(?i)delegate|^ethos-u$|^DISPATCH_OP$|^NeutronGraph$", op))


def read_log(text: str) -> Evidence | None:
    evidence = Evidence("TFLite delegate log", "tflite")
    # From the vaguest to the most exact, so that a later one overrides.
    found = [read(text, evidence) for read in (_created, _replaced, _gpu, _counted, _applied, _profile)]
    if not any(found):
        return None
    evidence.target = "webgpu" if "delegate_webgpu" in text else target_of(evidence.accelerator)
    if evidence.partitions is None and evidence.accelerator_count is None:
        evidence.notes.append(
            "the log does not say what the delegate took; run benchmark_model with "
            "--enable_op_profiling=true, or `graphfit validate`"
        )
    if evidence.partitions == 0:
        evidence.notes += logs.complaints(text)
    return evidence


def _created(text: str, evidence: Evidence) -> bool:
    names = [first or second for first, second in CREATED.findall(text)]
    names += ["WebGPU"] * ("Created a WebGPU environment" in text)
    # XNNPACK is there by default, behind whatever was asked for.
    evidence.accelerator = min(names, key=lambda name: name == "XNNPACK", default=None)
    if failure := NOT_APPLIED.search(text):
        evidence.accelerator, evidence.partitions = failure[1] or evidence.accelerator, 0
    return bool(names or failure)


def _replaced(text: str, evidence: Evidence) -> bool:
    found = [each for each in REPLACING.findall(text) if not re.search(r"for subgraph [1-9]", each[4])]
    if not found:
        return False
    taken, total, name, subsets, _ = min(found, key=lambda each: "xnnpack" in each[2].casefold())
    if "xnnpack" in name.casefold() and (evidence.accelerator or "XNNPACK") != "XNNPACK":
        evidence.partitions = 0
        evidence.notes.append(f"{evidence.accelerator} replaced no node; XNNPACK ran {taken} on the CPU")
        return True
    evidence.accelerator, evidence.accelerator_count = name, int(taken)
    evidence.cpu_count = int(total) - int(taken) if total else None
    # The count is of the delegate's stretches and the CPU's, which alternate.
    count = int(subsets)
    if taken == "0" or count == 1 or count % 2 == 0:
        evidence.partitions = (count + 1) // 2 if int(taken) else 0
    else:
        either = f"{count // 2} or {count // 2 + 1}"
        evidence.notes.append(f"the log counts {count} stretches with the CPU's: {either} are the delegate's")
    return True


def _gpu(text: str, evidence: Evidence) -> bool:
    split = GPU_SPLIT.search(text)
    if split:
        evidence.accelerator = evidence.accelerator or "GPU"
        evidence.accelerator_count, evidence.cpu_count = (
            0 if split[1] == "No" else int(split[1]),
            int(split[2]),
        )
        evidence.refused = logs.gpu_refusals(text[: split.start()])
        if evidence.partitions is None:
            evidence.partitions = min(1, evidence.accelerator_count)
            evidence.notes = ["the partitions are not logged; this delegate keeps one unless told otherwise"]
    elif "Initializing WebGPU-based API from graph" in text and evidence.partitions is None:
        evidence.partitions, evidence.cpu, evidence.cpu_count = 1, [], 0  # It would have listed any refusal.
    return bool(split)


def _counted(text: str, evidence: Evidence) -> bool:
    if found := DELEGATED.search(text):
        evidence.accelerator = found[1]
    elif found := PLUGIN.search(text):
        maker = re.search(r"Selected plugin for: (\w+)", text)
        evidence.kind, evidence.accelerator = "LiteRT compiler log", maker[1] if maker else "NPU"
    else:
        return False
    taken, total, evidence.partitions = map(int, found.groups()[-3:])
    evidence.accelerator_count, evidence.cpu_count = taken, total - taken
    return True


def _applied(text: str, evidence: Evidence) -> bool:
    found = APPLIED.search(text)
    if found:
        evidence.accelerator = found[1] if found[1] != "EXTERNAL" else evidence.accelerator or found[1]
        evidence.partitions = {"be completely": 1, "not be": 0}.get(found[2], int(found[3] or 1))
        evidence.notes = [
            note for note in evidence.notes if "stretches" not in note and "not logged" not in note
        ]
        if found[2] == "be completely":
            evidence.cpu, evidence.cpu_count = [], 0
    if timing := re.search(r"Inference \(avg\): ([\d.]+(?:e\+\d+)?)", text):
        counts = re.findall(r"count=(\d+)", text)
        evidence.timers.append(
            Timer("whole inference (mean)", int(counts[-1]) if counts else 1, float(timing[1]) / 1e3)
        )
    return bool(found)


def _profile(text: str, evidence: Evidence) -> bool:
    steps = logs.tflite_profile(text)
    if steps:
        schedule_of_steps(evidence, steps)
    return bool(steps)


def schedule_of_steps(evidence: Evidence, steps: list[logs.ProfiledStep]) -> None:
    """Where a profile lists a delegate's inner operators too, their names start with "Delegate/"."""
    outer = [step for step in steps if not step.name.startswith("Delegate/")]
    delegates = [step.op for step in outer if is_delegate_node(step.op)]
    if len(outer) < len(steps) and not delegates:
        evidence.cpu = [PlacedNode(step.name, step.op, step.index) for step in outer]
        return
    evidence.accelerator = evidence.accelerator or next(iter(delegates), None)
    # Behind an accelerator, XNNPACK is one more way of running on the CPU.
    on_cpu = "xnnpack" if "xnnpack" not in (evidence.accelerator or "").casefold() else "\0"
    evidence.set_schedule(
        (
            Segment(
                step.op if is_delegate_node(step.op) and on_cpu not in step.op.casefold() else CPU,
                [
                    PlacedNode(
                        step.name.split(", ")[0], step.op, step.index, inserted=is_delegate_node(step.op)
                    )
                ],
                step.milliseconds,
            )
            for step in outer
        ),
        merge=False,
    )
    evidence.crossing = bound_from_partitions(evidence)
