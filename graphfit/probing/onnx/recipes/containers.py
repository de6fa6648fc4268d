"""Control flow, and operators on sequences, optionals and strings."""

from collections.abc import Mapping, Sequence

from onnx import GraphProto, NodeProto
from onnx.helper import make_graph, make_node, make_tensor_value_info

from graphfit.probing.onnx.sketch import Call, Dims, Operand, Sketch, recipe, type_code

ITEM = (2, 4)
Values = Mapping[str, tuple[str, Dims]]


def _body(nodes: Sequence[NodeProto], inputs: Values, outputs: Values) -> GraphProto:
    """A subgraph. It may read the tensor that the call captures, under the name `captured`."""
    declared = [
        [make_tensor_value_info(name, type_code(dtype), shape) for name, (dtype, shape) in values.items()]
        for values in (inputs, outputs)
    ]
    return make_graph(nodes, "body", declared[0], declared[1])


@recipe("If")
def branch(s: Sketch) -> Call:
    dtype, count = s.pick("type", "float32", "float16"), s.pick("outputs", 1, 2)
    op = s.pick("branch operator", "Tanh", "Add")
    shape, reads = (2, 2), ["captured"] * (1 + (op == "Add"))
    branches = {
        side: _body(
            [make_node(op, reads, [f"{side}{index}"]) for index in range(count)],
            {},
            {f"{side}{index}": (dtype, shape) for index in range(count)},
        )
        for side in ("then_branch", "else_branch")
    }
    call = s.call(
        s.data(s.pick("condition shape", (), (1,)), "bool"), results=[Operand(shape, dtype)] * count
    )
    call.attributes, call.captured = dict(branches), Operand((2, 2), dtype)
    return call


@recipe("Loop")
def loop(s: Sketch) -> Call:
    item, flag = ("float32", ITEM), ("bool", ())
    nodes = [make_node("Identity", ["go"], ["again"]), make_node("Tanh", ["state"], ["next"])]
    body = _body(nodes, {"turn": ("int64", ()), "go": flag, "state": item}, {"again": flag, "next": item})
    state = Operand(ITEM, "float32")
    return s.call(s.setting("turns", 3), s.fixed(True, "bool"), state, results=[state], body=body)


@recipe("Scan")
def scan(s: Sketch) -> Call:
    row = ("float32", ITEM[1:])
    body = _body([make_node("Tanh", ["row"], ["result"])], {"row": row}, {"result": row})
    data = Operand(ITEM if s.version > 8 else (1, *ITEM), "float32")
    return s.call(*([data] if s.version > 8 else [None, data]), results=[data], body=body, num_scan_inputs=1)


def _sequence() -> Operand:
    return Operand(ITEM, "float32", role="sequence")


@recipe("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength", "ConcatFromSequence")
def on_sequence(s: Sketch) -> Call:
    others = {"SequenceAt": s.fixed(0), "SequenceInsert": Operand(ITEM, "float32")}
    return s.call(_sequence(), others.get(s.op), axis=0 if s.has("axis") else None)


@recipe("SequenceMap")
def sequence_map(s: Sketch) -> Call:
    item = ("float32", ITEM)
    body = _body([make_node("Tanh", ["item"], ["result"])], {"item": item}, {"result": item})
    return s.call(_sequence(), results=[_sequence()], body=body)


@recipe("SequenceConstruct", "SplitToSequence", "Optional")
def into_container(s: Sketch) -> Call:
    return s.call(Operand(ITEM, "float32"))


@recipe("SequenceEmpty")
def empty_sequence(s: Sketch) -> Call:
    return s.call()


@recipe("OptionalGetElement", "OptionalHasElement")
def on_optional(s: Sketch) -> Call:
    return s.call(Operand(ITEM, "float32", role="optional"))


@recipe("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit")
def on_strings(s: Sketch) -> Call:
    texts = [Operand((4,), "object") for _ in range(1 + (s.op == "StringConcat"))]
    settings = {name: value for name, value in (("pattern", "a+"), ("locale", "C")) if s.has(name)}
    call = s.call(*texts, outputs=1 + (s.op == "StringSplit"))
    call.attributes = dict(settings)
    return call


@recipe("TfIdfVectorizer")
def term_frequencies(s: Sketch) -> Call:
    call = s.call(Operand((6,), "int64"), mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0)
    call.attributes |= {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [2, 3]}
    return call


@recipe("ImageDecoder")
def image_decoder(s: Sketch) -> Call:
    return s.call(Operand((64,), "uint8"))
