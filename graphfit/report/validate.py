"""The text form of `validate`'s result."""

from graphfit.report.document import Block, Bullets, Heading, Table, as_text
from graphfit.report.figures import scored, with_worst_part
from graphfit.report.placements import cpu_nodes, summary
from graphfit.validation.metrics import BEST_SQNR_DB, OutputError
from graphfit.validation.result import ValidateResult
from graphfit.wording import assuming, counted


def render_validation(result: ValidateResult) -> str:
    if result.members:
        return "\n\n\n".join(map(render_validation, result.members))
    blocks: list[Block] = [_verdict(result), Bullets(result.failures)]
    if parting := result.first_divergence:
        figures = f"cosine {parting.cosine:.4f}, SQNR {parting.sqnr_db:.1f} dB"
        blocks.append(
            f"They first part at layer {parting.layer} ({parting.op}; tensor {parting.tensor}: {figures})."
        )
    blocks += _placement(result) + _outputs(result)
    if runs := [f"{where}: {each}" for where, each in result.generation.items() if not each.problem]:
        blocks += [Heading("Over many tokens"), Bullets(runs)]
    if result.interface:
        blocks += [Heading("The new interface"), Bullets(result.interface)]
    if result.warnings:
        blocks += [Heading("Warnings"), Bullets(result.warnings)]
    if result.versions:
        drivers = {name: version for name, version in result.system.items() if name.endswith("driver")}
        versions = ", ".join(f"{name} {version}" for name, version in (result.versions | drivers).items())
        blocks.append(Heading(f"Toolchain: {versions} ({result.device})"))
    return as_text(blocks)


def _verdict(result: ValidateResult) -> str:
    word = "INCOMPLETE" if result.error else "PASS" if result.passed else "FAIL"
    word += f", with {counted(len(result.warnings), 'warning')}" if result.passed and result.warnings else ""
    real = result.fixed.real
    if real is None:
        return f"{word}: {result.fixed.model} was compared on the CPU only, and not tried on {result.target}"
    where = result.target + (f" ({result.emulator})" if result.emulator else "")
    placed = "runs" if result.target == "cpu" and real.loads else summary(real)
    return f"{word}: {result.fixed.model} on {where}: {placed}{assuming(result.chip, result.target)}"


def _placement(result: ValidateResult) -> list[Block]:
    if result.target == "cpu":
        return []
    runs = {"original": result.original, "fixed": result.fixed}
    rows = [
        [role, summary(run.predicted), summary(run.real) if run.real else "not tried"]
        for role, run in runs.items()
    ]
    blocks: list[Block] = [Heading("Placement"), Table(["model", "predicted", "real"], rows)]
    for role, run in runs.items():
        if run.real and run.real.cpu:
            blocks += [Heading(f"On the CPU in the {role} model"), cpu_nodes(run.real.cpu)]
        elif run.real and not run.real.loads and role == "original":
            blocks += [Heading("The original does not load"), Bullets([run.real.error or ""])]
    return blocks


def _outputs(result: ValidateResult) -> list[Block]:
    comparisons = {
        "fixed, CPU": result.cpu,
        f"original, {result.target}": result.original.comparison,
        f"fixed, {result.target}": result.fixed.comparison,
    }
    rows = [
        [name, label, str(comparison.trials), *_figures(each)]
        for label, comparison in comparisons.items()
        if comparison
        for output in comparison.outputs
        for name, each in with_worst_part(output)
    ]
    if not rows:
        return []
    same = (
        f" (on the CPU, the same up to rounding on {counted(result.cpu.trials, 'input')})"
        if result.cpu and result.cpu.same
        else ""
    )
    header = ["output", "run", "inputs", "max error", "of peak", "cosine", "SQNR", "top-1"]
    width = len(header) - all(row[-1] == "-" for row in rows)
    scores = [f"{label}: {scored(each.score)}" for label, each in comparisons.items() if each and each.score]
    blocks: list[Block] = [
        Heading(f"Error against the original on the CPU{same}"),
        Table(header[:width], sorted((row[:width] for row in rows), key=lambda row: row[0])),
    ]
    return [*blocks, Heading("At its task"), Bullets(scores)] if scores else blocks


def _figures(output: OutputError) -> list[str]:
    if output.mismatch:
        return ["mismatch", "-", "-", "-", "-"]
    sqnr = "exact" if output.sqnr_db >= BEST_SQNR_DB else f"{output.sqnr_db:.1f} dB"
    top1 = "-" if output.top1 is None else f"{output.top1:.1%}"
    return [f"{output.max_abs:.3g}", f"{output.relative:.2g}", f"{output.cosine:.6f}", sqnr, top1]
