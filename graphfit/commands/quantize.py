"""Quantise a float model with the scheme that its target wants, and measure what that cost."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphfit.errors import InputError, ToolchainError
from graphfit.files import StrPath, check_destination
from graphfit.formats import ModelSource, load
from graphfit.graph import Model
from graphfit.linting.finding import detect
from graphfit.preprocessing.feeds import load_data, translate_feed
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.preprocessing.samples import spread
from graphfit.profiles import load_profile
from graphfit.progress import report_progress
from graphfit.quantization.carry_over import carry_over
from graphfit.quantization.preparation import check_excluded, prepare
from graphfit.quantization.quantizers import Quantizer
from graphfit.quantization.result import QuantizeResult
from graphfit.quantization.scheme import scheme_for
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes
from graphfit.simulate import simulate
from graphfit.validation import Feed, OutputError, Reference
from graphfit.validation.metrics import dequantized

CALIBRATION_SAMPLES = 100
CHECKED_SAMPLES = 8
MIN_COSINE = 0.98


def quantize(
    model: ModelSource,
    target: StrPath,
    data: StrPath,
    output: StrPath,
    *,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    frames: FrameSettings | None = None,
    activations: str | None = None,
    calibration: str = "minmax",
    exclude: Sequence[str] = (),
    min_cosine: float = MIN_COSINE,
) -> QuantizeResult:
    """Calibrate on `data` and write `output`. A model that does not run is never written."""
    if not -1 <= min_cosine <= 1:
        raise InputError(f"--min-cosine {min_cosine}: a cosine is from -1 to 1")
    original, destination, frames = (
        load(model, parse_shapes(shapes, dims)),
        Path(output),
        frames or FrameSettings(),
    )
    profile = load_profile(target, original.format)
    scheme = scheme_for(profile, activations, calibration)
    check_destination(destination)
    check_excluded(original, exclude)
    prepare(original)
    samples = load_data(original, data, frames, limit=CALIBRATION_SAMPLES)
    for_qnn = profile.toolchain is not None and profile.toolchain.adapter == "ort-qnn"

    with tempfile.TemporaryDirectory(prefix="graphfit-") as scratch, Quantizer(original.format) as quantizer:
        source = Path(scratch, f"float.{original.format}")
        original.dialect.write(original, source)
        report_progress(f"Calibrating on {len(samples.feeds)} samples")
        made = quantizer.run(source, original.name, samples.feeds, scheme, for_qnn=for_qnn, exclude=exclude)
        quantized = load(made, name=str(output))
        sidecars = carry_over(original, quantized, frames.contract)
        candidate = Path(scratch, f"candidate.{original.format}")
        quantized.dialect.write(quantized, candidate)
        report_progress("Comparing with the float model")
        feeds = [
            Feed(f"sample {n}", each) for n, each in enumerate(spread(samples.feeds, CHECKED_SAMPLES), 1)
        ]
        errors = _measure(replace(original, path=source), quantized, candidate, feeds)
        simulation = simulate(quantized, profile)
        cpu, findings = tuple(each.name for each in simulation.cpu), tuple(detect(simulation))
        quantized.dialect.write(quantized, destination)
    return QuantizeResult(
        model=original.name,
        output=str(output),
        target=profile.name,
        scheme=scheme,
        quantizer=quantizer.name,
        samples=len(samples.feeds),
        outputs=errors,
        min_cosine=min_cosine,
        loads=simulation.loads,
        partitions=len(simulation.partitions),
        cpu=cpu,
        findings=findings,
        warnings=(*samples.warnings, *sidecars.write(destination)),
    )


def _measure(original: Model, quantized: Model, path: Path, feeds: Sequence[Feed]) -> tuple[OutputError, ...]:
    pairs = list(zip(original.graph.outputs, quantized.graph.outputs, strict=True))
    with Reference(original, feeds=feeds) as reference:
        comparison = reference.check(
            path,
            convert_feed=lambda feed: translate_feed(feed, original, quantized),
            convert_outputs=lambda got: {
                old.name: dequantized(got[new.name], new.quantization) for old, new in pairs
            },
        )
    if comparison.status == "broken":
        raise ToolchainError(f"{original.name}: the quantised model is not written, as {comparison.reason}")
    if not comparison.outputs:
        raise InputError(f"{original.name}: the quantised model cannot be checked, as {comparison.reason}")
    return comparison.outputs
