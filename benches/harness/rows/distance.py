"""A replica that is far from Redis, on default settings."""

import time
from statistics import median

from ..checks import require
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import URL_COUNT, book, books, get, invalidation
from ..load.wrk import Wrk
from ..process import LOOPBACK
from ..results import Unit, at_most
from ..rounds import Race
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis
from ..servers.relay import Relay
from ..servers.tagcache import Tagcache
from .common import hitting

ROUND_TRIP_MS = 20
WORK = f"Redis {ROUND_TRIP_MS} ms away"
QUIET_RATE = 10
INVALIDATIONS_PER_ROUND = 60


def run(lab: Lab) -> None:
    origin, redis, wrk = NginxOrigin(lab, lab.options.size()), Redis(lab), Wrk(lab, books())
    relay = Relay(lab, redis.port, ROUND_TRIP_MS / 1000)
    far = tagcache.start(lab, origin, redis, {"redis.url": f"redis://{LOOPBACK}:{relay.port}"})
    contenders = {"far": hitting(far, wrk), "near": hitting(tagcache.start(lab, origin, Redis(lab)), wrk)}
    Race(lab, WORK, contenders).compare("far", "near", 0.9)
    _quiet_hits(lab, far)
    _invalidations_from_near(lab, far, tagcache.start(lab, origin, redis))
    _invalidations_from_far(lab, far)


def _quiet_hits(lab: Lab, far: Tagcache) -> None:
    before, times = far.origin.requests(), []
    with Connection(far.port) as reader:
        reader.ask(get(book(0)))  # The first after a pause does wait for a sync.
        for number in range(_amount(lab, QUIET_RATE)):
            time.sleep(1 / QUIET_RATE)
            times.append(reader.milliseconds_for(get(book(number % URL_COUNT))))
    require(far.origin.requests() == before, "a supposed hit reached the origin")
    _record_median(lab, f"a hit at {QUIET_RATE} requests/s", times, limit=ROUND_TRIP_MS / 10)


def _invalidations_from_near(lab: Lab, far: Tagcache, near: Tagcache) -> None:
    """The far replica serves a hit just before each, and is read as soon as that is acknowledged."""
    stale, times = 0, []
    with Connection(far.port) as reader, Connection(near.admin_port) as admin:
        for number in range(_amount(lab, INVALIDATIONS_PER_ROUND)):
            read = get(book(number))
            old = reader.fetch_id(read)
            require(reader.fetch_id(read) == old, "the far replica did not cache a book")
            times.append(admin.milliseconds_for(invalidation(f"book:{number}")))
            stale += reader.fetch_id(read) == old
    lab.findings.add(WORK, f"stale reads, of {len(times)}", stale, Unit.COUNT, at_most(0))
    _record_median(lab, "acknowledgement by a near replica", times)


def _invalidations_from_far(lab: Lab, far: Tagcache) -> None:
    with Connection(far.admin_port) as admin:
        times = [admin.milliseconds_for(invalidation(f"order:{at}")) for at in range(_amount(lab, 10))]
    require(min(times) >= ROUND_TRIP_MS, "the far replica reached Redis in less than the round trip")
    _record_median(lab, "acknowledgement by the far replica", times)


def _amount(lab: Lab, per_round: int) -> int:
    return per_round * lab.options.rounds * lab.options.seconds


def _record_median(lab: Lab, measure: str, times: list[float], limit: float | None = None) -> None:
    target = None if limit is None else at_most(limit)
    lab.findings.add(WORK, f"{measure}, median", median(times), Unit.MILLISECONDS, target)
    lab.findings.note(WORK, f"{measure} took at worst {max(times):.1f} ms, of {len(times)}.")
