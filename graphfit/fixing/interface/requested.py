"""Apply the interface changes that a request asks for, in an order in which they compose."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from graphfit.fixing.interface.boundary import InterfaceChange
from graphfit.fixing.interface.int32_inputs import take_int32_inputs
from graphfit.fixing.interface.layout import change_input_layout, change_output_layout
from graphfit.fixing.interface.pin import pin_inputs
from graphfit.fixing.request import Interface, Request
from graphfit.graph import Node
from graphfit.rewrite.editor import Editor
from graphfit.simulate import LivePlan, outline


@dataclass
class NewInterface:
    changes: list[InterfaceChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Called with the model's final path. It returns warnings.
    write_sidecars: Callable[[Path], list[str]] | None = None


def change_interface(editor: Editor, request: Request) -> NewInterface:
    wanted, result = request.interface, NewInterface()
    if wanted.preprocessing or wanted.input_layout:
        from graphfit.fixing.interface.preprocessing import build_in_preprocessing

        plans = [LivePlan(outline(editor.model, profile)) for profile in request.profiles]

        def accepts(node: Node) -> bool:
            return all(plan.accepts(node) for plan in plans)

        built = build_in_preprocessing(editor, wanted.preprocessing, wanted.input_layout, accepts)
        result = NewInterface(built.changes, built.warnings, built.sidecars.write)
    result.changes += change_tensors(editor, wanted)
    return result


def change_tensors(editor: Editor, wanted: Interface) -> list[InterfaceChange]:
    """The changes that the model does not record, and that `validate` must therefore be told of."""
    changes = list(pin_inputs(editor, wanted.pins))
    if wanted.int32_inputs:
        changes += take_int32_inputs(editor)
    if wanted.input_layout:
        changes += change_input_layout(editor, wanted.input_layout)
    if wanted.output_layout:
        changes += change_output_layout(editor, wanted.output_layout)
    return changes
