"""`fix`: rewrite a model until the targets run it as one block, and check it against the original."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfit.decoding.prompt import Tokens, read_tokens
from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.fixing.chain import Chain
from graphfit.fixing.files import Destination, fix_file
from graphfit.fixing.interface.layout import layout_named
from graphfit.fixing.parts import Division, fix_in_parts
from graphfit.fixing.request import DEFAULT_MAX_ERROR, DEFAULT_PROVE_SECONDS, Interface, Proving, Request
from graphfit.fixing.result import FixResult, Verdicts
from graphfit.formats import ModelSource
from graphfit.formats.inputs import concerning
from graphfit.graph import Model
from graphfit.linting.check import check_selection
from graphfit.linting.policy import against_baseline
from graphfit.project.baseline import Baseline
from graphfit.project.config import ConfigArgument, ConfigFinder
from graphfit.project.job import Arguments, Job, Targets
from graphfit.project.model_files import single
from graphfit.rewrite.rule import Kind, Rule
from graphfit.rewrite.steps_before import OPSET_CONVERSION
from graphfit.shapes import DimArguments, ShapeArguments, parse_shapes

if TYPE_CHECKING:
    from graphfit.preprocessing.frame_settings import FrameSettings
    from graphfit.preprocessing.settings import Preprocessing

LONGEST_PROOF_S = 86400


def fix(
    model: ModelSource,
    target: Targets = None,
    output: StrPath | None = None,
    *,
    shapes: ShapeArguments | None = None,
    dims: DimArguments | None = None,
    approximate: bool = False,
    max_error: float = DEFAULT_MAX_ERROR,
    data: StrPath | None = None,
    frames: FrameSettings | None = None,
    preprocessing: Preprocessing | None = None,
    pin: Mapping[str, Any] | None = None,
    int32_inputs: bool = False,
    input_layout: str | None = None,
    output_layout: str | None = None,
    split_tail: bool = False,
    split_at: str | Sequence[str] = (),
    static_cache: int | None = None,
    prefill: int | None = None,
    tokens: Tokens = None,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    rules: Sequence[StrPath | Rule] = (),
    config: ConfigArgument = True,
    baseline: StrPath | None = None,
    in_place: bool = False,
    dry_run: bool = False,
    unverified: bool = False,
    prove: bool = False,
    prove_time: float = DEFAULT_PROVE_SECONDS,
    device: str | None = None,
    picture: bool = False,
) -> FixResult:
    """Rewrite `model` for the targets, and write it to `output`; with none, it is the result's `model`.

    Only what passes the check against the original is kept. The arguments are the command's flags.
    """
    file = single(model)
    job = Job(
        file,
        ConfigFinder(config).config_for(file.path),
        Arguments(target, parse_shapes(shapes, dims), select, ignore, rules),
    )
    job.check_targets()
    check_selection(job)
    if not (math.isfinite(max_error) and max_error > 0):
        raise InputError(f"--max-error is a share of the output's peak, above 0, not {max_error}")
    if not 0 < prove_time <= LONGEST_PROOF_S:
        raise InputError(
            f"--prove-time is in seconds, above 0 and at most {LONGEST_PROOF_S}, not {prove_time}"
        )
    if not prove and (device is not None or prove_time != DEFAULT_PROVE_SECONDS):
        raise InputError("--prove-time and --device need --prove")
    if in_place and (output is not None or file.path is None):
        raise InputError("--in-place needs a model file, and no other output")
    layouts = layout_named(input_layout, "--input-layout"), layout_named(output_layout, "--output-layout")
    # A hook runs in place on every commit, and must not change what the application feeds.
    is_held_back = in_place and not preprocessing and bool(job.preprocessing)
    built_in = None if is_held_back else preprocessing or job.preprocessing or None
    accepted = _baseline(baseline, job)
    interface = Interface(built_in, pin or {}, int32_inputs, *layouts, split_tail)
    if file.is_bundle and interface != Interface():
        raise InputError(f"{file.name}: the interface of the models in a bundle cannot be changed")

    def make_request(loaded: Model) -> Request:
        return Request(
            profiles=job.profiles(loaded.format),
            rules=[
                rule
                for rule in job.rules
                if rule.kind is Kind.EXACT or (approximate and rule.kind is Kind.APPROXIMATE)
            ],
            shapes=concerning(job.shapes, loaded.graph.inputs) if file.is_bundle else job.shapes,
            interface=interface,
            may_convert_opset=OPSET_CONVERSION in job.rule_names,
            max_error=max_error,
            data=data,
            frames=frames,
            allow_unverified=unverified,
            proving=Proving(prove_time, device) if prove else None,
            tokens=read_tokens(tokens),
        )

    place = Path(os.path.realpath(file.name)) if in_place and os.path.islink(file.name) else file.path
    path = place if in_place else None if output is None else Path(output)
    division = _division([split_at] if isinstance(split_at, str) else split_at, static_cache, prefill)
    work = partial(fix_in_parts, division) if division else fix_file
    result = work(job, make_request, Destination(path, in_place, dry_run), picture)
    if is_held_back:
        note = "--in-place leaves out the configuration's `preprocessing`; build it in with -o OUT"
        result = replace(result, notes=(*result.notes, note))
    if accepted is not None:
        verdicts = (_against(accepted, each, is_moved=output is not None) for each in result.verdicts)
        result = replace(result, verdicts=tuple(verdicts))
    return result


def _division(places: Sequence[str], cache_length: int | None, prefill: int | None) -> Division | None:
    if cache_length is None:
        if prefill is not None:
            raise InputError("--prefill needs --static-cache LENGTH")
        return Chain(places) if places else None
    if places:
        raise InputError("give --static-cache first, and then --split-at on each model that it writes")
    from graphfit.fixing.decoder_pair import DecoderPair

    return DecoderPair(cache_length, prefill)


def _baseline(given: StrPath | None, job: Job) -> Baseline | None:
    path = Path(given) if given else job.config.baseline
    return Baseline(path, may_be_missing=not given) if path else None


def _against(baseline: Baseline, verdicts: Verdicts, is_moved: bool) -> Verdicts:
    """As `lint` would judge each of the two files."""
    before, after = verdicts.before, verdicts.after
    return replace(
        verdicts,
        before=against_baseline(before, baseline.record_for(before.model, before.target)),
        after=against_baseline(
            after, baseline.record_for((after if is_moved else before).model, after.target)
        ),
    )
