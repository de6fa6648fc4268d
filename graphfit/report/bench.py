"""The performance report."""

from graphfit.benchmarking.result import BenchResult, Measurement, Start
from graphfit.benchmarking.statistics import Ratio
from graphfit.report.document import Block, Bullets, Figure, Heading, Table
from graphfit.report.placements import summary
from graphfit.report.plots import bars, lines

TITLE = "graphfit performance report"


def bench_blocks(result: BenchResult) -> list[Block]:
    timed = [each for each in result.measurements if each.frames]
    blocks: list[Block] = [_verdict(result)]
    blocks += [Bullets(result.failures)] * bool(result.failures)
    for emulator in dict.fromkeys(each.emulator for each in result.measurements if each.emulator):
        blocks.append(f"Times marked (emulated) are those of {emulator} on this processor, not the device's.")
    if advice := result.recommendation:
        blocks += [
            Heading(f"Recommendation: {advice.choice}{'' if advice.measured else ' (provisional)'}"),
            Bullets(advice.reasons),
        ]
    blocks += _times(timed) + _differences(result) + _budgets(result) + _placement(result) + _starts(result)
    for each in timed:
        blocks += _sustained(each)
    blocks += [Heading("Warnings"), Bullets(result.warnings)] * bool(result.warnings)
    return blocks + _conditions(result)


def _verdict(result: BenchResult) -> str:
    if result.error:
        return f"INCOMPLETE: {result.error}. What had been measured by then follows."
    return f"{'PASS' if result.passed else 'FAIL'}: measured on {result.device}"


def _name(each: Measurement) -> str:
    return each.label + " (emulated)" * bool(each.emulator)


def _ms(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.2f}" if value >= 1 else f"{value:.4f}"


def _times(timed: list[Measurement]) -> list[Block]:
    if not timed:
        return []
    rows = []
    for each in timed:
        lead = [_name(each), str(each.frames), f"{each.frames_per_second:.4g}"]
        for name, stage in each.stages.items():
            rows.append([*lead, name, *map(_ms, (stage.p50_ms, stage.p90_ms, stage.p95_ms, stage.p99_ms))])
            lead = [""] * len(lead)
    # An emulator's times would dwarf the real ones on one scale.
    groups = [[each for each in timed if bool(each.emulator) == emulated] for emulated in (False, True)]
    figures: list[Block] = [Figure(_stage_bars(group)) for group in groups if group]
    header = ["run", "frames", "per second", "stage", "p50", "p90", "p95", "p99"]
    return [Heading("Time for each frame, in ms"), *figures, Table(header, rows)]


def _stage_bars(group: list[Measurement]) -> str:
    rows = []
    for each in group:
        stages = each.stages
        parts = {name: stage.p50_ms for name, stage in stages.items() if name != "total"}
        rows.append((_name(each), parts, stages[each.timed_stages[-1]].p95_ms))
    return bars("Median of each stage, in ms; the mark is the p95 of the whole", rows)


def _ratio(ratio: Ratio) -> str:
    interval = f" ({ratio.low:.2f} to {ratio.high:.2f})" if ratio.low and ratio.high else ""
    verdict = "within the noise" if ratio.within_noise else "slower" if ratio.value > 1 else "faster"
    return f"{ratio.value:.2f}x{interval}, {verdict}"


def _differences(result: BenchResult) -> list[Block]:
    items = [
        f"{each.label} against {each.against}{' (emulated)' * each.emulated}: "
        f"inference {_ratio(each.inference)}; frame {_ratio(each.frame)}"
        for each in result.differences
    ]
    return [Heading("Differences, as multiples of the other's time (95% interval)"), Bullets(items)] * bool(
        items
    )


def _budgets(result: BenchResult) -> list[Block]:
    rows = [
        [each.label, each.budget, _ms(each.measured_ms), "met" if each.met else "MISSED"]
        for each in result.budgets
    ]
    return [Heading("Budgets"), Table(["run", "budget", "measured ms", "result"], rows)] * bool(rows)


def _placement(result: BenchResult) -> list[Block]:
    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    rows = [
        [
            each.label,
            summary(each.placement),
            summary(each.predicted),
            share(each.node_share),
            share(each.mac_share),
        ]
        for each in result.measurements
        if each.target != "cpu" or each.node_share is not None
    ]
    header = ["run", "real", "predicted", "nodes on it", "MACs on it"]
    return [Heading("Placement on the accelerator"), Table(header, rows)] * bool(rows)


def _starts(result: BenchResult) -> list[Block]:
    def start(value: Start | None) -> str:
        return f"{_ms(value.load_ms)} + {_ms(value.first_inference_ms)}" if value else "not measured"

    rows = [
        [
            _name(each),
            start(each.cold_start),
            start(each.cached_start),
            f"{peak / 2**20:.0f} MiB" if (peak := each.peak_memory_bytes) else "-",
        ]
        for each in result.measurements
        if each.cold_start
    ]
    header = ["run", "cold", "with the compile cache", "peak memory"]
    return [Heading("Start (load + first inference, in ms) and memory"), Table(header, rows)] * bool(rows)


def _sustained(each: Measurement) -> list[Block]:
    run = each.sustained
    if run is None or not run.windows:
        return []
    seconds = [window.seconds for window in run.windows]
    whole = run.stages[each.timed_stages[-1]]
    facts = [
        run.verdict,
        f"{sum(window.frames for window in run.windows)} frames in {seconds[-1]:.0f} s: "
        f"p50 {_ms(whole.p50_ms)}, p95 {_ms(whole.p95_ms)}, p99 {_ms(whole.p99_ms)} ms",
    ]
    times = {
        "p50": [window.p50_ms for window in run.windows],
        "p95": [window.p95_ms for window in run.windows],
    }
    blocks: list[Block] = [
        Heading(f"Sustained run of {_name(each)}"),
        Bullets(facts),
        Figure(lines("Time for each frame, in ms", seconds, times)),
    ]
    for kind, title in (("celsius", "Temperature, in degrees Celsius"), ("mhz", "Clock frequency, in MHz")):
        readings = [getattr(window, kind) for window in run.windows]
        series = {
            name: [reading[name] for reading in readings]
            for name in readings[0]
            if all(name in reading for reading in readings)
        }
        blocks += [Figure(lines(title, seconds, series))] if series else []
    return blocks


def _conditions(result: BenchResult) -> list[Block]:
    versions = {name: version for each in result.measurements for name, version in each.versions.items()}
    rows = [["device", result.device], *map(list, (result.system | versions).items())]
    for each in {each.model: each for each in result.measurements}.values():
        rows += [[f"{each.model} input", f"{name}: {kind}"] for name, kind in each.inputs.items()]
        rows.append([f"{each.model} preprocessing", each.preprocessing or "not timed"])
    return [Heading("Conditions"), Table([], rows)]
