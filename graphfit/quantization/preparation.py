"""Bring a float model into the form that loses least to its quantiser."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphfit.errors import InputError, suggest
from graphfit.formats import load
from graphfit.graph import Model, Node
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE
from graphfit.graph.survey import has_weights, is_quantized
from graphfit.preprocessing.arrays import Feed
from graphfit.preprocessing.samples import spread
from graphfit.profiles import Profile, Support
from graphfit.profiles.schema import SharedLimit
from graphfit.profiles.support import NO_ARITHMETIC
from graphfit.progress import report_progress
from graphfit.quantization.equalization import equalize
from graphfit.quantization.masks import clamp_masks
from graphfit.quantization.norm_gains import separate_gains
from graphfit.quantization.quantizers import Quantizer
from graphfit.quantization.rounding import round_weights
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.catalogue import built_in_rules
from graphfit.rewrite.editor import MADE_MARK, Change, Editor, is_live
from graphfit.rulebook.normalizations.fuse import is_rms_norm
from graphfit.simulate import simulate
from graphfit.simulate.lowerings.qdq import FORMS
from graphfit.validation.sources import path_of

#: Applies `fix`'s exact rules for a profile, and writes the result to the path. Gives it and the rules used.
Rewriter = Callable[[Model, Profile, Path], tuple[Model, dict[str, int]]]
Sizes = dict[str, tuple[int, ...]]
#: The first opset with per-channel scales, and the first with 16-bit integers.
PER_CHANNEL_OPSET, WIDE_OPSET = 13, 21
RMS_NORM_OPSET = 23
#: Each leaves fewer tensors to round, and none of squares or exponentials.
FUSIONS = (
    *("unguard-softmax", "fuse-softmax", "fuse-gelu", "fuse-layer-norm", "fuse-rms-norm", "fuse-sigmoid"),
    *("fuse-hard-sigmoid", "fuse-hard-swish", "fuse-leaky-relu", "fold-output-normalization"),
)
CURVES = ("Erf", "Sqrt", "Sigmoid", "Tanh")
CHANNEL_SAMPLES, ROUNDING_SAMPLES = 12, 24


def check_names(model: Model, names: Collection[str], origin: str) -> None:
    known = {node.name for node in model.walk()} if names else set()
    for name in names:
        if name not in known:
            raise InputError(f"{origin}: {model.name} has no node '{name}'{suggest(name, known)}")


def check_float(model: Model) -> None:
    if is_quantized(model):
        raise InputError(f"{model.name} is already quantised; give the float model")
    if any(tensor.type_name == "float16" for node in model.walk() for tensor in node.outputs):
        raise InputError(f"{model.name} computes in float16; the quantisers need a float32 model")
    if len(model.graphs) > 1:
        raise InputError(f"{model.name} has several signatures, and --data can feed only one")


def taking_floats(profile: Profile) -> Profile:
    """The target as it would be with floats, which foretells what it makes of the model once quantised."""
    limits = [each for each in profile.limits if each.use != "float" or each.facts or each.when]
    if profile.quantization.integer_only and "qdq-groups" in profile.runtime.lowerings:
        # An operator that forms no group with its QDQ nodes would stay in float.
        groups = [*FORMS, *NO_ARITHMETIC, *QUANTIZE, *DEQUANTIZE, "Identity"]
        limits.append(SharedLimit(facts=["output0.type"], refused=["float32"], except_ops=groups))
    scheme = profile.quantization.replace(integer_only=False)
    return profile.replace(precision=None, quantization=scheme, limits=limits)


@dataclass
class Preparation:
    """`model` is always as its file has it."""

    model: Model
    feeds: Sequence[Feed]
    profile: Profile
    quantizer: Quantizer
    #: The user's names of the nodes to leave in float.
    excluded: Collection[str]
    #: How often each rule or step was used.
    done: Counter[str] = field(default_factory=Counter)
    _depths: dict[str, int] = field(default_factory=dict)

    def run(self, steps: Collection[str], rewrite: Rewriter) -> None:
        report_progress("Preparing the model")
        if self.model.format == "onnx":
            self._restructure(steps, rewrite)
        else:
            # Weights stored as float16 or sparse would be taken for activations.
            self._apply(["fold-constants"], taking_floats(self.profile))
        scheme = self.quantizer.scheme
        untouched = self._as_excluded()
        if "equalize-channels" in steps and scheme.per_channel:
            self._note(
                "equalize-channels", equalize(self.model, spread(self.feeds, CHANNEL_SAMPLES), untouched)
            )
        if "round-weights" in steps and scheme.weights in ("int8", "int4"):
            self.quantizer.unrounded = path_of(self.model) if self.model.format == "onnx" else None
            feeds, bits = spread(self.feeds, ROUNDING_SAMPLES), int(scheme.weights.removeprefix("int"))
            self._note("round-weights", round_weights(self.model, feeds, bits, scheme.per_channel, untouched))

    def _restructure(self, steps: Collection[str], rewrite: Rewriter) -> None:
        self._convert_opset()
        self.model = load(self.quantizer.fold(path_of(self.model)), name=self.model.name)
        profile = taking_floats(self.profile)
        self._apply(FUSIONS, profile)
        simulation = simulate(self.model, profile)
        if (simulation.cpu or not simulation.loads or simulation.miscomputed) and not self.excluded:
            self.model, rules = rewrite(self.model, profile, self.quantizer.new_path())
            self.done.update(rules)
            self._apply(["unguard-softmax"], profile)
        if "16" in self.quantizer.scheme.activations:
            self._note("separate-gains", separate_gains(self.model))
        if "clamp-masks" in steps:
            self._depths = clamp_masks(self.model, spread(self.feeds, CHANNEL_SAMPLES))
            self._note("clamp-masks", len(self._depths))

    def as_calibrated(self, feed: Feed) -> Feed:
        return feed | {
            name: feed[name].clip(-depth, depth) for name, depth in self._depths.items() if name in feed
        }

    def in_float(self) -> set[str]:
        """What the user excluded, what runs on the CPU anyway, and the activations that the target fuses."""
        if self.model.format != "onnx":
            return self._as_excluded()
        simulation = simulate(self.model, taking_floats(self.profile))
        nodes = [each.node for each in simulation.cpu if not each.is_added and each.place == "tail"]
        for step in simulation.index_of:
            fused = simulation.nodes_of(step)
            if (
                len(fused) > 1
                and any(node.op in CURVES for node in fused)
                and not any(map(has_weights, fused))
            ):
                nodes += fused
        return self._as_excluded() | {node.name for node in nodes}

    def _as_excluded(self) -> set[str]:
        """A fused node's name starts with that of one of the user's."""
        stems = tuple(name + mark for name in self.excluded for mark in ("/MatMulAddFusion", MADE_MARK))
        return {
            node.name
            for node in self.model.walk()
            if node.name in self.excluded or node.name.startswith(stems)
        }

    def _convert_opset(self) -> None:
        from graphfit.formats.onnx.opsets import in_opset

        newest = min(WIDE_OPSET, self.profile.opset.max or WIDE_OPSET)
        # Spelled out, a norm holds squares, whose range no 16 bits span in a language model.
        has_rms = any(node.op == "ReduceMean" and is_rms_norm(node) for node in self.model.graph.nodes)
        is_fusable = has_rms and (self.profile.opset.max or RMS_NORM_OPSET) >= RMS_NORM_OPSET
        fusing = [RMS_NORM_OPSET] * (
            is_fusable and "RMSNormalization" in (*self.profile.supported, *self.profile.ops)
        )
        for opset in (*fusing, newest, PER_CHANNEL_OPSET):
            if self.model.dialect.opset < opset and (converted := in_opset(self.model, opset, {})):
                self.model = converted
                self._note("convert-opset", 1)

    def _apply(self, names: Iterable[str], profile: Profile) -> None:
        """Use each rule wherever the target takes what it makes."""
        editor, support = Editor(self.model), Support(profile)
        rules, changes = {rule.name: rule for rule in built_in_rules()}, self.done.total()

        def is_taken(node: Node) -> bool:
            return not support.refusals(node)

        for rule in (rules[name] for name in names if rules[name].min_opset <= self.model.dialect.opset):
            for node in list(self.model.walk()):
                if is_live(node) and {node.op, "*"} & {*rule.roots}:
                    start, change = editor.journal.position, attempt(rule, node, editor, is_taken)
                    if not isinstance(change, Change):
                        continue
                    if all(map(is_taken, change.added)) and all(
                        n.name not in self.excluded for n in change.removed
                    ):
                        self.done[rule.name] += 1
                    else:
                        editor.journal.seek(start)
        if self.done.total() > changes:
            self._save()

    def _note(self, step: str, count: int) -> None:
        if count:
            self.done[step] += count
            self._save()

    def _save(self) -> None:
        path = self.quantizer.new_path()
        self.model.dialect.write(self.model, path)
        self.model = load(path, name=self.model.name)


def sizes_to_freeze(
    model: Model, feeds: Sequence[Feed], profile: Profile, sized: Callable[[Sizes], Model]
) -> Sizes:
    """The shapes that all the samples have, for the dynamic inputs, if the target does better with those."""
    found = {
        tensor.name: {feed[tensor.name].shape for feed in feeds}
        for tensor in model.graph.inputs
        if not tensor.is_static and all(tensor.name in feed for feed in feeds)
    }
    sizes = {name: min(shapes) for name, shapes in found.items() if len(shapes) == 1 and 0 not in min(shapes)}
    if not sizes:
        return {}
    before, after = (simulate(each, taking_floats(profile)) for each in (model, sized(sizes)))
    return sizes if (after.loads, -len(after.cpu)) > (before.loads, -len(before.cpu)) else {}
