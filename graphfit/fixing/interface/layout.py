"""Take or return images in another layout: channels last (NHWC) or channels first (NCHW).

An accelerator works in one layout, and a camera delivers channels last. Matching the interface to
them saves a transpose of every frame. The flags apply to each input or output with four axes. Its
present layout is read from the convolution or pooling nearest to it, and one that already has the
layout asked for is left alone.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np

from graphfit.errors import InputError
from graphfit.fixing.interface.boundary import InterfaceChange, converting
from graphfit.graph import Node, Tensor
from graphfit.rewrite.boundary import swap_input, swap_output
from graphfit.rewrite.editor import Editor

RULE = "change-layout"
FLAG = "--input-layout, --output-layout"
CHANNEL_AXIS = {"nchw": 1, "nhwc": 3}
# To reach each layout from the other.
PERMUTATION = {"nhwc": (0, 2, 3, 1), "nchw": (0, 3, 1, 2)}
CHANNELS_FIRST_OPS = ("Conv", "Pool", "BatchNormalization", "InstanceNormalization", "DepthToSpace")
CHANNELS_LAST_OPS = ("CONV", "POOL_2D", "RESIZE_", "DEPTH_TO_SPACE")
FURTHEST_NODES = 64


def layout_named(layout: str | None, flag: str) -> str | None:
    if layout is not None and layout.lower() not in PERMUTATION:
        raise InputError(f"{flag} is nhwc or nchw, not '{layout}'")
    return layout and layout.lower()


def change_input_layout(editor: Editor, layout: str) -> Iterator[InterfaceChange]:
    graph, perm, back = editor.model.graph, PERMUTATION[layout], np.argsort(PERMUTATION[layout]).tolist()
    for old in _to_change(editor, graph.inputs, layout, "--input-layout"):
        new = Tensor(old.name, graph, old.dtype, tuple((old.shape or ())[axis] for axis in perm))
        new.quantization = old.quantization
        swap_input(editor, old, new, lambda build, fed: build.transpose(fed, back))
        convert = converting(new.name, partial(np.transpose, axes=back))
        yield InterfaceChange(RULE, f"input '{new.name}' is now {layout.upper()}", original_feed=convert)


def change_output_layout(editor: Editor, layout: str) -> Iterator[InterfaceChange]:
    perm, back = PERMUTATION[layout], np.argsort(PERMUTATION[layout]).tolist()
    for old in _to_change(editor, editor.model.graph.outputs, layout, "--output-layout"):
        name = old.name
        swap_output(editor, old, lambda build, result: build.transpose(result, perm))
        convert = converting(name, partial(np.transpose, axes=back))
        yield InterfaceChange(RULE, f"output '{name}' is now {layout.upper()}", original_outputs=convert)


def _to_change(editor: Editor, tensors: list[Tensor], layout: str, flag: str) -> list[Tensor]:
    candidates = [t for t in dict.fromkeys(tensors) if len(t.shape or ()) == 4 and t.load is None]
    images = {t: _channel_axis(t) for t in candidates if t.is_input != t.is_output}
    if not any(axis in CHANNEL_AXIS.values() for axis in images.values()):
        raise InputError(f"{editor.model.name}: {flag} finds no image: a tensor with four axes and channels")
    others = set(CHANNEL_AXIS.values()) - {CHANNEL_AXIS[layout]}
    return [tensor for tensor, axis in images.items() if axis in others]


def _channel_axis(image: Tensor) -> int | None:
    """Follow the tensor inwards, through transposes, to the first operator that tells channels apart."""
    # Each entry has, for every axis of that tensor, the axis of `image` that it corresponds to.
    queue = deque([(image, [0, 1, 2, 3])])
    for _ in range(FURTHEST_NODES):
        if not queue:
            break
        tensor, axes = queue.popleft()
        nodes = list(tensor.consumers) if image.is_input else [tensor.producer] if tensor.producer else []
        for node in nodes:
            if any(part in node.op for part in CHANNELS_FIRST_OPS + CHANNELS_LAST_OPS):
                return axes[1 if node.graph.dialect.format == "onnx" else 3]
            for other in node.outputs if image.is_input else node.inputs:
                if len(other.shape or ()) == 4 and not other.is_constant and node.kind != "Reshape":
                    queue.append((other, _through(node, axes, forwards=image.is_input)))
    few = [axis for axis in CHANNEL_AXIS.values() if (image.shape or ())[axis] in (1, 3, 4)]
    return few[0] if len(few) == 1 else None


def _through(node: Node, axes: list[int], forwards: bool) -> list[int]:
    if node.kind != "Transpose":
        return axes
    perm = node.arg("perm", [3, 2, 1, 0])
    return [axes[axis] for axis in (perm if forwards else np.argsort(perm))]
