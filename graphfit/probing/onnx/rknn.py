"""The ONNX cases for Rockchip's compiler, which is slow, renames its layers and has an old importer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from graphfit.probing.cases import Case, Outcome
from graphfit.probing.choices import Choices
from graphfit.probing.onnx.assembly import assemble
from graphfit.probing.onnx.cases import OnnxCases
from graphfit.probing.onnx.sketch import RECIPES, Sketch, schema_of
from graphfit.runtimes import Placement

T = TypeVar("T", bound=Hashable)

NEWEST_OPSET = 19
# The importer converts every model to one opset, so another matters only where the meaning changed.
OPSETS = {"AveragePool": (17,), "Scatter": (10,), "Upsample": (9,)}
OPSETS_WITH_FLATTENING = dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), (NEWEST_OPSET, 12))
UNASKED = ("Optional", "Sequence", "Random", "String", "com.microsoft.", "ai.onnx.ml.")
OWN_FACTS = {"Pow": {"input1.value": 1.0}, "Div": {"input0.constant": 0.8}}
NEVER_CAUSES = (
    "static",
    "graph_input",
    "graph_output",
    "quantiz",
    "symmetric",
    "has_empty_tensor",
    "axes.present",
)

# The options, beyond the usual one, of the choices that are cut short. Dynamic and empty tensors fail
# whatever the operator, and all fare alike at the graph's edges: the runtime's part of the profile says so.
Narrowing = Mapping[str, tuple[Hashable, ...]]
SWEEP: Narrowing = {
    "dynamic": (),
    "place": (),
    "type": ("int32",),
    "rank": (1, 2, 3, 4, 5),
    "channels": (3,),
    "width": (5, 64),
}
SHORT_SWEEP: Narrowing = {
    **SWEEP,
    "rank": (3, 5),
    "type": (),
    "channels": (),
    "width": (),
    "height": (),
    "batch": (),
}
# Rockchip's list of NPU operators, and those that its importer rewrites to them. Any other is asked once.
SWEPT: dict[str, Narrowing] = dict.fromkeys(
    (
        *("Add", "ArgMax", "AveragePool", "BatchNormalization", "Cast", "Concat", "Conv", "ConvTranspose"),
        *("DepthToSpace", "Div", "Expand", "Gather", "Gemm", "GlobalAveragePool", "GlobalMaxPool"),
        *("InstanceNormalization", "LayerNormalization", "MatMul", "Max", "MaxPool", "Min", "Mul", "Pad"),
        *("Pow", "PRelu", "ReduceMax", "ReduceMean", "ReduceSum", "Resize", "Slice", "Softmax"),
        *("SpaceToDepth", "Split", "Sub", "Tile", "Transpose", "Where"),
    ),
    SWEEP,
) | dict.fromkeys(
    (
        *("Abs", "And", "Clip", "Einsum", "Elu", "Equal", "GatherElements", "Greater", "GroupNormalization"),
        *("GRU", "Hardmax", "HardSigmoid", "HardSwish", "LeakyRelu", "Less", "LogSoftmax", "LpNormalization"),
        *(
            "LSTM",
            "MeanVarianceNormalization",
            "Mish",
            "Neg",
            "Not",
            "Or",
            "ReduceL1",
            "ReduceL2",
            "ReduceMin",
        ),
        *("Relu", "ScatterND", "Sigmoid", "Softplus", "Sqrt", "Sum", "Tanh", "Upsample"),
    ),
    SHORT_SWEEP,
)

# Choices with other options than the recipe's, where its usual case is refused or much of it is invalid here.
REPLACED: dict[str, Narrowing] = {
    "AveragePool": {"padding": ("even", "zero", "end", "SAME_UPPER")},
    "Div": {"swapped": (True, False)},
    "Pad": {
        "amount": (1, 2),
        "height": (6,),
        "batch": (3,),
        "has axes": (False,),
        "sides": ((1, 1), (0, 1)),
        "type": ("float32",),
    },
    "Pow": {
        "second is constant": (True, False),
        "second shape": ("scalar", "one", "channel"),
        "exponent": (2, 3, 0.5, -0.5, -1, 1.5, 4),
        "swapped": (False,),
    },
    "Resize": {
        "rank": (4, 3),
        "given": ("sizes", "scales"),
        "mode": ("linear", "nearest", "cubic"),
        "has axes": (False,),
        "height": (6,),
        **dict.fromkeys(("exclude_outside", "extrapolation_value", "cubic_coeff_a"), (None,)),
    },
}


class _Narrowed(Choices):
    """Offers the usual option, and those of the others that are worth a compile."""

    def __init__(self, choices: Choices, op: str) -> None:
        self._all = choices
        self._narrowing = SWEPT.get(op)
        self._replaced: Mapping[str, tuple[Any, ...]] = REPLACED.get(op, {})
        self.knobs, self.settings = choices.knobs, choices.settings

    def pick(self, name: str, *options: T, **how: Any) -> T:
        return self._all.pick(name, *self._kept(name, options), **how)

    def size(self, name: str, *options: int, **how: Any) -> int:
        return self._all.size(name, *self._kept(name, options), **how)

    def _kept(self, name: str, options: tuple[T, ...]) -> tuple[T, ...]:
        if name in self._replaced:
            return self._replaced[name]
        wanted = () if self._narrowing is None else self._narrowing.get(name, options)
        return (*options[:1], *(each for each in options[1:] if each in wanted))


def _opsets(op: str) -> tuple[int, ...]:
    return OPSETS.get(op) or OPSETS_WITH_FLATTENING.get(op) or (NEWEST_OPSET,)


class _Sketch(Sketch):
    def __init__(self, op: str, choices: Choices) -> None:
        super().__init__(op, Choices({}), quantize=False)
        self.pick, self.flag, self.size = choices.pick, choices.flag, choices.size
        self.opset = self.pick("opset", *_opsets(op))
        schema = schema_of(op, self.opset)
        assert schema
        self.version = schema.since_version


class RknnCases(OnnxCases):
    def operators(self) -> list[str]:
        known = (op for op in super().operators() if not any(part in op for part in UNASKED))
        return [op for op in known if (schema := schema_of(op, _opsets(op)[0])) and not schema.deprecated]

    def make(self, op: str, choices: Choices) -> Case:
        narrowed = _Narrowed(choices, op)
        sketch = _Sketch(op, narrowed)
        call = RECIPES[op](sketch)
        if op == "LayerNormalization":  # The importer knows no default for it.
            call.attributes.setdefault("epsilon", 1e-5)
        case = assemble(sketch, call, narrowed, between=True)
        # The importer gives up on many of these, and one compile is cheaper than halving a pack.
        is_steered = any(each and each.typical is not None for each in call.inputs)
        may_hang = op == "Einsum" or choices.settings.get("rank") == 5
        return replace(case, risky=is_steered or may_hang or op not in SWEPT)

    def outcomes(self, cases: Sequence[Case], placement: Placement) -> list[Outcome]:
        """A case is refused if any layer made from it is on the CPU, under whichever name.

        Reshapes do not count, since the shapes on either side decide where those run. Nor do the
        neighbours that the case was given.
        """
        left = [node for node in placement.cpu if node.op != "Reshape"]

        def is_refused(case: Case) -> bool:
            return any(case.name in node.name and f"n{case.name}" not in node.name for node in left)

        return [Outcome.REFUSED if is_refused(case) else Outcome.ACCEPTED for case in cases]

    def facts(self, op: str) -> Mapping[str, float]:
        own = {"names_axes": 0.95} if op.startswith("Reduce") else OWN_FACTS.get(op, {})
        costs = {**super().facts(op), **own}.items()
        # No size is bisected, so where many cases are drawn, one could only explain them by chance.
        unlikely = NEVER_CAUSES + ((".shape", ".elements") if op in REPLACED else ())
        return {fact: cost for fact, cost in costs if not any(part in fact for part in unlikely)}
