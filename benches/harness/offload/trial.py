"""One trace through a new fleet, from the same data each time, and what the fleet then advises."""

import time
from dataclasses import dataclass, replace

from ..checks import require
from ..lab import Lab
from ..servers.tagcache import Advice, advice_from, shadow_total, write_config
from . import caches
from .client import Answer, send
from .django import Django
from .settings import Document
from .workload import Mix, play

USUAL_MIX = Mix(2500)
READS_PER_SECOND = 80
FINDING_DELAY = 2.5


@dataclass(frozen=True)
class Trial:
    hit_ratio: float
    predicted_hit_ratio: float
    """By shadow mode."""
    stale_shadow_hits: int
    """By the client's own record of what each caller was given."""
    advice: Advice
    reads_per_second: float


def run(lab: Lab, api: Django, settings: Document, mix: Mix = USUAL_MIX) -> Trial:
    """Keeps a pace, since what expires and settles depends on it."""
    reads, hits, stale = lab.options.scaled(mix.reads), 0, 0
    stored: dict[tuple[str, str], Answer] = {}
    api.restore()
    with Lab(lab.options) as inner:
        fleet = caches.start_fleet(inner, api, write_config(inner.directory("settings"), settings))
        before, started = advice_from(fleet.admin_port), time.monotonic()
        for number, (_, request) in enumerate(play(api, fleet.port, replace(mix, reads=reads))):
            time.sleep(max(0, started + number / READS_PER_SECOND - time.monotonic()))
            answer = send(fleet.port, request)
            require(answer.status < 500, f"{request.url} got {answer.status}")
            hits += answer.is_hit
            if answer.is_shadow_hit:
                stale += answer != stored.get((request.caller, request.url), answer)
            else:
                stored[request.caller, request.url] = answer
        pace = reads / (time.monotonic() - started)
        time.sleep(FINDING_DELAY)
        advice = advice_from(fleet.admin_port)
    require(len(advice["replicas"]) == caches.REPLICAS, f"the advice covered only {advice['replicas']}")
    seen, spared = (shadow_total(advice, count) - shadow_total(before, count) for count in ("reads", "hits"))
    require(seen in (0, reads), f"shadow mode counted {seen} of {reads} reads")
    return Trial(hits / reads, spared / max(1, seen), stale, advice, pace)
