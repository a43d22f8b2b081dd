"""What a hit costs as the cache grows tenfold in each way, and what an invalidation costs Redis."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..catalogue import USUAL_TAGS, many_tags
from ..lab import Lab
from ..load.connection import Connection
from ..load.pacer import paced
from ..load.requests import URL_COUNT, book, books, get, invalidation, resource
from ..load.wrk import CONNECTIONS, Wrk
from ..results import Unit
from ..rounds import Contender, Race
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis, Usage
from .common import hitting, record_redis

REQUESTS_TO_KEEP_SYNCING = 250
INVALIDATIONS = 300


def run(lab: Lab) -> None:
    entries = lab.options.scaled(10_000)
    _tenfold(lab, "entries", entries, lambda inner, amount: _hits(inner, entries=amount))
    _tenfold(lab, "tags", 20, lambda inner, amount: _hits(inner, tags=amount))
    _tenfold(lab, "routes", 20, lambda inner, amount: _hits(inner, routes=amount))
    _tenfold(lab, "connections", CONNECTIONS, lambda inner, amount: _hits(inner, connections=amount))
    _tenfold(lab, "replicas", 1, _hits_in_fleet)
    _invalidation_cost(lab)


def _tenfold(lab: Lab, what: str, amount: int, contender: Callable[[Lab, int], Contender]) -> None:
    few, many = f"{amount:,}", f"{10 * amount:,}"
    with Lab(lab.options) as inner:
        race = Race(
            lab, f"Hits by {what}", {few: contender(inner, amount), many: contender(inner, 10 * amount)}
        )
    ratio = race.ratio(many, few, lambda sample: sample.cpu_microseconds)
    lab.findings.add(race.work, f"CPU for a hit, {many} / {few}", ratio, Unit.COST_RATIO)


def _hits(
    lab: Lab,
    entries: int = URL_COUNT,
    tags: int = len(USUAL_TAGS),
    routes: int = 1,
    connections: int = CONNECTIONS,
) -> Contender:
    names = [f"resource{number}" for number in range(routes)]
    settings = {"routes": [{"path": f"/{name}/{{id}}", "ttl": "1h"} for name in names]}
    proxy = tagcache.start(lab, NginxOrigin(lab, lab.options.size(), many_tags(tags)), Redis(lab), settings)
    requests = [get(resource(names[number % routes], number)) for number in range(entries)]
    return hitting(proxy, Wrk(lab, requests, connections))


def _hits_in_fleet(lab: Lab, replicas: int) -> Contender:
    """Measures one replica, while the others get just enough hits to keep them syncing."""
    origin, redis, wrk = NginxOrigin(lab, lab.options.size()), Redis(lab), Wrk(lab, books())
    fleet = [hitting(tagcache.start(lab, origin, redis), wrk) for _ in range(replicas)]
    ports = [each.proxy.port for each in fleet]
    surroundings = partial(paced, ports, REQUESTS_TO_KEEP_SYNCING * replicas, partial(get, book(0)))
    return replace(fleet[0], surroundings=surroundings)


def _invalidation_cost(lab: Lab) -> None:
    """One call at a time, so that none is merged with another."""
    redis, usage = Redis(lab), Usage()
    proxy = tagcache.start(lab, NginxOrigin(lab, lab.options.size()), redis)
    Wrk(lab, books()).sweep(proxy.url)
    with Connection(proxy.admin_port) as admin, redis.metered(usage):
        for number in range(INVALIDATIONS):
            admin.ask(invalidation(f"book:{number}"))
    work = "Redis, an invalidation"
    record_redis(lab, work, usage, INVALIDATIONS)
    lab.findings.note(
        work, f"{usage.calls / INVALIDATIONS:.1f} script calls each; the cost includes any syncs."
    )
