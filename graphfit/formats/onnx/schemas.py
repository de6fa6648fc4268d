"""What ONNX's operator definitions say, read once for each operator."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx import AttributeProto, defs, numpy_helper

from graphfit.formats.onnx.errors import Invalid

STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Operator:
    schema: Any  # An OpSchema. ONNX's stubs lack some of its members.
    version: int
    defaults: dict[str, Any]
    attribute_types: dict[str, int]
    input_places: dict[str, int]
    input_range: range
    output_range: range


@cache
def operator(op: str, opset: int, domain: str = "") -> Operator | None:
    try:
        schema: Any = defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    attributes = schema.attributes
    return Operator(
        schema,
        schema.since_version,
        {name: plain_value(a.default_value) for name, a in attributes.items() if a.default_value.type},
        {name: int(attribute.type.value) for name, attribute in attributes.items()},
        {formal.name: index for index, formal in enumerate(schema.inputs)},
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
    )


def qualified(op_type: str, domain: str) -> str:
    return op_type if domain in STANDARD_DOMAINS else f"{domain}.{op_type}"


def plain_value(attribute: AttributeProto) -> Any:
    """The value as numbers, text or lists of them. Any other kind stays in ONNX's own form."""
    match attribute.type:
        case AttributeProto.INTS:
            return attribute.ints[:]
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.FLOATS:
            return attribute.floats[:]
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        case AttributeProto.TENSOR if not attribute.t.external_data:
            try:
                return numpy_helper.to_array(attribute.t)
            except (ValueError, TypeError, KeyError, AssertionError) as error:
                raise Invalid(f"attribute '{attribute.name}' holds a corrupt tensor") from error
    return attribute
