"""The text of a `quantize` result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphfit.report.figures import scored, with_worst_part
from graphfit.wording import assuming, counted, printable

if TYPE_CHECKING:
    from graphfit.linting.finding import Finding
    from graphfit.quantization.result import QuantizeResult

LISTED_OUTPUTS = 6


def render_quantize(result: QuantizeResult) -> str:
    placement = f"{counted(result.partitions, 'partition')}, {counted(len(result.cpu), 'node')} on the CPU"
    placement = placement if result.loads else "it does not load"
    calibrated = counted(result.samples - result.held_back, "sample")
    lines = [
        f"{'PASS' if result.passed else 'FAIL'}: wrote {result.output}: {result.scheme}",
        *(f"  - {failure}" for failure in result.failures),
        f"Recipe, calibrated on {calibrated} by {result.quantizer}:",
        *_recipe(result),
        f"Predicted on {result.target}{assuming(result.chip, result.target)}: {placement}{_cost(result)}",
        "Against the float model on the CPU, on "
        + (f"{counted(result.held_back, 'sample')} held back:" if result.held_back else "the one sample:"),
        *([f"  {scored(result.task)}"] if result.task else []),
    ]
    for output in sorted(result.outputs, key=lambda output: output.sqnr_db)[:LISTED_OUTPUTS]:
        for name, each in with_worst_part(output):
            figures = f"cosine {each.cosine:.4f}, SQNR {each.sqnr_db:.1f} dB"
            lines.append(f"  {name}: {each.mismatch or figures}")
    lines += [
        f"{each.severity} {each.code}: {each.message}"
        for each in result.findings
        if each.severity != "note" and not _is_meant(each, result)
    ]
    if result.passed:
        lines.append(
            "That is the CPU's arithmetic. The target's kernels are coarser, and can fail a model that "
            "passes here: run `graphfit validate` with the same data."
        )
    elif result.loads:
        lines.append(
            "`graphfit validate` names the layer where the models part. Check the normalisation, give more "
            "--data, or leave that layer in float with --exclude."
        )
    return "\n".join(map(printable, lines))


def _is_meant(finding: Finding, result: QuantizeResult) -> bool:
    """Conversions between raised layers and others, and of a float input or output on the CPU."""
    if finding.code in ("GF608", "GF609"):
        return bool(result.recipe and result.recipe.raised)
    return finding.code in ("GF102", "GF103") and all(
        name.endswith("uantizeLinear") for name in finding.nodes
    )


def _recipe(result: QuantizeResult) -> list[str]:
    lines, recipe = [], result.recipe
    if result.applied:
        lines.append(", ".join(f"{name} x{count}" for name, count in result.applied.items()))
    if recipe and recipe.raised:
        split = ", their weights split in two for twice the bits" * (recipe.raised_weights == "split")
        lines.append(f"{counted(len(recipe.raised), 'node')} raised to {result.scheme.wide}{split}")
    if recipe and recipe.in_float:
        lines.append(f"{counted(len(recipe.in_float), 'node')} left whole or in float")
    if result.narrow_mac_share is not None:
        lines.append(f"{result.narrow_mac_share:.0%} of the MACs in 8 bits")
    return [f"  {line}" for line in lines]


def _cost(result: QuantizeResult) -> str:
    estimates = [f"{result.estimated_ms:.3g} ms"] if result.estimated_ms else []
    if result.slowdown and result.recipe and result.recipe.raised:
        estimates.append(f"{result.slowdown:.2f} times as long as with none raised")
    return f"; an estimated {', '.join(estimates)}" if estimates and result.loads else ""
