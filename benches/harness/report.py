"""The findings as Markdown."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .options import Options
from .results import Findings, Rate, Result

RESULT_HEADINGS = ("Work", "Measure", "Measured", "Target", "Result")
RATE_HEADINGS = ("Work", "Server", "Requests/s", "CPU µs/request", "Core used", "Reach the origin")


def markdown(findings: Findings, options: Options) -> str:
    sections = [
        table(RESULT_HEADINGS, [result_cells(result) for result in findings.results]),
        table(RATE_HEADINGS, [rate_cells(rate) for rate in findings.rates]),
        "\n".join(f"- {note}" for note in findings.notes),
        "\n".join(f"- **{row} failed:** {cause}" for row, cause in findings.failures.items()),
        method(options),
    ]
    return "\n\n".join(filter(None, sections))


def table(headings: Sequence[str], rows: list[list[str]]) -> str:
    """Names a work, in the first column, only on the first of its lines."""
    if not rows:
        return ""
    lines = [list(headings), ["---"] * len(headings)]
    previous = None
    for work, *cells in rows:
        lines.append(["" if work == previous else work, *cells])
        previous = work
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def result_cells(result: Result) -> list[str]:
    cells = [result.work, result.measure, result.unit.show(result.value)]
    if result.target is None:
        return [*cells, "", ""]
    target = f"{'≥' if result.target.is_floor else '≤'} {result.unit.show(result.target.bound)}"
    return [*cells, target, "**missed**" if result.missed else "met"]


def rate_cells(rate: Rate) -> list[str]:
    return [
        rate.work,
        rate.contender,
        f"{rate.per_second:,.0f}",
        f"{rate.cpu_microseconds:.1f}",
        f"{rate.core_share:.0%}",
        f"{rate.origin_share:.1%}",
    ]


def method(options: Options) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{model[1] if model else os.uname().machine}, {os.cpu_count()} cores. "
        f"Rounds: {options.rounds} of {options.seconds} s, interleaved; ratios are medians over the rounds. "
        "tagcache uses Redis unless marked embedded. "
        "A server that leaves part of its core unused is waiting on the load generator, origin or Redis."
    )
