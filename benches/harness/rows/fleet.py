"""How often the origin is asked for one change, by one replica and by a fleet."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..checks import require
from ..lab import Lab
from ..load.replay import Call, replay
from ..load.requests import book, books, get, invalidation, zipf_numbers
from ..load.wrk import Wrk
from ..results import Unit, at_most
from ..servers import tagcache, varnish
from ..servers.proxy import Origin, Proxy
from ..servers.redis import Redis
from ..servers.slow_origin import SlowOrigin
from .common import fetches_for

REPLICAS = 8
ORIGIN_DELAY = 0.1
URLS = 250
STEPS_PER_SECOND = 2000
CHANGE_EVERY = 200
SECONDS_PER_ROUND = 2
NO_SETTLING: tagcache.Settings = {"invalidation.settle": "0s"}


@dataclass(frozen=True)
class Step:
    book: int
    replica: int
    is_change: bool


@dataclass(frozen=True)
class Caches:
    proxies: Sequence[Proxy]
    purge: Callable[[int, str], list[Call]]
    """The calls that invalidate a tag everywhere, from the replica with this index."""

    def calls(self, step: Step) -> list[Call]:
        index = step.replica % len(self.proxies)
        if step.is_change:
            return self.purge(index, f"book:{step.book}")
        return [(self.proxies[index].port, get(book(step.book)))]


def run(lab: Lab) -> None:
    trace = _trace(STEPS_PER_SECOND * SECONDS_PER_ROUND * lab.options.rounds * lab.options.seconds)
    changes = _changes_read(trace)
    work = "Origin fetches for each change that is read"

    def measure(name: str, start: Callable[[Lab, Origin], Caches], limit: float | None = None) -> float:
        each = _fetches(lab, start, trace) / changes
        require(each > 0.5, f"{name} fetched only {each:.2f} times for each change")
        lab.findings.add(work, name, each, Unit.RATIO, None if limit is None else at_most(limit))
        return each

    for label, settings, limit in (("", {}, None), (", no settling", NO_SETTLING, 1.2)):
        one = measure(f"one replica{label}", partial(_replicas, 1, settings))
        many = measure(f"{REPLICAS} replicas{label}", partial(_replicas, REPLICAS, settings), limit)
        lab.findings.add(work, f"{REPLICAS} replicas / one{label}", many / one, Unit.RATIO, at_most(1.1))
    measure(f"{REPLICAS} of Varnish", _varnishes)
    made = sum(step.is_change for step in trace)
    lab.findings.note(work, f"{len(trace) - made:,} reads and {made} changes, of which {changes} were read.")


def _trace(length: int) -> list[Step]:
    dice = random.Random(2)
    return [
        Step(number, dice.randrange(REPLICAS), at % CHANGE_EVERY == 0)
        for at, number in enumerate(zipf_numbers(URLS, length))
    ]


def _changes_read(trace: list[Step]) -> int:
    """Counts the changes whose book is read before it changes again. Each needs one fetch."""
    unread: set[int] = set()
    total = 0
    for step in trace:
        if step.is_change:
            unread.add(step.book)
        elif step.book in unread:
            unread.remove(step.book)
            total += 1
    return total


def _fetches(lab: Lab, start: Callable[[Lab, Origin], Caches], trace: list[Step]) -> int:
    """Plays the trace to caches that each hold every book already."""
    with Lab(lab.options) as inner:
        origin = SlowOrigin(inner, lab.options.size(), ORIGIN_DELAY)
        caches, every_book = start(inner, origin), Wrk(inner, books(URLS))
        for proxy in caches.proxies:
            every_book.sweep(proxy.url)
            require(fetches_for(proxy, every_book) == 0, "a cache did not keep every book")
        before = origin.requests()
        replay([caches.calls(step) for step in trace], STEPS_PER_SECOND)
        return origin.requests() - before


def _replicas(count: int, settings: tagcache.Settings, lab: Lab, origin: Origin) -> Caches:
    redis = Redis(lab)
    replicas = [tagcache.start(lab, origin, redis, settings) for _ in range(count)]
    return Caches(replicas, lambda index, tag: [(replicas[index].admin_port, invalidation(tag))])


def _varnishes(lab: Lab, origin: Origin) -> Caches:
    proxies = [varnish.start(lab, origin) for _ in range(REPLICAS)]
    return Caches(proxies, lambda _, tag: [(proxy.port, varnish.purge(tag)) for proxy in proxies])
