"""Whether ordinary readers keep their hits, and the process its size, beside every known nuisance at once."""

import json
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPConnection

from ..checks import require
from ..lab import Lab
from ..load import churn
from ..load.connection import Connection
from ..load.requests import HOST, MOBILE, book, get, graphql_query
from ..process import BOTH_CORES, LOOPBACK
from ..results import Unit, at_least, at_most
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis
from ..servers.slow_origin import SlowOrigin
from ..servers.tagcache import Tagcache
from ..units import KIB, MIB
from .peaks import AT_REST, MEMORY, PER_TRANSFER

WORK = "Nuisances"
URLS_OF_EACH_KIND = 100
READS_PER_SECOND = 500
QUIET_SECONDS = 5
ROUTES = [
    {"path": "/comments", "invalidates": ["comments:{$.book_id}"]},
    {"path": "/shelves/{id}", "credentials": "partition"},
]


@dataclass(frozen=True)
class Nuisance:
    """A request that one client repeats. `{n}` in a header's value counts up."""

    method: str
    target: str
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: object = None
    per_second: int = 1


UNKNOWN_HASH = {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "0" * 64}}}
NUISANCES = (
    Nuisance("GET", "/books", 200, {"X-HTTP-Method-Override": "GET"}),
    Nuisance("POST", "/comments", 302, body={}),
    Nuisance("POST", "/account", 401, {"Cookie": "lang=en"}, body={}),
    Nuisance("GET", "/graphql", 200, {"Accept": "text/html"}),
    Nuisance("POST", "/graphql?" + "operationName&" * 1100, 200, body={"query": churn.LARGEST_QUERY}),
    Nuisance("POST", "/graphql?unknown-hash", 200, body=UNKNOWN_HASH),
    Nuisance("GET", "/timeless/0", 200, {"X-Probe": "{n}"}, per_second=200),
)


@dataclass(frozen=True)
class Reading:
    hit_ratio: float
    slowest_milliseconds: float


def run(lab: Lab) -> None:
    settings = {"cache.memory": f"{MEMORY}B", "routes": ROUTES + churn.routes(lab, SlowOrigin(lab, KIB))}
    settings |= {"redis.budget": f"{MEMORY}B"}
    proxy = tagcache.start(lab, NginxOrigin(lab, KIB), Redis(lab), settings, cores=BOTH_CORES)
    reads = _ordinary_reads()
    with Connection(proxy.port) as connection:
        for request in reads * 2:
            connection.ask(request)

    quiet = _read_beside(proxy, reads, [partial(time.sleep, QUIET_SECONDS)], ())
    require(quiet.hit_ratio > 0.99, f"alone, the readers' hit ratio is only {quiet.hit_ratio:.0%}")
    loads: list[Callable[[], object]] = [
        partial(churn.new_urls_twice, lab, proxy, MEMORY, {"Accept-Encoding": "gzip"}),
        *(partial(load, proxy) for load in (churn.long_lists, churn.shadow_comparisons)),
        *(partial(load, proxy) for load in (churn.large_queries, churn.long_header_names)),
    ]
    disturbed = _read_beside(proxy, reads, loads, NUISANCES)

    transfers = 4 * churn.CLIENTS + churn.QUERY_CLIENTS + len(NUISANCES) + 1
    add = partial(lab.findings.add, WORK)
    add("readers' hit ratio, alone", quiet.hit_ratio, Unit.SHARE)
    add("share of it that they keep", disturbed.hit_ratio / quiet.hit_ratio, Unit.SHARE, at_least(0.95))
    add("their slowest read", disturbed.slowest_milliseconds, Unit.MILLISECONDS)
    limit = at_most((AT_REST + transfers * PER_TRANSFER) / MIB)
    add("peak memory", proxy.process.memory("VmHWM") / MIB, Unit.MEBIBYTES, limit)


def _ordinary_reads() -> list[bytes]:
    """Anonymous reads, reads with a session, GraphQL queries, and one URL that everyone reads."""
    kinds: list[Callable[[int], bytes]] = [
        lambda number: get(book(number)),
        lambda number: get(f"/shelves/{number}", {"Cookie": f"lang=en; i_like_gitea={number:016x}"}),
        graphql_query,
        lambda _: get("/timeless/0"),
    ]
    return [kind(number) for kind in kinds for number in range(URLS_OF_EACH_KIND)]


def _read_beside(
    proxy: Tagcache, reads: list[bytes], loads: list[Callable[[], object]], nuisances: tuple[Nuisance, ...]
) -> Reading:
    """Reads, and repeats the nuisances, until the loads are over."""
    is_over = threading.Event()
    with ThreadPoolExecutor(1 + len(loads) + len(nuisances)) as threads:
        reading = threads.submit(_read, proxy, reads, is_over)
        repeating = [threads.submit(_repeat, proxy, nuisance, is_over) for nuisance in nuisances]
        try:
            list(threads.map(lambda load: load(), loads))
        finally:
            is_over.set()
        for nuisance in repeating:
            nuisance.result()
        return reading.result()


def _read(proxy: Tagcache, reads: list[bytes], is_over: threading.Event) -> Reading:
    chooser, hits, slowest = random.Random(1), [], 0.0
    with Connection(proxy.port) as connection:
        while not is_over.wait(1 / READS_PER_SECOND):
            started = time.perf_counter()
            hits.append("; hit" in connection.ask(chooser.choice(reads)).headers["cache-status"])
            slowest = max(slowest, time.perf_counter() - started)
    return Reading(sum(hits) / len(hits), slowest * 1000)


def _repeat(proxy: Tagcache, nuisance: Nuisance, is_over: threading.Event) -> None:
    connection, sent = HTTPConnection(LOOPBACK, proxy.port, timeout=30), 0
    body = None if nuisance.body is None else json.dumps(nuisance.body)
    while not is_over.wait(1 / nuisance.per_second):
        sent += 1
        own = {name: value.format(n=sent) for name, value in nuisance.headers.items()}
        headers = {"Host": HOST, **MOBILE, **({"Content-Type": "application/json"} if body else {}), **own}
        connection.request(nuisance.method, nuisance.target, body, headers)
        response = connection.getresponse()
        response.read()
        require(response.status == nuisance.status, f"{nuisance.target:.40} got {response.status}")
    connection.close()
    require(sent > 0, f"{nuisance.target:.40} was never sent")
