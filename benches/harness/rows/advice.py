"""Whether following the top advice raises a real API's hit ratio each time."""

from typing import Any

from ..checks import require
from ..lab import Lab
from ..offload import settings, trial
from ..offload.django import Django
from ..offload.settings import Refinement
from ..results import Unit, at_least

WORK = "Following advice on Django"
UNPROVEN = "do not prove that this is safe"
LEAST_GAIN = 0.1

# For each cause, the changes that its fix asks for, in order.
FIXES = {
    f"tag {settings.ONE_TAG}": [Refinement.ROW_TAGS],
    "settling": [Refinement.NO_SETTLING],
    "authors-write": [Refinement.EXACT_WRITES],
    "nearby-write": [Refinement.EXACT_WRITES, Refinement.SPARE_OWN_PATH],
    "expiry": [Refinement.LONG_TTL],
}


def run(lab: Lab) -> None:
    api = Django(lab)
    made: list[Refinement] = []
    last = trial.run(lab, api, settings.coarse(made))
    lab.findings.add(WORK, "hit ratio with coarse settings", last.hit_ratio, Unit.SHARE)
    while fix := _top_fix(lab, last, made):
        made.append(fix)
        this = trial.run(lab, api, settings.coarse(made))
        gain = 100 * (this.hit_ratio - last.hit_ratio)
        measure = f"gain from {fix.value}, to {this.hit_ratio:.1%}"
        lab.findings.add(WORK, measure, gain, Unit.POINTS, at_least(LEAST_GAIN))
        last = this
    require(bool(made), "the advice on coarse settings had no fix")


def _top_fix(lab: Lab, last: trial.Trial, made: list[Refinement]) -> Refinement | None:
    """None once the table has nothing more for the top cause."""
    causes = last.advice["causes"]
    proven = [cause for cause in causes if UNPROVEN not in cause["fix"]]
    skipped = causes[: causes.index(proven[0])] if proven else causes
    fixes = FIXES.get(_name(proven[0]), []) if proven else []
    fix = next((each for each in fixes if each not in made), None)
    ranking = ", ".join(f"{_name(cause)} {cause['share']:.1%}" for cause in causes[:6])
    lab.findings.note(
        WORK,
        f"trace {len(made) + 1}, at {last.reads_per_second:.0f} reads a second: {ranking}. "
        f"Skipped as unproven: {', '.join(map(_name, skipped)) or 'nothing'}. "
        f"Applied: {fix.value if fix else 'nothing, since no change is left for the top cause'}.",
    )
    return fix


def _name(cause: dict[str, Any]) -> str:
    return " ".join(filter(None, (cause["cause"], cause["subject"])))
