"""The two halves of `validate`: the models against each other on the CPU, and both on the target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from graphfit.errors import ToolchainError
from graphfit.files import StrPath
from graphfit.graph.survey import is_quantized
from graphfit.profiles import Profile
from graphfit.runtimes import CPU_ADAPTERS, MissingToolchainError, Toolchain
from graphfit.runtimes.devices import Device
from graphfit.runtimes.placement import Values
from graphfit.runtimes.targets import emulator_of, load_target, runtime_of, version_warnings
from graphfit.runtimes.waiting import working_on
from graphfit.runtimes.worker.wire import SIGNATURE
from graphfit.validation.compiled import build_warnings, compiled_nodes
from graphfit.validation.diagnosis import diagnose
from graphfit.validation.gate import DEFAULT_TARGET_ERROR, Thresholds
from graphfit.validation.generation import FEWEST_ANSWERS
from graphfit.validation.interface import interface_changes
from graphfit.validation.layers import first_parting
from graphfit.validation.pairing import Pair
from graphfit.validation.prediction import predict
from graphfit.validation.proof import disagreement, listed, placement_failure
from graphfit.validation.reference import Baseline, Comparison, Reference
from graphfit.validation.result import ValidateResult
from graphfit.validation.sources import path_of, reshaped
from graphfit.validation.target_run import TargetRun, output_shortfalls, run_on_target
from graphfit.validation.tasks import ENOUGH_SAMPLES

#: An emulator may take a minute for each.
EMULATED_SAMPLES = 2
EMULATED_TOKENS = 4


@dataclass(frozen=True)
class Request:
    """How the target is to be tried."""

    target: StrPath
    device: Device
    delegate: str | None
    options: Mapping[str, str] | None
    strict: bool
    run: bool
    samples: int | None
    timeout: float


def validate_pair(pair: Pair, request: Request, thresholds: Thresholds, lossy: bool) -> ValidateResult:
    profile, device = load_target(request.target, pair.fixed.format), request.device
    if thresholds.max_error is None and not lossy and not is_quantized(pair.fixed):
        thresholds = replace(thresholds, max_error=DEFAULT_TARGET_ERROR)
    runs = TargetRun(pair.original.name), TargetRun(pair.fixed.name)
    result = ValidateResult(
        profile.name,
        str(device),
        *runs,
        thresholds,
        exact=not lossy,
        chip=profile.chip,
        warnings=pair.warnings,
    )
    with Reference(pair.original, feeds=pair.feeds[0] if pair.feeds else None, task=pair.task) as reference:
        validation = Validation(pair, reference, result)
        validation.predict(profile)
        validation.check_interface()
        validation.check_on_cpu()
        if result.cpu and result.cpu.status != "broken":
            validation.check_generation()
        try:
            runtime = runtime_of(profile, device, request.delegate, request.options)
            with runtime.open(device, request.timeout) as toolchain:
                validation.check_on_target(toolchain, profile, request)
                if result.fixed.comparison and result.passed and toolchain.name not in CPU_ADAPTERS.values():
                    validation.check_generation(
                        toolchain, request.samples or (EMULATED_TOKENS if result.emulator else None)
                    )
        except MissingToolchainError as error:
            # Whoever names a device, a delegate or --strict is asking for proof, and has not got it.
            wants_proof = request.strict or request.delegate or device.kind != "local" or result.cpu is None
            (result.failures if wants_proof else result.warnings).append(
                f"only the CPU comparison ran: {error}"
            )
        except ToolchainError as error:
            result.error = str(error)
    return result


@dataclass
class Validation:
    pair: Pair
    reference: Reference
    result: ValidateResult

    def _samples(self) -> tuple[Baseline, list[Values]]:
        """The main graph's feeds that the original runs on, and the same for the fixed model."""
        baseline = self.reference.baseline
        own = self.pair.feeds[1] if self.pair.feeds else [feed.values for feed in baseline.feeds]
        kept = [
            index
            for index, expected in enumerate(baseline.expected)
            if expected is not None and SIGNATURE not in baseline.feeds[index].values
        ]
        usable = Baseline(
            [baseline.feeds[index] for index in kept], [baseline.expected[index] for index in kept]
        )
        return usable, [own[index] for index in kept]

    def check_interface(self) -> None:
        for change in interface_changes(self.pair.pinned or self.pair.original, self.pair.fixed):
            if change.startswith("metadata") and not self.pair.has_new_preprocessing:
                self.result.warnings.append(change)
            elif self.pair.may_change_interface:
                self.result.interface.append(change)
            else:
                self.result.failures.append(f"{change}; if a flag of `fix` asked for that, give it here too")

    def check_on_cpu(self) -> None:
        pair, result = self.pair, self.result
        if compiled_nodes(pair.fixed):
            result.warnings.append(
                f"{self.pair.fixed.name} is compiled for an accelerator, and cannot run on the CPU"
            )
            return
        with working_on("Comparing on the CPU"):
            comparison = result.cpu = self.reference.check(
                path_of(pair.fixed),
                tail=pair.tail.path if pair.tail else None,
                feeds=pair.feeds[1] if pair.feeds else None,
                convert_outputs=pair.as_originals,
            )
        if comparison.status == "unverified":
            result.failures.append(f"not verified: {comparison.reason}")
        elif comparison.status == "broken":
            result.failures.append(f"{self.pair.fixed.name} on the CPU: {comparison.reason}")
        elif comparison.status == "different":
            hint = "; if that is meant, give --approximate"
            faults = (
                [f"{comparison.reason}{hint}"]
                if result.exact
                else result.thresholds.shortfalls(comparison.outputs, comparison.score)
            )
            result.failures += faults
            if faults:
                self._find_parting()

    def check_generation(self, target: Toolchain | None = None, most: int | None = None) -> None:
        generator, result, where = self.pair.generator, self.result, "target" if target else "cpu"
        if generator is None:
            return
        with working_on("Generating tokens"):
            found = generator.compare(generator.forms[-1:] if target else generator.forms, target, most)
        result.generation[where] = found
        is_exact = result.exact and target is None and not is_quantized(self.pair.fixed)
        answers = result.thresholds.score or result.thresholds.top1 or FEWEST_ANSWERS
        if fault := found.fault(min_answers=None if is_exact else answers):
            result.failures.append(f"on {result.target if target else 'the CPU'}, {fault}")
        elif found.problem:
            result.warnings.append(found.problem)

    def _find_parting(self) -> None:
        pair, result = self.pair, self.result
        baseline, own = self._samples()
        with working_on("Comparing layer by layer"):
            # Only some of the feeds may show the fault.
            for feed, values in list(zip(baseline.feeds, own, strict=True))[: None if result.exact else 1]:
                old = pair.original, self.reference.seeded(path_of(pair.original)), feed.values
                new = pair.fixed, self.reference.seeded(path_of(pair.fixed)), values
                if found := first_parting(old, new, result.exact):
                    result.first_divergence = found
                    return

    def predict(self, profile: Profile) -> None:
        """For the files as they are: the runtime is not told of --shape either."""
        result = self.result
        result.original = replace(
            result.original, predicted=predict(reshaped(self.pair.original, None), profile)
        )
        result.fixed = replace(result.fixed, predicted=predict(reshaped(self.pair.fixed, None), profile))

    def _target_samples(self, request: Request) -> tuple[Baseline, list[Values]]:
        baseline, own = self._samples()
        if not request.run:
            chosen = slice(0)
        elif self.pair.has_real_data:
            chosen = slice(request.samples or (EMULATED_SAMPLES if self.result.emulator else None))
        else:
            # The later feeds are extreme on purpose, and would overflow float16. But the first keeps
            # integers to 0 and 1, which is no typical input for a model that takes nothing else.
            is_discrete = all(spec.dtype in ("int32", "int64") for spec in self.reference.specs)
            chosen = slice(1, 2) if is_discrete and len(own) > 1 else slice(1)
        return Baseline(baseline.feeds[chosen], baseline.expected[chosen]), own[chosen]

    def check_on_target(self, toolchain: Toolchain, profile: Profile, request: Request) -> None:
        pair, result, strict, run = self.pair, self.result, request.strict, request.run
        result.versions, result.system = toolchain.versions, toolchain.system
        result.emulator = emulator_of(toolchain)
        baseline, own = self._target_samples(request)
        where = result.emulator or toolchain.name
        with working_on(f"{pair.fixed.name} on {where}"):
            real, comparison = run_on_target(
                toolchain,
                path_of(pair.fixed),
                self.reference,
                baseline,
                [] if pair.tail else own,
                pair.as_originals,
                strict,
            )
        score = comparison and comparison.score
        is_in_doubt = score and score.samples < ENOUGH_SAMPLES and result.thresholds.task_shortfall(score)
        if is_in_doubt and pair.has_real_data and not request.samples and len(self._samples()[1]) > len(own):
            self.check_on_target(toolchain, profile, replace(request, samples=ENOUGH_SAMPLES))
            return
        result.fixed = replace(result.fixed, real=real, comparison=comparison)
        result.warnings += build_warnings(pair.fixed, toolchain.options, toolchain.versions)
        # A board may tell its driver only once a model has loaded.
        result.warnings += version_warnings(profile, toolchain)
        self._judge_placement(toolchain.name in CPU_ADAPTERS.values(), strict)
        with working_on(f"{pair.original.name} on {where}"):
            feeds = [feed.values for feed in baseline.feeds]
            real, before = run_on_target(toolchain, path_of(pair.original), self.reference, baseline, feeds)
        result.original = replace(result.original, real=real, comparison=before)
        if result.fixed.comparison:
            self._judge_outputs(result.fixed.comparison, toolchain, profile, own)
        elif result.fixed.real and result.fixed.real.loads and not result.failures:
            cause = (
                "--no-run" if not run else "a split model" if pair.tail else f"{toolchain.name} gives none"
            )
            result.warnings.append(f"only the placement was checked on the target, not the outputs ({cause})")

    def _judge_outputs(
        self, comparison: Comparison, toolchain: Toolchain, profile: Profile, feeds: list[Values]
    ) -> None:
        pair, result = self.pair, self.result
        outputs = pair.original.graph.outputs
        excused = {
            each.name for each in outputs if not (each.is_float or each.quantization) or not each.is_static
        }
        judge = partial(
            output_shortfalls,
            comparison,
            result.thresholds,
            real_data=pair.has_real_data,
            original=result.original.comparison,
        )
        failures, warnings = judge(excused)
        if comparison.status != "broken" and not is_quantized(pair.fixed) and judge(set())[0]:
            with working_on("Looking for the first bad layer"):
                source = self.reference.seeded(path_of(pair.fixed))
                found = result.diagnosis = diagnose(pair.fixed, source, profile, toolchain, feeds)
            if found and found.kind in ("range", "known fault"):
                failures, warnings = judge(set())  # It was not rounding that changed the indices.
            if found:
                (failures or warnings).append(str(found))
        result.failures += failures
        result.warnings += warnings

    def _judge_placement(self, is_cpu: bool, strict: bool) -> None:
        result, real, predicted = self.result, self.result.fixed.real, self.result.fixed.predicted
        assert real is not None
        if (not is_cpu or not real.loads) and (failure := placement_failure(real, predicted, strict)):
            result.failures.append(f"{self.pair.fixed.name}: {failure}")
        elif predicted and not predicted.loads:
            result.warnings.append(f"{self.pair.fixed.name} loads, against the prediction: {predicted.error}")
        elif predicted and (spared := disagreement(real, predicted).spared):
            result.warnings.append(f"predicted for the CPU, and not found there: {listed(spared)}")
