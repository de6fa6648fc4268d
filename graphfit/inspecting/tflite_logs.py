"""What TFLite's delegates, benchmark_model and LiteRT's compiler plug-ins print."""

import re
from dataclasses import replace

from graphfit.inspecting.accelerators import called, read_trouble, shown_in
from graphfit.inspecting.onnxruntime_logs import bound_from_partitions
from graphfit.inspecting.record import CPU, Evidence, Segment, Timer
from graphfit.runtimes import PlacedNode, logs
from graphfit.validation.compiled import BUILD_READERS

REPLACING = re.compile(
    r"Replacing (\d+)(?: out of (\d+))? node\(s\) with delegate \((.+?)\) node, yielding (\d+)(.*)"
)
CREATED = re.compile(r"Created TensorFlow Lite (?:delegate for (\w+)|(\w+) delegate)")
GPU_SPLIT = re.compile(r"(\d+|No) operations will run on the GPU, and (?:the remaining|all) (\d+) operations")
DELEGATED = re.compile(r"(\w+) delegate: (\d+) nodes delegated out of (\d+) nodes with (\d+) partitions")
PLUGIN = re.compile(
    r"subgraph<0>, selected (\d+) ops, from a total of (\d+) ops\. resulted in (\d+) partitions"
)
STARTED = re.compile(r"Initializing \w+-based API from graph")
NOT_APPLIED = re.compile(r"Failed to apply (\w+) delegate")
FAILED = (
    r"(?:Failed to (?:apply|load) (?:\w+ )?delegate|Attempting to use a delegate that only supports static"
    r"|Restored original execution plan after delegate|Disallowed CPU fallback"
    r"|Node number \d+ \([^()]*[Dd]elegate[^()]*\) failed to|\w+ acceleration is unsupported"
    r"|Unable to load external delegate|Encountered unresolved custom op).*"
)
#: XNNPACK's names for its operators give their layout, as in "Convolution (NHWC, F32) GEMM".
XNNPACK_OPERATOR = re.compile(r" \(N[A-Z]*[,)]")


def target_of(delegate: str | None) -> str | None:
    known = called(delegate, "tflite")
    return known.target if known else None


def is_delegate_node(op: str) -> bool:
    return "delegate" in op.casefold() or f"custom.{op}" in BUILD_READERS.entries()


def read_log(text: str) -> Evidence | None:
    evidence = Evidence("TFLite delegate log", "tflite")
    # From the vaguest to the most exact, so that a later one overrides.
    found = [read(text, evidence) for read in (_created, _replaced, _gpu, _counted, _applied, _profile)]
    read_trouble(evidence, text, FAILED)
    if not (any(found) or evidence.failure or evidence.refused):
        return None
    known, shown = called(evidence.accelerator, "tflite"), shown_in(text, "tflite")
    # LiteRT's newer GPU accelerators print the lines of its old delegate too.
    known = shown if shown and (known is None or known.name == "GPU") else known
    evidence.target = known.target if known else None
    evidence.accelerator = evidence.accelerator or (known.name if known else None)
    if evidence.failure:
        # The lines that count nodes are printed before the delegate is tried.
        taken, left = evidence.accelerator_count, evidence.cpu_count
        evidence.cpu_count = None if taken is None or left is None else taken + left
        evidence.partitions, evidence.accelerator_count, evidence.cpu = 0, 0, None
        evidence.segments, evidence.notes, evidence.crossing = [], [], None
    elif evidence.partitions is None and evidence.accelerator_count is None:
        evidence.notes.append(
            "the log does not say what the delegate took; run benchmark_model with "
            "--enable_op_profiling=true, or `graphfit validate`"
        )
    if evidence.partitions == 0:
        evidence.notes += [line for line in logs.complaints(text) if line != evidence.failure]
    return evidence


def _is_beyond_cpu(evidence: Evidence) -> bool:
    """Whether an accelerator was asked for, behind which XNNPACK is one more way of running on the CPU."""
    return "xnnpack" not in (evidence.accelerator or "xnnpack").casefold()


def _created(text: str, evidence: Evidence) -> bool:
    created = [first or second for first, second in CREATED.findall(text)]
    shown = shown_in(text, "tflite")
    names = [*NOT_APPLIED.findall(text), *created, *([shown.name] if shown else [])]
    # XNNPACK is there by default, behind whatever was asked for. EXTERNAL stands for any library.
    evidence.accelerator = min(names, key=lambda name: (name == "XNNPACK", name == "EXTERNAL"), default=None)
    return bool(created)


def _replaced(text: str, evidence: Evidence) -> bool:
    found = [each for each in REPLACING.findall(text) if not re.search(r"for subgraph [1-9]", each[4])]
    if not found:
        return False
    taken, total, name, subsets, _ = min(found, key=lambda each: "xnnpack" in each[2].casefold())
    if "xnnpack" in name.casefold() and _is_beyond_cpu(evidence):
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
        if evidence.partitions is None:
            evidence.partitions = min(1, evidence.accelerator_count)
            evidence.notes = ["the partitions are not logged; this delegate keeps one unless told otherwise"]
    elif STARTED.search(text) and evidence.partitions is None:
        evidence.partitions, evidence.cpu, evidence.cpu_count = 1, [], 0  # It would have listed any refusal.
    if kernels := re.search(r"Created (\d+) GPU delegate kernels", text):
        evidence.partitions, evidence.notes = int(kernels[1]), []
    return bool(split or kernels or STARTED.search(text))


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
    found = logs.applied_delegate(text)
    if found and found[0] == "XNNPACK" and _is_beyond_cpu(evidence):
        evidence.partitions = 0
    elif found:
        name, evidence.partitions, is_whole = found
        evidence.accelerator = name if name != "EXTERNAL" else evidence.accelerator or name
        evidence.notes = [
            note for note in evidence.notes if "stretches" not in note and "not logged" not in note
        ]
        if is_whole:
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
    delegates = [step.op for step in steps if step.index is not None and is_delegate_node(step.op)]
    inner = [step for step in steps if step.is_inside_delegate]
    guess = ("XNNPACK" if XNNPACK_OPERATOR.search(step.op) else "GPU" for step in inner)
    evidence.accelerator = evidence.accelerator or next(iter(delegates), None) or min(guess, default=None)

    def unit(step: logs.ProfiledStep) -> str:
        is_xnnpack = XNNPACK_OPERATOR.search(step.op) or "xnnpack" in step.op.casefold()
        if is_xnnpack and _is_beyond_cpu(evidence):
            return CPU
        return (
            str(evidence.accelerator) if step.is_inside_delegate else step.op if step.op in delegates else CPU
        )

    def segment(step: logs.ProfiledStep) -> Segment:
        is_own = step.is_inside_delegate or step.op in delegates
        node = PlacedNode(step.name.split(", ")[0], step.op, step.index, inserted=is_own)
        return Segment(unit(step), [node], step.milliseconds)

    if any(unit(step) != CPU and not step.is_inside_delegate for step in steps):
        outer = (step for step in steps if not step.is_inside_delegate or unit(step) == CPU)
        evidence.set_schedule(map(segment, outer), merge=False)
        evidence.crossing = bound_from_partitions(evidence)
        return
    # No partition has a row, so the lines that count them are believed over the table.
    counted = replace(evidence)
    evidence.set_schedule(map(segment, steps))
    evidence.accelerator_count = counted.accelerator_count
    if counted.partitions is not None:
        evidence.partitions = counted.partitions
    if any(node.inserted for node in evidence.cpu or ()):
        evidence.cpu, evidence.cpu_count = None, counted.cpu_count
