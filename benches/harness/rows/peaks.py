"""Whether the resident size keeps to its formula under loads that hold or churn memory."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from ..checks import require, wait_until
from ..lab import Lab
from ..load import churn
from ..load.connection import Connection
from ..load.requests import ID, book, get, invalidation, upload_head
from ..load.stall import Stallers, http2_gets
from ..load.wrk import Wrk
from ..process import BOTH_CORES, LOOPBACK
from ..results import Unit, at_most
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.slow_origin import SlowOrigin
from ..servers.tagcache import Tagcache
from ..units import GIB, KIB, MIB

MEMORY = 256 * MIB
AT_REST = 1.25 * MEMORY + 64 * MIB
PER_TRANSFER = 256 * KIB
SECONDS_TO_RETURN = 10

SMALL_ENTRIES = 150_000
LARGE = 7_000_000  # Below `cache.max_body`, and above what a socket buffers.
CLIENTS = 200


@dataclass(frozen=True)
class Scene:
    lab: Lab
    proxy: Tagcache
    large: NginxOrigin
    slow: SlowOrigin


def run(lab: Lab) -> None:
    small, large, slow = NginxOrigin(lab, KIB), NginxOrigin(lab, LARGE), SlowOrigin(lab, KIB)
    ports = {"live": large.port, "large": large.port, "stalled": slow.port}
    routes = churn.routes(lab, slow) + [
        {"path": f"/{name}/{ID}", "upstream": f"http://{LOOPBACK}:{port}"} for name, port in ports.items()
    ]
    settings = {"cache.memory": f"{MEMORY}B", "routes": routes}
    for work, load in LOADS.items():
        proxy = tagcache.start(lab, small, None, settings, cores=BOTH_CORES)
        Wrk(lab, [get(book(ID))]).sweep(proxy.url, range(SMALL_ENTRIES))
        require(proxy.metric("tagcache_entries") < SMALL_ENTRIES, "the cache did not fill up")
        _measure(Scene(lab, proxy, large, slow), work, load)
        proxy.process.stop()


def _measure(scene: Scene, work: str, load: Callable[[Scene], int]) -> None:
    memory = scene.proxy.process.memory
    before = memory()
    transfers = load(scene)
    deadline = time.monotonic() + SECONDS_TO_RETURN
    while (after := memory()) > AT_REST and time.monotonic() < deadline:
        time.sleep(0.1)
    peak = memory("VmHWM")
    add = partial(scene.lab.findings.add, work)
    add("before", before / MIB, Unit.MEBIBYTES)
    add("peak", peak / MIB, Unit.MEBIBYTES, at_most((AT_REST + transfers * PER_TRANSFER) / MIB))
    add(f"within {SECONDS_TO_RETURN} s of its end", after / MIB, Unit.MEBIBYTES, at_most(AT_REST / MIB))
    add(f"growth for each of {transfers} transfers", (peak - before) / transfers, Unit.BYTES)


def _growing_bodies(scene: Scene) -> int:
    clients = 8
    for size in churn.SIZES[1:]:
        wrk = Wrk(scene.lab, [get(f"/size{size}/{ID}")], clients)
        # A URL that is asked for only once would not displace the smaller entries.
        for _ in range(2):
            wrk.sweep(scene.proxy.url, range(MEMORY // size))
    return clients


def _new_urls(scene: Scene, headers: dict[str, str]) -> int:
    return churn.new_urls_twice(scene.lab, scene.proxy, MEMORY, headers)


def _slow_readers(scene: Scene) -> int:
    with Stallers(scene.proxy.port) as clients:
        for number in range(CLIENTS):
            clients.download(get(f"/live/{number}"))
        clients.hold(read=32 * KIB)
    return CLIENTS


def _stalled_fills(scene: Scene) -> int:
    with Stallers(scene.proxy.port) as clients, scene.slow.stalling():
        for number in range(CLIENTS):
            clients.download(get(f"/stalled/{LARGE}?{number}"))
        clients.hold()
    return CLIENTS


def _stalled_streams(scene: Scene) -> int:
    """Half of the responses are cacheable."""
    connections, streams = 5, 100
    expected = scene.large.requests() + connections * streams
    with Stallers(scene.proxy.port) as clients:
        for first in range(0, connections * streams, streams):
            numbers = range(first, first + streams)
            clients.open(http2_gets([f"/{'large' if number % 2 else 'live'}/{number}" for number in numbers]))
        wait_until(lambda: scene.large.requests() >= expected, "every stream to reach the origin")
        clients.hold()
    return connections * streams


def _evicted_entries(scene: Scene) -> int:
    """Each client stalls on an entry of its own, and together they ask for several times the cache."""
    hits = 0
    with Stallers(scene.proxy.port) as clients, Connection(scene.proxy.port) as fast:
        for number in range(CLIENTS):
            request = get(f"/large/{number}")
            fast.ask(request)
            hits += b"; hit" in clients.download(request)
        clients.hold()
    require(hits > 0, "no slow client got a stored entry")
    scene.lab.findings.note("Evicted entries", f"{hits} of {CLIENTS} slow clients got a hit.")
    return CLIENTS


def _unread_uploads(scene: Scene) -> int:
    expected = scene.slow.requests() + CLIENTS
    with Stallers(scene.proxy.port) as clients, scene.slow.stalling():
        for number in range(CLIENTS):
            clients.open(upload_head(f"/stalled/{number}", GIB))
        clients.hold(write=MIB)
        require(scene.slow.requests() == expected, "not every upload reached the origin")
    return CLIENTS


def _webhooks(scene: Scene) -> int:
    """Each call has the most tags that one may have, in just under 16 MiB."""
    calls = [invalidation(*(f"{call:02}:{tag:0160}" for tag in range(100_000))) for call in range(16)]

    def send(call: bytes) -> None:
        with Connection(scene.proxy.admin_port) as connection:
            connection.ask(call)

    with ThreadPoolExecutor(len(calls)) as senders:
        return len(list(senders.map(send, calls)))


# Each returns how many transfers it had open at once.
LOADS: dict[str, Callable[[Scene], int]] = {
    "Fast clients, as bodies grow from 1 KB to 3 MB": _growing_bodies,
    "New URLs, each twice, as bodies grow": lambda scene: _new_urls(scene, {}),
    "The same with gzip": lambda scene: _new_urls(scene, {"Accept-Encoding": "gzip"}),
    "Lists of 72,000 rows, with tags from the body": lambda scene: churn.long_lists(scene.proxy),
    "Shadow comparisons of such lists": lambda scene: churn.shadow_comparisons(scene.proxy),
    "GraphQL queries of 62 KB": lambda scene: churn.large_queries(scene.proxy),
    "Header names of 60 KB": lambda scene: churn.long_header_names(scene.proxy),
    "Slow readers of an uncacheable body": _slow_readers,
    "Stalled fills": _stalled_fills,
    "Stalled HTTP/2 streams": _stalled_streams,
    "Slow clients that hold evicted entries": _evicted_entries,
    "Uploads that the origin does not read": _unread_uploads,
    "Parallel webhook calls of 16 MiB": _webhooks,
}
