"""Build the image's preprocessing into the model, so that it takes the bytes that the camera path has.

The mean and std (on the 0-255 scale), the order of the colours, an RGBA or grey input and a uint8 input
become nodes before the first layer. The exact rules then fold them into that layer's weights or into the
input's quantisation. A shift before a convolution that pads stays a node, since folding it into the bias
would change the borders. Settings that no flag gives are read from the model's metadata, and the new
contract is written back there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from graphfit.errors import InputError
from graphfit.fixing.interface.boundary import InterfaceChange, converting
from graphfit.graph import Node, Tensor
from graphfit.preprocessing.contract import CHANNELS, RAW, Contract, Normalization, scale_warnings
from graphfit.preprocessing.discovery import (
    ULTRALYTICS,
    Discovery,
    discover,
    encoding_of,
    evident_normalization,
    holds_plain_bytes,
)
from graphfit.preprocessing.encoding import Encoding
from graphfit.preprocessing.front import Conversion, float_front
from graphfit.preprocessing.image_input import ImageInput, image_inputs, normalizing_nodes, the_image_input
from graphfit.preprocessing.integer_front import Steps, input_steps, integer_front, plan
from graphfit.preprocessing.settings import Preprocessing
from graphfit.preprocessing.write_back import Sidecars, record
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.boundary import Bridge, swap_input
from graphfit.rewrite.editor import Editor
from graphfit.rulebook.preprocessing.channel_selection import fold_channel_order_into_conv
from graphfit.shapes import format_shape

RULE = "build-in-preprocessing"
FLAG = "--mean, --std, --normalize, --input-type, --input-color"


@dataclass
class BuiltIn:
    changes: list[InterfaceChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sidecars: Sidecars = field(default_factory=Sidecars)  # To be written once the model has been.


def build_in_preprocessing(
    editor: Editor,
    settings: Preprocessing | None,
    layout: str | None = None,
    accepts: Callable[[Node], bool] = lambda _node: True,
) -> BuiltIn:
    """Call it before the other changes of the interface. It also gives the image its new `layout`."""
    model, built, settings = editor.model, BuiltIn(), settings or Preprocessing()
    # A change of layout alone is this rule's business only if the model has a contract to keep true.
    if not settings and not (
        layout and len(images := image_inputs(model)) == 1 and discover(model, images[0]).statements
    ):
        return built
    old = the_image_input(model, settings.image_input)
    if old.tensor.is_output:
        raise InputError(f"{model.name}: input '{old.tensor.name}' is an output too, so it cannot be changed")
    found = discover(model, old)
    stated = Contract(color=None if found.original else settings.model_color).filled_from(found.contract)
    old_color = encoding_of(old, stated).color
    new_color = settings.input_color or old_color
    normalization = _normalization_to_build(model.name, found, settings, built.warnings)
    new = _new_input(old, new_color, settings.input_type, layout or old.layout)
    if normalization is None and (new.tensor.dtype, new_color, new.layout) == (
        old.tensor.dtype,
        old_color,
        old.layout,
    ):
        return built

    conversion = Conversion(old, old_color, new, new_color, normalization or RAW)
    bridge, before, after = _bridge(conversion, normalization is not None, accepts)
    if normalization is not None and not before.is_near(normalization):
        built.warnings.append(
            f"the input's quantisation is {before}: within half a step of {normalization}, so it is kept"
        )
    if _is_same(old, new) and old_color == new_color and before == after:
        description = f"input '{old.tensor.name}' already holds pixels: its quantisation is the normalisation"
        new = old
    else:
        description = _describe(conversion, normalization)
        swap_input(editor, old.tensor, new.tensor, bridge)
        if new_color != old_color:
            _fold_colors(editor)

    contract = replace(
        stated, color=new_color, normalization=after if normalization else stated.normalization
    )
    original = Contract(before if normalization else None, old_color)
    built.sidecars = record(model, found, new, contract, original)
    encodings = Encoding(new, new_color, after), Encoding(old, old_color, before)
    convert = converting(new.tensor.name, lambda array: encodings[1].encode(encodings[0].decode(array)))
    built.changes.append(InterfaceChange(RULE, description, original_feed=convert))
    return built


def _normalization_to_build(
    name: str, found: Discovery, settings: Preprocessing, warnings: list[str]
) -> Normalization | None:
    image, asked, stated = found.image, settings.normalization, found.contract.normalization
    if found.original is not None and found.original.normalization is not None:
        if asked is not None:
            warnings.append(
                f"{name} already has {found.original.normalization} built in; it is not added again"
            )
        return None
    if settings.input_color == "grey" and stated is not None and not stated.is_uniform:
        asked = asked or stated  # One channel cannot carry three means.
    elif not settings.wants_normalization:
        return None
    chosen = asked or (None if holds_plain_bytes(image) else stated) or evident_normalization(image)
    if chosen is None:
        raise InputError(
            f"{name}: nothing says how its input is normalised; give --normalize PRESET, or --mean and --std"
        )
    if holds_plain_bytes(image):
        if asked not in (None, RAW):
            raise InputError(
                f"{name}: input '{image.tensor.name}' already takes pixels as {image.tensor.type_name}"
            )
        return None
    if chosen != RAW and (nodes := normalizing_nodes(image)):
        listed = ", ".join(f"{node.op_type} '{node.name}'" for node in nodes)
        warnings.append(f"{name} already normalises its input ({listed}); {chosen} is applied before that")
    if asked is not None and stated is not None and not asked.is_near(stated):
        warnings.append(f"{found.origin_of('normalization')} says {stated}; building in {asked}, as asked")
    if chosen != RAW and any(statement.form == ULTRALYTICS for statement in found.statements):
        warnings.append(
            "Ultralytics' own predictor always divides by 255; feed the fixed model from your own code"
        )
    warnings += scale_warnings(chosen)
    return chosen


def _new_input(old: ImageInput, color: str, type_name: str | None, layout: str) -> ImageInput:
    (width, height), channels, tensor = old.size, len(CHANNELS[color]), old.tensor
    picture = (channels, height, width) if layout == "nchw" else (height, width, channels)
    shape = (*(tensor.shape or ())[:-3], *picture)
    return ImageInput(
        Tensor(tensor.name, tensor.graph, np.dtype(type_name or tensor.type_name), shape), layout
    )


def _bridge(
    conversion: Conversion, normalizes: bool, accepts: Callable[[Node], bool]
) -> tuple[Bridge, Normalization, Normalization]:
    """The bridge, and the normalisation of the old input and of the new, whose quantisation it sets."""
    old, new = conversion.old.tensor, conversion.new.tensor
    is_tflite, steps = old.graph.dialect.format == "tflite", input_steps(old)
    if steps is None or new.is_float:
        if old.quantization is not None and not old.is_float:
            raise InputError(
                f"input '{old.name}' is {old.type_name}; only float and 8-bit inputs can be changed"
            )
        if is_tflite and old.is_float and not new.is_float:
            new.quantization = Steps(1.0, 0, new.type_name).quantization
        bridge = partial(float_front, conversion, accepts)
        return lambda build, _: bridge(build), conversion.normalization, RAW

    if not normalizes:
        conversion = replace(conversion, normalization=steps.normalization)
    chosen = plan(conversion, steps)
    is_kept = not chosen.needs_conv and chosen.entry.stored_as(steps.type_name) == steps
    before = steps.normalization if is_kept else conversion.normalization
    if is_tflite:
        new.quantization = chosen.entry.quantization
    after = chosen.entry.normalization if is_tflite else RAW
    return lambda build, _: integer_front(conversion, chosen, build), before, after


def _fold_colors(editor: Editor) -> None:
    """Not left to the search, to which an alpha channel's products can outweigh a pass over the frame."""
    for node in [node for node in editor.model.graph.nodes if node.op in fold_channel_order_into_conv.roots]:
        attempt(fold_channel_order_into_conv, node, editor)


def _is_same(old: ImageInput, new: ImageInput) -> bool:
    facts = [(each.layout, each.tensor.dtype, each.tensor.quantization) for each in (old, new)]
    return facts[0] == facts[1]


def _describe(conversion: Conversion, normalization: Normalization | None) -> str:
    new, tensor = conversion.new, conversion.new.tensor
    form = f"{tensor.type_name} {conversion.new_color.upper()} in {new.layout.upper()}"
    form += f" ({format_shape(tensor.shape)})"
    if normalization is None:
        return f"input '{tensor.name}' is now {form}"
    pixels = "pixels less 128" if tensor.type_name == "int8" else "pixels from 0 to 255"
    return f"input '{tensor.name}' now takes {pixels}, as {form}; normalisation built in: {normalization}"
