"""The text form of `build`'s result."""

import shlex
from pathlib import Path

from graphfit.building.result import BuildResult
from graphfit.report.document import Block, Bullets, Heading, Table, as_text
from graphfit.report.placements import cpu_nodes, summary
from graphfit.shapes import format_shape


def render_build(result: BuildResult) -> str:
    manifest, placement = result.manifest, result.placement
    blocks: list[Block]
    if manifest is None or placement is None:
        blocks = [
            f"REFUSED: {result.model} on {result.target}; nothing was written",
            Bullets(result.failures),
        ]
    else:
        placed = summary(placement) + " (predicted)" * result.is_predicted
        tail = manifest["tail"]
        rows = [
            [side, each["name"], f"{each['dtype']} {format_shape(each['shape'])}", each["layout"] or ""]
            for side, specs in (("input", manifest["inputs"]), ("output", (tail or manifest)["outputs"]))
            for each in specs
        ]
        blocks = [f"Built {result.output} for {result.target}: {placed}", Table([], rows)]
        blocks += [Heading("On the CPU"), cpu_nodes(placement.cpu)] if placement.cpu else []
        blocks.append(Heading(_error(result)))
        if (made := manifest["quantization"]) and made["narrow_mac_share"] is not None:
            blocks.append(
                f"It was quantised first, with {made['narrow_mac_share']:.0%} of the MACs in 8 bits."
            )
        script = shlex.quote(f"{Path(result.output).name or '.'}/run.py")
        blocks += [
            f"The board needs NumPy and {manifest['needs']}.",
            f"Check it there: python3 {script} --check",
        ]
    if result.warnings:
        blocks += [Heading("Warnings"), Bullets(result.warnings)]
    return as_text(blocks)


def _error(result: BuildResult) -> str:
    if not result.errors:
        return "No outputs were measured: the toolchain runs nothing here."
    worst = min(result.errors, key=lambda error: error.sqnr_db)
    return (
        f"On {result.emulator or 'this machine'}, the largest error against the CPU is "
        f"{worst.relative:.2g} of the peak of {worst.name}."
    )
