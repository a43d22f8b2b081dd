"""Whether hits scale over threads, measured in process by the `threads` example."""

import json
from statistics import median

from ..lab import Lab
from ..process import BOTH_CORES, output_of
from ..results import Unit, at_least

WORK = "Hits in process"


def run(lab: Lab) -> None:
    program = lab.options.binary.parent / "examples" / "threads"
    if not program.is_file():
        lab.findings.note(WORK, "skipped, since there is no examples/threads beside the binary.")
        return
    command = ["taskset", "-c", BOTH_CORES, str(program)]
    rounds: list[dict[str, list[float]]] = [json.loads(output_of(command)) for _ in range(lab.options.rounds)]
    for load in rounds[0]:
        rates = [each[load] for each in rounds]
        ratio = median(two / one for one, two in rates)
        lab.findings.add(WORK, f"two threads / one, {load}", ratio, Unit.RATIO, at_least(1.85))
        lab.findings.note(
            WORK, f"one thread serves {median(one for one, _ in rates):,.0f} a second on {load}."
        )
