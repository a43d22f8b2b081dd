"""Whether shadow mode predicts a real API's hit ratio, and finds the tags that its settings lack."""

from dataclasses import replace

from ..checks import require
from ..lab import Lab
from ..offload import trial
from ..offload.django import Django
from ..offload.settings import in_shadow, shipped, without_tag
from ..offload.workload import Mix
from ..results import Unit, at_least, at_most
from ..servers.tagcache import shadow_total

WORK = "Shadow mode on Django"
MANY_CHANGES = Mix(600, database_share=0.1)

# The route, how the template starts, the kind of read that depends on it, and a field that goes stale.
REMOVALS = (
    ("/api/tasks/{id}", "task:{#id}", "detail", "$.title"),
    ("/api/tasks/{id}/comments", "task:{#id}:comments", "comments", "$[*].body"),
    ("/api/tasks", "task:{$.results[*].id}", "list", "$.results[*].title"),
    ("/api/tasks", "project:{#query.project}:status", "list", "$.count"),
    ("/api/projects/{*rest}", "project:{$.results[*].id}", "project", "$.description"),
)


def run(lab: Lab) -> None:
    api = Django(lab)
    _predict(lab, api)
    _expect_no_finding(lab, "with many changes", trial.run(lab, api, in_shadow(shipped()), MANY_CHANGES))
    for route, tag, kind, field in REMOVALS:
        shadow = trial.run(
            lab, api, in_shadow(without_tag(route, tag)), replace(MANY_CHANGES, kinds={kind: 1})
        )
        findings = shadow.advice["findings"]
        naming = sum(each["count"] for each in findings if each["route"] == route and field in each["paths"])
        lab.findings.add(WORK, f"reports of `{field}`, without `{tag}`", naming, Unit.COUNT, at_least(1))
        kinds = " and ".join(sorted({each["kind"] for each in findings})) or "nothing"
        lab.findings.note(
            WORK,
            f"without `{tag}`, the client saw {shadow.stale_shadow_hits} stale shadow hits, "
            f"and {shadow_total(shadow.advice, 'wrong')} were reported, as {kinds}.",
        )


def _predict(lab: Lab, api: Django) -> None:
    live, shadow = trial.run(lab, api, shipped()), trial.run(lab, api, in_shadow(shipped()))
    require(shadow.hit_ratio == 0, "shadow mode served a hit")
    error = 100 * abs(shadow.predicted_hit_ratio - live.hit_ratio)
    lab.findings.add(WORK, "live hit ratio", live.hit_ratio, Unit.SHARE)
    lab.findings.add(WORK, "predicted hit ratio", shadow.predicted_hit_ratio, Unit.SHARE)
    lab.findings.add(WORK, "their difference", error, Unit.POINTS, at_most(3))
    _expect_no_finding(lab, "with few changes", shadow)


def _expect_no_finding(lab: Lab, trace: str, shadow: trial.Trial) -> None:
    compared = shadow_total(shadow.advice, "compared")
    require(compared > 0, "shadow mode compared nothing")
    measure = f"findings for correct settings, in {compared:,} comparisons {trace}"
    lab.findings.add(WORK, measure, len(shadow.advice["findings"]), Unit.COUNT, at_most(0))
