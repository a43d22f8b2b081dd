"""What it costs to take a response's tags from its JSON body."""

import time
from statistics import median

from ..checks import require
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import URL_COUNT, books, get, resource
from ..load.wrk import Wrk
from ..results import Unit, at_most
from ..rounds import Race
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis
from .common import hitting

WORK = "Tags from the body"
ROUTES = [{"path": "/tagged/{id}", "tags": ["book:{$.data[*].id}"]}]
FILLS = 100
PAUSE_PER_BYTE = 30e-9


def _start(lab: Lab, body_size: int, redis: Redis | None) -> tagcache.Tagcache:
    return tagcache.start(lab, NginxOrigin(lab, body_size), redis, {"routes": ROUTES})


def _added_milliseconds(lab: Lab, body_size: int, redis: Redis | None) -> float:
    """Fills with and without the template take turns, each after the last has been written to Redis."""
    plain: list[float] = []
    tagged: list[float] = []
    with Connection(_start(lab, body_size, redis).port) as connection:
        for number in range(FILLS):
            for times, path in ((plain, "books"), (tagged, "tagged")):
                times.append(connection.milliseconds_for(get(f"/{path}/{number}")))
                time.sleep(body_size * PAUSE_PER_BYTE)
        first = get("/tagged/0")
        require(connection.fetch_id(first) == connection.fetch_id(first), "a tagged fill was not stored")
    return median(tagged) - median(plain)


def run(lab: Lab) -> None:
    proxy = _start(lab, lab.options.size(), Redis(lab))
    tagged = [get(resource("tagged", number)) for number in range(URL_COUNT)]
    contenders = {"plain hits": hitting(proxy, Wrk(lab, books())), "hits": hitting(proxy, Wrk(lab, tagged))}
    Race(lab, WORK, contenders).compare("hits", "plain hits", 0.95)
    for size, name, limit in ((100_000, "100 KB", 1), (1_000_000, "1 MB", 10)):
        for store, redis in (("tagcache", Redis(lab)), ("embedded", None)):
            added = _added_milliseconds(lab, size, redis)
            lab.findings.add(
                WORK, f"added to a fill of {name}, {store}", added, Unit.MILLISECONDS, at_most(limit)
            )
