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
from graphfit.validation.generation import FEWEST_ANSWERS, RECORDED_STEPS, Generator


def generation_limits(
    original: Model, request: Request, applied: Sequence[Applied]
) -> tuple[float, float | None]:
    is_approximate = any(entry.kind is Kind.APPROXIMATE for entry in applied)
    # In a quantised model the last bit of a float can decide a whole step, which the cache then keeps.
    return request.max_error * is_approximate, FEWEST_ANSWERS if is_quantized(original) else None


def generator_for(source: Path | bytes, given: Model, request: Request) -> Generator | None:
    """None unless the model is a decoder that keeps its interface."""
    decoder = recognise(given)
    if decoder is None and request.tokens:
        raise InputError(f"{given.name}: --tokens is for a decoder with a cache of past keys and values")
    keeps_interface = replace(request.interface, int32_inputs=False) == Interface()
    if not (decoder and request.checks_generation and keeps_interface):
        return None
    original = load(source, request.shapes, given.name)
    return Generator(original, source, decoder, [original], request.tokens, request.data)


def with_steps_as_data(request: Request, generator: Generator | None, folder: Path) -> Request:
    """Noise in a cache and a mask shows nothing of the values that the target will meet."""
    if generator is None or not all(tensor.is_static for tensor in generator.original.graph.inputs):
        return request
    data = request.data or generator.record(generator.original, folder, RECORDED_STEPS)
    return replace(request, data=data, skips_noise=True)


def with_generation(
    result: FixResult, generator: Generator | None, request: Request, fixed: Model | None
) -> FixResult:
    """If the check fails, the result is withheld."""
    if not (generator and fixed and result.verified):
        return result
    generation = generator.compare([fixed])
    result = replace(result, generation=generation)
    if fault := generation.fault(*generation_limits(generator.original, request, result.applied)):
        return result.withdrawn(fault)
    return replace(result, notes=(*result.notes, generation.problem)) if generation.problem else result
