"""GF6xx: the model's quantisation against the kind that the target wants."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

from graphfit.graph import Node
from graphfit.graph.quantized import Linear
from graphfit.graph.survey import Layer, has_weights, quantized_layers
from graphfit.linting.finding import Detected, detector
from graphfit.simulate.simulation import Simulation
from graphfit.wording import counted

FORMS = {"qdq": "QDQ", "qoperator": "QOperator", "dynamic": "dynamic"}
_LAYERS: WeakKeyDictionary[Simulation, list[Layer]] = WeakKeyDictionary()


def layers_of(simulation: Simulation) -> list[Layer]:
    if simulation not in _LAYERS:
        _LAYERS[simulation] = quantized_layers(simulation.model)
    return _LAYERS[simulation]


def needs_quantizing(simulation: Simulation) -> bool:
    return simulation.profile.quantization.integer_only and not any(
        each.output for each in layers_of(simulation)
    )


def _refused(simulation: Simulation, test: Callable[[Layer], object]) -> list[Layer]:
    """A scheme that the target runs anyway is no fault, so only layers on the CPU are held against it."""
    return [each for each in layers_of(simulation) if simulation.placement[each.node] == "cpu" and test(each)]


def _activations(layer: Layer) -> tuple[Linear, ...]:
    return (*layer.inputs, layer.output) if layer.output else layer.inputs


def _report(layers: Iterable[Layer], found: str, wanted: str) -> Detected:
    if nodes := [layer.node for layer in layers]:
        yield f"{found} in {counted(len(nodes), 'layer')}; {wanted}", nodes


@detector("GF601", "error")
def float_model_on_integer_target(simulation: Simulation) -> Detected:
    """The model is in floating point, and the target computes only on integers.

    No rewrite helps: the model has to be calibrated on real inputs. Run
    `graphfit quantize MODEL --target T --data DIR -o OUT`.
    """
    if needs_quantizing(simulation):
        nodes: list[Node] = [
            each.node for each in simulation.cpu if any(t.is_float for t in each.node.outputs)
        ]
        if nodes and not any(each.form == "qoperator" for each in layers_of(simulation)):
            target = simulation.profile.name
            message = f"{target} runs only integer models, and this one computes in floating point"
            yield (
                f"{message}; run `graphfit quantize`",
                [node for node in nodes if has_weights(node)] or nodes,
            )


@detector("GF602", "warning")
def quantization_form(simulation: Simulation) -> Detected:
    """The model is quantised in a form that the target does not run on integers: QDQ, QOperator or dynamic.

    QDQ keeps the float operators between QuantizeLinear and DequantizeLinear nodes. QOperator has integer
    operators such as QLinearConv, which `graphfit fix` turns into QDQ. Dynamic quantisation works out scales
    for each input, which accelerators cannot; quantise the float model again with `graphfit quantize`.
    """
    taken, target = simulation.profile.quantization.forms, simulation.profile.name
    is_onnx = simulation.model.format == "onnx"
    wanted = f"{target} takes {' or '.join(FORMS[form] for form in taken) or 'no'} quantisation"
    for form, name in FORMS.items():
        if form not in taken:
            layers = layers_of(simulation) if is_onnx else _refused(simulation, lambda _layer: True)
            chosen = (layer for layer in layers if layer.form == form)
            yield from _report(
                chosen, f"{name} quantisation", wanted if is_onnx else f"{target} needs fixed scales"
            )


@detector("GF603", "warning")
def quantized_type(simulation: Simulation) -> Detected:
    """Activations or weights have an integer type that the target does not take, such as int8 for uint8.

    In a QDQ model `graphfit fix` converts between signed and unsigned exactly, by moving the zero point.
    Another width needs `graphfit quantize` on the float model.
    """
    scheme = simulation.profile.quantization
    roles: dict[str, tuple[list[str], Callable[[Layer], tuple[Linear, ...]]]] = {
        "activations": (scheme.activations, _activations),
        "weights": (scheme.weights, lambda layer: (layer.weights,) if layer.weights else ()),
    }
    for role, (taken, used) in roles.items():
        by_type: dict[str, list[Layer]] = {}
        for layer in _refused(simulation, used) if taken else ():
            for name in sorted({each.dtype.name for each in used(layer)} - {*taken}):
                by_type.setdefault(name, []).append(layer)
        for name, layers in by_type.items():
            yield from _report(
                layers, f"{name} {role}", f"{simulation.profile.name} takes {', '.join(taken)}"
            )


@detector("GF604", "warning")
def asymmetric_quantization(simulation: Simulation) -> Detected:
    """A zero point is not 0 where the target needs symmetric quantisation.

    `graphfit fix` centres weights whose values still fit in int8. Anything else needs `graphfit quantize` on
    the float model.
    """
    scheme, wanted = simulation.profile.quantization, f"{simulation.profile.name} needs a zero point of 0"

    def is_shifted(linear: Linear | None) -> bool:
        return linear is not None and linear.dtype.kind == "i" and bool(linear.zero_point.any())

    if scheme.symmetric_weights:
        yield from _report(
            _refused(simulation, lambda layer: is_shifted(layer.weights)), "asymmetric weights", wanted
        )
    if scheme.symmetric_activations:
        layers = _refused(simulation, lambda layer: any(map(is_shifted, _activations(layer))))
        yield from _report(layers, "asymmetric activations", wanted)


@detector("GF605", "warning")
def per_channel_quantization(simulation: Simulation) -> Detected:
    """A tensor has a scale for each channel where the target takes only one for the whole tensor.

    `graphfit fix` merges scales that are all equal. Otherwise run `graphfit quantize` on the float model.
    Targets that take per-channel weights mostly want them signed, and never take per-channel activations.
    """
    scheme, target = simulation.profile.quantization, simulation.profile.name

    def is_refused(weights: Linear | None) -> bool:
        if weights is None or weights.is_per_tensor:
            return False
        return not scheme.per_channel or (scheme.symmetric_weights and weights.dtype.kind == "u")

    wanted = (
        "takes them only as symmetric signed integers" if scheme.per_channel else "takes one scale a tensor"
    )
    layers = _refused(simulation, lambda layer: is_refused(layer.weights))
    yield from _report(layers, "per-channel weights", f"{target} {wanted}")
    layers = _refused(simulation, lambda layer: not all(each.is_per_tensor for each in _activations(layer)))
    yield from _report(layers, "per-channel activations", f"{target} takes one scale for an activation")


@detector("GF606", "note")
def per_tensor_depthwise_weights(simulation: Simulation) -> Detected:
    """A depthwise convolution has one scale for its weights, though the target takes one a channel.

    The channels of such a layer differ widely in size, so one scale rounds the small ones away. It is the
    usual cause of a MobileNet's lost accuracy. `graphfit quantize` on the float model gives each its own.
    """

    def is_coarse(layer: Layer) -> bool:
        if layer.weights is None or not layer.weights.is_per_tensor:
            return False
        return layer.node.op == "DEPTHWISE_CONV_2D" or bool(layer.node.attrs.get("group", 1) > 1)

    scheme = simulation.profile.quantization
    if scheme.per_channel and scheme.weights:
        wanted = f"{simulation.profile.name} also takes per-channel weights, which are more accurate"
        yield from _report(filter(is_coarse, layers_of(simulation)), "per-tensor depthwise weights", wanted)


@detector("GF607", "warning")
def scales_must_match(simulation: Simulation) -> Detected:
    """An operator's inputs and output have different scales, and the target needs them equal.

    The accelerator only copies, compares or averages bytes there. In a QDQ model `graphfit fix` requantises
    the inputs first where that is exact; otherwise run `graphfit quantize` on the float model.
    """
    ops = simulation.profile.quantization.matching_scales
    layers = [
        layer
        for layer in layers_of(simulation)
        if layer.node.op in ops and layer.output and not all(map(layer.output.is_same, layer.inputs))
    ]
    names = ", ".join(dict.fromkeys(layer.node.op for layer in layers))
    wanted = f"{simulation.profile.name} needs one scale and zero point for the inputs and output of {names}"
    yield from _report(layers, "scales that differ", wanted)
