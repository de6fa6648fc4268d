"""What a user can change in the source model where no rule helps."""

from graphfit.linting.split_place import split_advice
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


def advice_for(blocker: Blocker) -> str | None:
    refusal = blocker.refusal
    if refusal.fact == "partition":
        return None  # It follows from the other causes.
    if refusal.is_dynamic_shape and (place := split_advice(blocker.nodes)):
        return place
    if known := next((BY_OPERATOR[op] for op in blocker.ops if op in BY_OPERATOR), None):
        return known
    if refusal.is_dynamic_shape:
        return "a size is computed from the data: pad to a fixed size, or use `fix --pin` or `--split-tail`"
    if blocker.place == "tail":
        return POST_PROCESSING
    if refusal.kind == "unknown":
        return "export it in standard operators, or add it to a profile of your own"
    if refusal.kind == "unsupported":
        return f"replace {blocker.ops[0]} in the source model by operators that the target has"
    return _for_limit(refusal.fact.rpartition(".")[2], str(refusal.found))


def _for_limit(fact: str, found: str) -> str:
    if fact == "constant":
        return "make that input a constant in the source model, or with `fix --pin` if it is a model input"
    if fact == "rank":
        return "reshape in the source model so that the operator sees a rank within the limit"
    if fact == "type" and found == "int64":
        return "compute in int32 in the source model, or try `fix --int32-inputs`"
    if fact == "type" and found == "float32":
        return "quantise this part too, with `graphfit quantize` on the float model"
    if fact == "type":
        return f"compute this in another type than {found} in the source model"
    return "change the layer in the source model to stay within the limit"
