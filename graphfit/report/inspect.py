"""The text form of `inspect`'s result."""

from collections import Counter

from graphfit.inspecting.record import CPU, Evidence, Segment
from graphfit.inspecting.result import InspectResult
from graphfit.report.document import Block, Bullets, Heading, Table, as_text
from graphfit.report.placements import cpu_nodes, summary
from graphfit.wording import counted

MOST_SEGMENTS, MOST_TYPES = 60, 4


def render_inspection(result: InspectResult) -> str:
    found = result.evidence
    blocks: list[Block] = [f"{result.log}: {found.kind}: {_verdict(found)}", Bullets(result.failures)]
    if found.segments:
        blocks += _segments(found.segments)
    if found.cpu:
        blocks += [Heading("On the CPU"), cpu_nodes(found.cpu)]
    if found.refused:
        blocks += [Heading("Refused"), Bullets([f"{op}: {reason}" for op, reason in found.refused.items()])]
    if found.timers:
        rows = [[timer.name, str(timer.count), f"{timer.median_ms:.4g}"] for timer in found.timers]
        blocks += [Heading("Times"), Table(["what", "count", "median ms"], rows)]
    if cost := found.crossing:
        rate = f" and {cost.gb_per_s:.3g} GB/s" if cost.gb_per_s else ""
        saved = f"; saved in {result.saved}" if result.saved else ""
        blocks.append(Heading(f"A crossing costs {cost.microseconds:.4g} us{rate} ({cost.basis}){saved}"))
    if result.predicted:
        agreement = [] if result.failures else ["the log agrees, as far as it goes"]
        blocks += [
            Heading(f"Predicted for {result.target}: {summary(result.predicted)}"),
            Bullets(result.differences or agreement),
        ]
    if found.notes:
        blocks += [Heading("Notes"), Bullets(found.notes)]
    return as_text(blocks)


def _verdict(found: Evidence) -> str:
    facts = []
    if found.partitions is not None:
        facts.append(f"{counted(found.partitions, 'partition')} on {found.accelerator or 'an accelerator'}")
    if found.accelerator_count is not None:
        facts.append(f"{counted(found.accelerator_count, 'node')} accelerated")
    if found.cpu_count is not None:
        facts.append(f"{counted(found.cpu_count, 'node')} on the CPU")
    return ", ".join(facts) or "no placement"


def _segments(segments: list[Segment]) -> list[Block]:
    total = sum(each.milliseconds or 0 for each in segments)
    rows, number = [], 0
    for each in segments[:MOST_SEGMENTS]:
        cost = f"{each.cycles:,} cycles" if each.cycles else "-"
        if each.milliseconds is not None and total:
            cost = f"{each.milliseconds:.4g} ms ({each.milliseconds / total:.0%})"
        types = Counter(node.op or node.name for node in each.nodes)
        shown = [op + (f" x{count}" if count > 1 else "") for op, count in types.most_common(MOST_TYPES)]
        rows.append(
            [
                "" if each.unit == CPU else str(number),
                each.unit,
                cost,
                ", ".join(shown + ["..."] * (len(types) > MOST_TYPES)),
            ]
        )
        number += each.unit != CPU
    rest = [f"  and {len(segments) - MOST_SEGMENTS} more; --format json lists all"] * (
        len(segments) > MOST_SEGMENTS
    )
    return [Heading("Where it ran"), Table(["#", "on", "time", "operators"], rows), *rest]
