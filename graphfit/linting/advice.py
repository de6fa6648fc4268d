"""What a user can change in the source model where no rule helps."""

import shlex

from graphfit.graph import Node
from graphfit.graph.survey import CONVERTERS
from graphfit.linting.split_place import split_advice
from graphfit.profiles import Profile
from graphfit.simulate.blockers import Blocker

POST_PROCESSING = "keep it out of the exported graph, or cut it off with `fix --split-tail`"
DATA_DEPENDENT = "its output's size depends on the data: use a mask of fixed size, or " + POST_PROCESSING
CONTROL_FLOW = "export one path only, or fix the input that decides it with `fix --pin NAME=VALUE`"
LOOP = "export with a fixed number of steps, or export one step and loop in the application"
RANDOM = "draw the random numbers in the application and feed them as an input"
DYNAMIC_QUANTIZATION = "quantise the float model statically, with `graphfit quantize`"
STATE = "export the state as ordinary inputs and outputs"
BY_OPERATOR = {
    **dict.fromkeys(
        ("NonMaxSuppression", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), POST_PROCESSING
    ),
    **dict.fromkeys(("TopK", "TOPK_V2", "TFLite_Detection_PostProcess"), POST_PROCESSING),
    **dict.fromkeys(("NonZero", "Unique", "Compress", "WHERE", "UNIQUE"), DATA_DEPENDENT),
    **dict.fromkeys(("If", "IF"), CONTROL_FLOW),
    **dict.fromkeys(("Loop", "Scan", "WHILE"), LOOP),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), RANDOM),
    **dict.fromkeys(("Bernoulli", "Multinomial", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"), RANDOM),
    **dict.fromkeys(("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger"), DYNAMIC_QUANTIZATION),
    **dict.fromkeys(("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"), STATE),
}


def advice_for(blocker: Blocker, profile: Profile, is_quantized: bool) -> str | None:
    """A flag or command is named only where it has something to act on."""
    refusal, node = blocker.refusal, blocker.nodes[0]
    quality, found = refusal.fact.rpartition(".")[2], str(refusal.found)
    is_float = quality == "type" and found == "float32"
    if refusal.fact == "partition":
        return "it follows from the other findings: remove those first"
    if refusal.is_dynamic_shape and (place := split_advice(blocker.nodes)):
        return place
    if known := next((BY_OPERATOR[op] for op in blocker.ops if op in BY_OPERATOR), None):
        return known
    if refusal.is_dynamic_shape:
        return "a size is computed from the data: pad to a fixed size in the source model"
    if node.op != node.op_type and refusal.kind != "limit":
        return f"export it in standard operators: {node.op_type} is a custom one"
    scheme = profile.quantization
    if not is_quantized and (scheme.integer_only or (is_float and scheme.activations)):
        return "quantise the model with `graphfit quantize`"
    if refusal.kind == "unknown":
        return (
            f"see where {node.op_type} really runs with `graphfit validate`, on the device if need be, and "
            "list it under `supported` or `unsupported` in a profile that extends this one"
        )
    if node.op in CONVERTERS and (node.inputs[0].is_input or node.output.is_output):
        return "leave it, or export the model with integer inputs and outputs"
    if node.kind == "Gather" and blocker.place == "head" and node.inputs[0].is_constant:
        return "leave it, or look the rows up in the application and feed those"
    if blocker.place == "tail" and not blocker.macs:
        return POST_PROCESSING
    if is_float and scheme.activations and node.op not in CONVERTERS:
        return "quantise this part too, with `graphfit quantize` on the float model"
    if refusal.kind == "unsupported" or (quality == "constant" and node.kind.startswith("Gather")):
        return f"replace {blocker.ops[0]} in the source model by operators that the target has"
    if refusal.kind == "runtime":
        return "change that part of the source model to avoid this"
    return _for_limit(node, quality, found)


def _for_limit(node: Node, quality: str, found: str) -> str:
    if quality == "constant" and found == "False":
        fed = next((tensor.name for tensor in node.inputs[1:] if tensor.is_input), None)
        flag = f", or with `graphfit fix --pin {shlex.quote(f'{fed}=VALUE')}`" if fed else ""
        return f"make that input a constant in the source model{flag}"
    if quality == "rank":
        return "reshape in the source model so that the operator sees a rank within the limit"
    if quality == "type" and found == "int64":
        flag = ", or take int32 inputs with `graphfit fix --int32-inputs`" if _is_fed_int64(node) else ""
        return f"compute in int32 in the source model{flag}"
    if quality == "type":
        return f"compute this in another type than {found} in the source model"
    return "change the layer in the source model to stay within the limit"


def _is_fed_int64(node: Node) -> bool:
    """Whether an int64 input of the model reaches the node through int64 tensors alone."""
    pending = [node]
    seen = {node}
    for each in pending:
        for tensor in each.inputs:
            if tensor.type_name == "int64" and tensor.is_input:
                return True
            if tensor.type_name == "int64" and tensor.producer and tensor.producer not in seen:
                seen.add(tensor.producer)
                pending.append(tensor.producer)
    return False
