"""Set a log's evidence against the model that it came from."""

from dataclasses import replace

from graphfit.graph import Model
from graphfit.inspecting.record import CPU, Evidence
from graphfit.runtimes import PlacedNode, Placement
from graphfit.validation.proof import disagreement, listed


def name_nodes(evidence: Evidence, model: Model, predicted: Placement | None) -> None:
    """Give the log's nodes their names in the user's file."""
    if evidence.cpu is None:
        return
    if model.format == "tflite":
        by_order = {node.order: node for node in model.graph.nodes}
        evidence.cpu = [
            replace(node, name=found.name)
            if node.index is not None and (found := by_order.get(node.index))
            else node
            for node in evidence.cpu
        ]
        return
    import onnx

    from graphfit.runtimes.onnx_verdicts import NodeNames

    proto = onnx.load(str(model.path), format="protobuf", load_external_data=False)
    positions = [index for index, node in enumerate(proto.graph.node) if not node.name]
    names = NodeNames(proto)
    # A log cannot tell unnamed nodes of one type apart, so the prediction gets the benefit of the doubt.
    expected = {node.name for node in predicted.cpu} if predicted else set()
    unnamed = [
        names.find(proto.graph.node[index].name, proto.graph.node[index].op_type) for index in positions
    ]
    unnamed.sort(key=lambda node: node.name not in expected)

    def own(node: PlacedNode) -> PlacedNode:
        found = names.find(node.name, node.op)
        if found.inserted and (twin := next((each for each in unnamed if each.op == node.op), None)):
            unnamed.remove(found := twin)
        return replace(found, reason=node.reason)

    evidence.cpu = [own(node) for node in evidence.cpu]
    if evidence.partitions is None:
        taken = [own(node) for segment in evidence.segments if segment.unit != CPU for node in segment.nodes]
        if taken:
            evidence.partitions = names.count_partitions(taken, evidence.cpu)
            evidence.notes = [note for note in evidence.notes if "--model" not in note]
    if (
        evidence.cpu
        and all(node.inserted for node in evidence.cpu)
        and not all(node.op == "Transpose" for node in evidence.cpu)
    ):
        evidence.notes.append(f"none of the log's CPU nodes is in {model.name}: is it the same model?")


def differences(evidence: Evidence, predicted: Placement) -> tuple[list[str], list[str]]:
    """Where the run was worse than predicted, and where it was only different."""
    if not predicted.loads:
        return [], [f"the model was predicted not to load: {predicted.error}"]
    worse: list[str] = []
    other: list[str] = []
    if evidence.partitions is not None and evidence.partitions != predicted.partitions:
        said = f"partitions: {evidence.partitions} in the log, {predicted.partitions} predicted"
        (worse if evidence.partitions > predicted.partitions > 0 else other).append(said)
    if evidence.cpu is not None:
        found = disagreement(Placement(loads=True, cpu=tuple(evidence.cpu)), predicted)
        worse += [f"on the CPU, against the prediction: {listed(found.unexpected)}"] * bool(found.unexpected)
        other += [f"predicted for the CPU, and not found there: {listed(found.spared)}"] * bool(found.spared)
    elif evidence.cpu_count is not None and evidence.cpu_count != len(predicted.cpu):
        # No failure by itself: tools differ on whether folded nodes and other subgraphs count.
        other.append(f"nodes on the CPU: {evidence.cpu_count} in the log, {len(predicted.cpu)} predicted")
    if surprising := sorted(set(evidence.refused) - {node.op for node in predicted.cpu}):
        worse.append(f"refused, against the prediction: {', '.join(surprising)}")
    return worse, other
