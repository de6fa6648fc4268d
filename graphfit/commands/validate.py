"""Check a rewritten or quantised model against its original, on the CPU and on the target."""

from collections.abc import Mapping
from pathlib import Path

from graphfit.errors import InputError, ToolchainError
from graphfit.files import StrPath
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.quantization.survey import is_quantized
from graphfit.runtimes import MissingToolchainError
from graphfit.runtimes.devices import parse_device
from graphfit.runtimes.targets import load_target, runtime_of
from graphfit.runtimes.toolchain import DEFAULT_TIMEOUT_S, check_timeout
from graphfit.shapes import ShapeArguments
from graphfit.validation import Reference
from graphfit.validation.checks import Validation
from graphfit.validation.gate import (
    DEFAULT_COSINE,
    DEFAULT_SQNR_DB,
    DEFAULT_TARGET_ERROR,
    Thresholds,
)
from graphfit.validation.pairing import choose_feeds, load_pair
from graphfit.validation.result import ValidateResult
from graphfit.validation.target_run import TargetRun


def validate(
    original: StrPath,
    fixed: StrPath,
    target: StrPath,
    *,
    shapes: ShapeArguments | None = None,
    data: StrPath | None = None,
    frames: FrameSettings | None = None,
    tail: StrPath | None = None,
    device: str | None = None,
    delegate: str | None = None,
    options: Mapping[str, str] | None = None,
    strict: bool = False,
    run: bool = True,
    approximate: bool = False,
    min_cosine: float | None = None,
    min_sqnr: float | None = None,
    min_top1: float | None = None,
    max_error: float | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
) -> ValidateResult:
    """Compare the models' outputs, and prove where `fixed` really runs.

    They must agree up to rounding, unless `fixed` is a quantised form of `original`, `approximate` is
    set or a threshold is given. `tail` is the second model of a split. `options` go to the toolchain.
    """
    check_timeout(timeout)
    where, paths = parse_device(device), (Path(original), Path(fixed))
    pair = load_pair(*paths, shapes, Path(tail) if tail else None)
    profile = load_target(target, pair.fixed.format)
    if delegate is not None and profile.format != "tflite":
        raise InputError(f"--delegate {delegate}: a delegate is for TFLite models")
    lossy = approximate or pair.was_quantized or (min_cosine, min_sqnr, min_top1) != (None, None, None)
    if max_error is None and not lossy and not is_quantized(pair.fixed):
        max_error = DEFAULT_TARGET_ERROR
    cosine = DEFAULT_COSINE if min_cosine is None else min_cosine
    thresholds = Thresholds(cosine, DEFAULT_SQNR_DB if min_sqnr is None else min_sqnr, min_top1, max_error)
    choose_feeds(pair, data, frames, lossy)
    runs = TargetRun(str(original)), TargetRun(str(fixed))
    result = ValidateResult(
        profile.name, str(where), *runs, thresholds, exact=not lossy, warnings=pair.warnings
    )
    with Reference(pair.original, feeds=pair.feeds[0] if pair.feeds else None) as reference:
        validation = Validation(pair, *paths, reference, result)
        validation.predict(profile)
        validation.check_interface()
        validation.check_on_cpu()
        try:
            runtime = runtime_of(profile, where, delegate, options)
            with runtime.open(where, timeout) as toolchain:
                samples = frames.samples if frames else None
                validation.check_on_target(
                    toolchain, profile, is_cpu=runtime.is_cpu, strict=strict, run=run, samples=samples
                )
        except MissingToolchainError as error:
            # Whoever names a device, a delegate or --strict is asking for proof, and has not got it.
            wants_proof = strict or delegate is not None or where.kind != "local" or result.cpu is None
            (result.failures if wants_proof else result.warnings).append(
                f"only the CPU comparison ran: {error}"
            )
        except ToolchainError as error:
            result.error = str(error)
    return result
