"""The ONNX cases for Rockchip's compiler, which is slow, renames its layers and has an old importer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from graphfit.graph import Node
from graphfit.probing.cases import Case, Outcome, Plan
from graphfit.probing.choices import Choices, require
from graphfit.probing.onnx.assembly import assemble
from graphfit.probing.onnx.cases import OnnxCases
from graphfit.probing.onnx.sketch import RECIPES, Sketch, schema_of
from graphfit.probing.plans import PLANS
from graphfit.runtimes import Placement
from graphfit.targets.rockchip.lowerings.removals import moves_nothing

T = TypeVar("T", bound=Hashable)

NEWEST_OPSET = 19
# The importer converts every model to one opset, so another matters only where the meaning changed.
OPSETS = {"AveragePool": (17,), "Scatter": (10,), "Upsample": (9,)}
OPSETS["Gemm"] = (13,)  # So that it shares no model: one Gemm changes how every matrix is held.
OPSETS_WITH_FLATTENING = dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), (NEWEST_OPSET, 12))
UNASKED = ("Optional", "Sequence", "Random", "String", "com.microsoft.", "ai.onnx.ml.")
OWN_FACTS = {
    **{op: {"rknn_changed_axes": 0.9} for op in ("Expand", "Tile", "Upsample")},
    **{op: {"starts_window_outside": 0.5} for op in ("LpPool", "MaxPool")},
    "AveragePool": {"starts_window_outside": 0.5, "windows_outspan_input": 0.5, "has_padding": 0.5},
    **{op: {"variables.rank.uniform": 0.7} for op in ("Greater", "Less", "Max")},
    "Div": {"stretched_inputs": 1.1, "input0.constant": 0.8, "rknn_is_one_pixel": 0.8},
    "Pad": {"rknn_splits_channel_group": 0.5, "axes.present": 0.8},
    "Pow": {"input1.value": 1.0},
    "Resize": {"rknn_changed_axes": 0.9, "largest_growth": 1.0, "whole_ratios": 1.0},
    "Slice": {"flips_last_axis": 0.7},
    "Softmax": {"rknn_softmax_sides": 1.0},
    "Where": {"variables.elements.min": 0.7, "variables.rank.uniform": 0.7},
}
# Among so few cases a size would explain by chance. The operators that have a limit on one name it above.
NEVER_CAUSES = (
    *("static", "graph_input", "graph_output", "quantiz", "symmetric", "axes.present", ".type.uniform"),
    *(".shape", ".elements", "axis_size", "resize_scale"),
)

# The options, beyond the usual one, of the choices that are cut short. Dynamic and empty tensors fail
# whatever the operator, and all fare alike at the graph's edges: the runtime's part of the profile says so.
Narrowing = Mapping[str, tuple[Hashable, ...]]
SWEEP: Narrowing = {
    **dict.fromkeys(("dynamic", "place", "output declared", "index type", "exponent type"), ()),
    "type": ("float32", "float16", "int32", "int64", "bool"),
    "rank": (1, 2, 3, 4, 5),
    "new rank": (0, 1, 2, 4, 5),
    "channels": (1, 3, 16),
}
GLANCE: Narrowing = {**SWEEP, "rank": (2, 3), **dict.fromkeys(("type", "channels", "height", "width"), ())}
# Rockchip's list of NPU operators, and those that its importer rewrites to them. Others get a glance.
SWEPT = {
    *("Abs", "Add", "And", "ArgMax", "AveragePool", "BatchNormalization", "Cast", "Clip", "Concat", "Conv"),
    *("ConvTranspose", "CumSum", "DepthToSpace", "Div", "Einsum", "Elu", "Equal", "Expand", "Gather", "GRU"),
    *("GatherElements", "GatherND", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "Greater", "Hardmax"),
    *("HardSigmoid", "HardSwish", "InstanceNormalization", "LayerNormalization", "LeakyRelu", "Less"),
    *("LpNormalization", "LSTM", "MatMul", "Max", "MaxPool", "Min", "Mul", "Neg", "Pad", "Pow", "PRelu"),
    *("ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum", "Relu", "Resize", "ScatterND", "Sigmoid", "Slice"),
    *("Softmax", "Softplus", "SpaceToDepth", "Split", "Sqrt", "Sub", "Sum", "Tanh", "Tile", "Transpose"),
    *("Upsample", "Where"),
}
# Choices with other options than the recipe's, where its usual case is refused or much of it is invalid here.
REPLACED: dict[str, Narrowing] = {
    # It hangs if a node reads another output, which the runtime's part of the profile says.
    **{op: {"outputs": (1,)} for op in ("Dropout", "LayerNormalization")},
    **{op: {"stride": (2, 1, 3, 4, 8, 16)} for op in ("AveragePool", "MaxPool")},
    "GatherElements": {"count": (3, 2)},
    "Pad": {"channels": (8, 1, 3, 16)},
    "Resize": {"mode": ("linear", "nearest", "cubic"), "given": ("sizes", "scales")},
    "ReduceMax": {
        "axes": ((1,), (-1,), (0,), (2,), (1, 2), (2, 3), (1, 2, 3), None),
        "axes is constant": (True,),  # It takes fed axes by ignoring them.
    },
    "Where": {"second is constant": (True, False)},
    "Pow": {
        "second is constant": (True, False),
        "second shape": ("scalar", "one", "channel", "last", "same"),
        "exponent": (2, 3, 0.5, -0.5, -1, 1.5, 4, None),
    },
}
# Choices under each of whose options the others are swept again.
PIVOTS = {
    **dict.fromkeys(("Div", "Where"), ("swapped", "second is constant")),
    **dict.fromkeys(("Greater", "Less", "Max"), ("second is constant",)),
    "AveragePool": ("count_include_pad",),
    "Pad": ("padded axes", "sides"),
    "Resize": ("mode", "coordinates"),
}
# Rare choices, which are asked about only by themselves. In company they meet the importer's special cases,
# and those would yield limits that are wrong for everyday models.
ALONE = {"type", "has axes", "extrapolation_value", "exclude_outside", "cubic_coeff_a", "antialias"}
ALONE_AS = {("rank", 5), ("coordinates", "tf_crop_and_resize"), ("rounding", "up, to one window")}
ALONE_AS |= {("amount", -1), ("amount", -3), ("sides", (1, -1)), ("mode", "wrap")}
ALONE_AS |= {(f"{side} rank", rank) for side in ("left", "right") for rank in (5, 6)}


class _Narrowed(Choices):
    """Offers the usual option, and those of the others that are worth a compile."""

    def __init__(self, choices: Choices, op: str) -> None:
        self._all, self._op = choices, op
        self._narrowing = SWEEP if op in SWEPT else GLANCE
        self._replaced: Mapping[str, tuple[Any, ...]] = REPLACED.get(op, {})
        self.knobs, self.settings = choices.knobs, choices.settings

    def pick(self, name: str, *options: T, **how: Any) -> T:
        if name in PIVOTS.get(self._op, ()):
            how["pivots"] = options
        return self._all.pick(name, *self._kept(name, options), **how)

    def size(self, name: str, *options: int, **how: Any) -> int:
        # A tall, narrow tensor or a large batch takes so long to compile that it would pass for a hang.
        if name in ("height", "batch") and self._op != "Softmax":
            how["cap"] = 0
        return self._all.size(name, *self._kept(name, options), **how)

    def _kept(self, name: str, options: tuple[T, ...]) -> tuple[T, ...]:
        if name in self._replaced:
            return self._replaced[name]
        wanted = self._narrowing.get(name, options)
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
        is_steered = any(each and each.typical is not None for each in call.inputs)
        is_rare = is_steered or ALONE & set(choices.settings) or ALONE_AS & set(choices.settings.items())
        require(not is_rare or len(set(choices.settings) - {"given"}) == 1 or op == "Cast")
        # The importer gives up on many of these, and one compile is cheaper than halving a pack.
        may_hang = op == "Einsum" or any(each and len(each.shape) > 4 for each in call.inputs)
        return replace(case, risky=case.risky or is_steered or may_hang or op not in SWEPT)

    def outcomes(self, cases: Sequence[Case], placement: Placement) -> list[Outcome]:
        """A case is refused if any layer made from it is on the CPU, under whichever name.

        Reshapes do not count, nor the Transposes that bring an axis to the channels: the layers on either
        side decide where those run. Nor do the neighbours that the case was given.
        """

        def is_refused(case: Case) -> bool:
            glue = ("Reshape",) if case.op in ("Gemm", "Transpose") else ("Reshape", "Transpose")
            left = (node for node in placement.cpu if node.op not in glue)
            return any(case.name in node.name and f"n{case.name}" not in node.name for node in left)

        return [Outcome.REFUSED if is_refused(case) else Outcome.ACCEPTED for case in cases]

    def nodes(self, cases: Sequence[Case]) -> Sequence[Node | None]:
        """Not those that the importer removes, which say nothing of their operator."""
        return [None if node is None or moves_nothing(node) else node for node in super().nodes(cases)]

    def facts(self, op: str) -> Mapping[str, float]:
        own, never = OWN_FACTS.get(op, {}), [*NEVER_CAUSES]
        if op.startswith("Reduce"):  # In older opsets the axes are no tensor.
            own, never = {"names_axes": 0.95}, [*never, "tensors.", "inputs.", "input_count"]
        costs = super().facts(op).items()
        return {fact: cost for fact, cost in costs if not any(part in fact for part in never)} | own


# Not those that get Transposes: whether these cancel depends on the neighbours, which the simulator follows.
SIZED = (
    *("Add", "AveragePool", "Concat", "Conv", "ConvTranspose", "Gather", "Gemm", "GlobalAveragePool"),
    *("GlobalMaxPool", "MaxPool", "Resize", "Slice", "Softmax", "Split"),
)
PLANS.add("rknn", Plan(pack=12, sizes=SIZED, fails_first=True, timeout=10, cases=RknnCases))
