"""Matrix products and recurrent layers."""

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import LARGEST_SIZE, Call, Operand, Sketch, recipe

EQUATIONS = (
    *("bij,bjk->bik", "ij,jk->ik", "bhij,bhjk->bhik", "bhid,bhjd->bhij", "bid,bjd->bij", "id,jd->ij"),
    *(
        "bij,jk->bik",
        "bij,kj->bik",
        "bihd,bjhd->bhij",
        "bhij,bjhd->bihd",
        "bchq,bkhc->bkhq",
        "bkhq,bchk->bchq",
    ),
    *("bhwc,hkc->bhwk", "bhwc,wkc->bhwk", "bqc,bchw->bqhw", "bmchw,bnmc->bmhwn", "bchw,bkc->bkhw"),
    *(
        "bji,bjk->bik",
        "bij,bjk->bki",
        "abcij,abcjk->abcik",
        "...ij,...jk->...ik",
        "ij,jk",
        "i,j->ij",
        "i,i->",
    ),
    *("ij,ij->ij", "ij,j->i", "ij->ji", "ij->i", "ii->i", "bij->bji", "ij,jk,kl->il", "bij, bjk -> bik"),
)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _sizes(s: Sketch) -> tuple[int, int, int]:
    return (
        s.size("rows", 3, 1, cap=LARGEST_SIZE),
        s.size("depth", 8, 1, 5, cap=LARGEST_SIZE),
        s.size("columns", 4, 1, cap=LARGEST_SIZE),
    )


def factors(s: Sketch) -> tuple[Operand, Operand]:
    rows, depth, columns = _sizes(s)
    left_rank = s.pick("left rank", 3, 1, 2, 4, 5, 6)
    right_rank = s.pick("right rank", 2, 1, 3, 4, 5, 6, pivots=(4,))
    batch = (s.pick("batch", 1, 2), 2, 3, 2)[: max(left_rank, right_rank, 2) - 2]
    narrow = s.pick("broadcast", "neither", "left", "right")
    left = (*((1,) * len(batch) if narrow == "left" else batch), rows, depth)[-left_rank:]
    right = (*((1,) * len(batch) if narrow == "right" else batch), depth, columns)[-right_rank:]
    second = s.operand("right", (depth,) if right_rank == 1 else right, channel_axis=right_rank - 1)
    return s.operand("left", left, constant=False) if second.value is None else s.data(left), second


@recipe("MatMul")
def matmul(s: Sketch) -> Call:
    return s.call(*factors(s))


@recipe("Gemm")
def gemm(s: Sketch) -> Call:
    rows, depth, columns = _sizes(s)
    trans_a, trans_b = s.pick("transA", 0, 1), s.pick("transB", 1, 0)
    left = s.data((depth, rows) if trans_a else (rows, depth))
    right = s.operand("B", (columns, depth) if trans_b else (depth, columns), channel_axis=1 - trans_b)
    shapes = {"row": (columns,), "wide": (1, columns), "full": (rows, columns), "column": (rows, 1)}
    shapes |= {"one": (1,), "ones": (1, 1), "scalar": ()}
    form = s.pick("C shape", *shapes, *(["absent"] if s.version >= 11 else []))
    bias = s.operand("C", shapes[form], role="bias") if form in shapes else None
    scales = s.options(alpha=(0.5, 2.0), beta=(0.0, 0.5, 2.0))
    return s.call(left, right, bias, transA=trans_a, transB=trans_b, **scales)


@recipe("Einsum")
def einsum(s: Sketch) -> Call:
    equation = s.pick("equation", *EQUATIONS)
    first, *rest = (
        tuple(2 + ord(letter) % 4 for letter in term.strip().replace("...", "z"))
        for term in equation.split("->")[0].split(",")
    )
    return s.call(
        s.data(first), *(s.operand("rest", shape, constant=False) for shape in rest), equation=equation
    )


@recipe("Det")
def determinant(s: Sketch) -> Call:
    size = s.pick("size", 2, 3)
    return s.call(s.data((2,) * s.pick("batch axes", 0, 1, 2) + (size, size)))


@recipe("GRU", "LSTM", "RNN")
def recurrent(s: Sketch) -> Call:
    steps, batch = s.size("steps", 2, 1, cap=16), s.pick("batch", 1, 2)
    width, hidden = s.size("width", 3, cap=2100), s.size("hidden", 4, cap=300)
    direction = s.pick("direction", "forward", "reverse", "bidirectional")
    ways, gates = 1 + (direction == "bidirectional"), GATES[s.op] * hidden
    settings = s.options(clip=(1.0,), layout=(1,), linear_before_reset=(1,), input_forget=(1,))
    if activations := s.pick("activations", None, "usual", "other"):
        names = ACTIVATIONS[s.op]
        settings["activations"] = (names if activations == "usual" else [*names[:-1], "Relu"]) * ways
    batch_first = settings.get("layout")
    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    optional = {"B": (ways, 2 * gates), "initial_h": state, "initial_c": state, "P": (ways, 3 * hidden)}
    for name, shape in optional.items():
        if s.has(name) and s.flag(f"has {name}", name == "B"):
            settings[name] = s.operand(name, shape, role="bias" if name == "B" else "weight")
    if lengths := s.pick("lengths", None, "full", "ragged"):
        require(lengths == "full" or steps > 1)
        first = steps - (lengths == "ragged")
        settings["sequence_lens"] = s.setting("sequence_lens", [first] + [steps] * (batch - 1), "int32")
    call = s.call(
        s.data((batch, steps, width) if batch_first else (steps, batch, width)),
        s.operand("W", (ways, gates, width)),
        s.operand("R", (ways, gates, hidden)),
        outputs=s.pick("outputs", *range(2 + (s.op == "LSTM"), 0, -1)),
        direction=direction,
        hidden_size=hidden,
        **settings,
    )
    call.unused = (0,) if call.outputs > 1 and s.flag("only the state") else ()
    return call
