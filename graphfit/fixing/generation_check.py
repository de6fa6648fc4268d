"""Hold a fixed decoder against its original over many tokens."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphfit.decoding.decoder import recognise
from graphfit.errors import InputError
from graphfit.fixing.draft import Applied
from graphfit.fixing.request import Interface, Request
from graphfit.fixing.result import FixResult
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.graph.survey import is_quantized
from graphfit.rewrite.rule import Kind
from graphfit.validation.generation import FEWEST_ANSWERS, Generator


def generation_limits(
    original: Model, request: Request, applied: Sequence[Applied]
) -> tuple[float, float | None]:
    is_approximate = any(entry.kind is Kind.APPROXIMATE for entry in applied)
    # In a quantised model the last bit of a float can decide a whole step, which the cache then keeps.
    return request.max_error * is_approximate, FEWEST_ANSWERS if is_quantized(original) else None


def refuse_idle_tokens(model: Model, request: Request) -> None:
    if request.tokens and recognise(model) is None:
        raise InputError(f"{model.name}: --tokens is for a decoder with a cache of past keys and values")


def with_generation(
    result: FixResult, source: Path | bytes, given: Model, request: Request, fixed: Model | None
) -> FixResult:
    """If the check fails, the result is withheld."""
    keeps_interface = replace(request.interface, int32_inputs=False) == Interface()
    if not (fixed and result.verified and request.checks_generation and keeps_interface):
        return result
    if (decoder := recognise(given)) is None:
        return result
    original = load(source, request.shapes, given.name)
    generation = Generator(original, source, decoder, [fixed], request.tokens, request.data).compare([fixed])
    result = replace(result, generation=generation)
    if fault := generation.fault(*generation_limits(given, request, result.applied)):
        return result.withdrawn(fault)
    return replace(result, notes=(*result.notes, generation.problem)) if generation.problem else result
