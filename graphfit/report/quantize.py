"""The text of a `quantize` result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphfit.wording import counted

if TYPE_CHECKING:
    from graphfit.quantization.result import QuantizeResult


def render_quantize(result: QuantizeResult) -> str:
    placement = f"{counted(result.partitions, 'partition')}, {counted(len(result.cpu), 'node')} on the CPU"
    lines = [
        f"Wrote {result.output}: {result.scheme}",
        f"  calibrated on {counted(result.samples, 'sample')} by {result.quantizer}",
        f"  predicted on {result.target}: {placement if result.loads else 'it does not load'}",
        "Against the float model, on the CPU, at worst over calibration samples:",
    ]
    for output in result.outputs:
        top1 = "" if output.top1 is None else f", top-1 agreement {output.top1:.0%}"
        figures = f"cosine {output.cosine:.4f}, SQNR {output.sqnr_db:.1f} dB{top1}"
        lines.append(f"  {output.name}: {output.mismatch or figures}")
    lines += [
        f"{each.severity} {each.code}: {each.message}" for each in result.findings if each.severity != "note"
    ]
    if result.cpu:
        lines.append(f"`graphfit fix {result.output}` may move the CPU nodes to the accelerator.")
    if not result.passed:
        lines.append(
            f"Failed: a cosine is below {result.min_cosine:g}. `graphfit validate` names the layer where the "
            "models part; check the normalisation, or try 16-bit --activations or --exclude."
        )
    return "\n".join(lines)
