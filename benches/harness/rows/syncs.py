"""What busy replicas cost Redis while nothing changes."""

import time
from functools import partial

from ..checks import require
from ..lab import Lab
from ..load.pacer import paced
from ..load.requests import book, books, get
from ..load.wrk import Wrk
from ..results import Target, Unit, at_least
from ..rounds import Contender
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis, Usage
from ..servers.tagcache import Tagcache
from .common import hitting, record_redis

REPLICAS = 100
REQUESTS_TO_KEEP_SYNCING = 10
SECONDS_TO_STEADY = 3
CORE_SHARE = 0.5
SYNCS = "tagcache_syncs_total"


def run(lab: Lab) -> None:
    origin, redis, alone = NginxOrigin(lab, lab.options.size()), Redis(lab), Usage()
    first = tagcache.start(lab, origin, redis)
    busy = hitting(first, Wrk(lab, books()))
    with redis.metered(alone):
        busy_rate = _busy_rate(lab, first, busy)
    _record(lab, "Redis, a sync of a lone busy replica", alone, 1, busy_rate)

    replicas = lab.options.scaled(REPLICAS)
    ports = [first.port, *(tagcache.start(lab, origin, redis).port for _ in range(replicas - 1))]
    usage = _syncing(lab, redis, ports)
    # The window has grown with the fleet, so a busy replica now syncs less often.
    busy_rate = _busy_rate(lab, first, busy)
    require(usage.calls / usage.seconds / replicas > busy_rate / 2, "the replicas did not keep syncing")
    _record(lab, f"Redis, a sync in a fleet of {replicas}", usage, replicas, busy_rate, at_least(REPLICAS))


def _busy_rate(lab: Lab, replica: Tagcache, busy: Contender) -> float:
    before, started = replica.metric(SYNCS), time.monotonic()
    for _ in range(lab.options.rounds):
        busy.sample()
    return (replica.metric(SYNCS) - before) / (time.monotonic() - started)


def _syncing(lab: Lab, redis: Redis, ports: list[int]) -> Usage:
    """One core cannot keep a fleet busy, but four requests within a second have a replica renew its lease."""
    usage = Usage()
    with paced(ports, REQUESTS_TO_KEEP_SYNCING * len(ports), partial(get, book(0))):
        time.sleep(SECONDS_TO_STEADY)
        with redis.metered(usage):
            time.sleep(2 * lab.options.rounds * lab.options.seconds)
    return usage


def _record(
    lab: Lab, work: str, usage: Usage, replicas: int, busy_rate: float, target: Target | None = None
) -> None:
    record_redis(lab, work, usage, usage.calls)
    add = partial(lab.findings.add, work)
    add("calls from each replica", usage.calls / usage.seconds / replicas, Unit.PER_SECOND)
    add("syncs of a busy replica", busy_rate, Unit.PER_SECOND)
    add("share of Redis's core", usage.cpu_seconds / usage.seconds, Unit.SHARE)
    carried = CORE_SHARE / (busy_rate * usage.cpu_seconds / usage.calls)
    add("busy replicas on half a core, at this cost", carried, Unit.COUNT, target)
