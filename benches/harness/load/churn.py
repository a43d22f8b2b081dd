"""Loads that churn the cache's memory. The rows `peaks` and `nuisances` share them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from ..lab import Lab
from ..process import LOOPBACK
from ..servers.origin import NginxOrigin
from ..servers.slow_origin import SlowOrigin
from ..servers.tagcache import Tagcache
from .connection import Connection
from .requests import ID, get, graphql_post
from .wrk import Wrk

CLIENTS = 8
QUERY_CLIENTS = 64
SIZES = (1_000, 10_000, 60_000, 100_000, 300_000, 1_000_000, 3_000_000)
ROWS = 72_000
LARGEST_QUERY = "query Q{" + "a " * 31_000 + "}"


def routes(lab: Lab, slow: SlowOrigin) -> list[dict[str, object]]:
    """The routes that these loads need, with their origins."""

    def url(port: int) -> str:
        return f"http://{LOOPBACK}:{port}"

    sized: list[dict[str, object]] = [
        {"path": f"/size{size}/{ID}", "upstream": url(NginxOrigin(lab, size).port)} for size in SIZES
    ]
    return [
        *sized,
        {"path": f"/rows/{ID}", "upstream": url(slow.port), "tags": ["book:{$.data[*].id}"]},
        {"path": f"/shadow/rows/{ID}", "upstream": url(slow.port), "shadow": True},
        {"path": "/graphql", "graphql": True},
    ]


def new_urls_twice(lab: Lab, proxy: Tagcache, memory: int, headers: dict[str, str]) -> int:
    """Fills `memory` at each of three sizes. A URL that is asked for only once would displace less."""
    for size in (1_000, 60_000, 3_000_000):
        requests = [get(f"/size{size}/{number}", headers) for number in range(2 * memory // (size + 1000))]
        lag = 2 * CLIENTS
        pairs = zip(requests, requests[-lag:] + requests, strict=False)
        Wrk(lab, [request for pair in pairs for request in pair], CLIENTS).sweep(proxy.url)
    return CLIENTS


def long_lists(proxy: Tagcache) -> int:
    return _at_once(proxy, ([get(f"/rows/{ROWS}?{client}")] * 2 for client in range(CLIENTS)))


def shadow_comparisons(proxy: Tagcache) -> int:
    """The body differs each time, so both sides are parsed."""
    return _at_once(proxy, ([get(f"/shadow/rows/{ROWS}?{client}")] * 4 for client in range(CLIENTS)))


def large_queries(proxy: Tagcache) -> int:
    def queries(client: int) -> list[bytes]:
        return [graphql_post({"query": f"{LARGEST_QUERY}#{client} {number}"}) for number in range(4)]

    return _at_once(proxy, map(queries, range(QUERY_CLIENTS)))


def long_header_names(proxy: Tagcache) -> int:
    def requests(client: int) -> list[bytes]:
        numbers = range(client, 2000, CLIENTS)
        return [get(f"/timeless/{number}", {f"x{number}".ljust(60_000, "x"): "1"}) for number in numbers]

    return _at_once(proxy, map(requests, range(CLIENTS)))


def _at_once(proxy: Tagcache, scripts: Iterable[list[bytes]]) -> int:
    """Each list of requests has a connection of its own. Returns how many those were."""

    def play(script: list[bytes]) -> None:
        with Connection(proxy.port) as connection:
            for request in script:
                connection.ask(request)

    scripts = list(scripts)
    with ThreadPoolExecutor(len(scripts)) as clients:
        return len(list(clients.map(play, scripts)))
