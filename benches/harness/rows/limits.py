"""Whether memory and service hold up under huge bodies, scans and idle connections."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ..catalogue import USUAL_TAGS
from ..checks import require, wait_until
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import ID, book, books, get, upload_head
from ..load.stall import Stallers
from ..load.stream import read_slowly, zeros
from ..load.wrk import Wrk
from ..results import Unit, at_least, at_most
from ..rounds import Race
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.proxy import Proxy
from ..servers.redis import Redis
from ..servers.slow_origin import SlowOrigin
from ..units import GIB, MIB, size_text
from .common import fetches_for, hitting


def run(lab: Lab) -> None:
    _transfers(lab)
    _scan(lab, "unique tags", USUAL_TAGS)
    _scan(lab, "shared tags", [tag for tag in USUAL_TAGS if "$id" not in tag])
    _idle_connections(lab)


def _transfers(lab: Lab) -> None:
    size = lab.options.scaled(5 * GIB)
    origin, redis = SlowOrigin(lab, lab.options.size()), Redis(lab)
    for name, transfer in (("download", _download), ("upload", _upload)):
        proxy = tagcache.start(lab, origin, redis)
        before = proxy.process.memory()
        with Connection(proxy.port) as connection:
            arrived = transfer(connection, size)
        require(arrived == size, f"{arrived} of the {name}'s {size} bytes arrived")
        extra = (proxy.process.memory("VmHWM") - before) / MIB
        work = f"{size_text(size)} to a slow reader"
        lab.findings.add(work, f"extra memory at the peak, {name}", extra, Unit.MEBIBYTES, at_most(50))


def _download(connection: Connection, size: int) -> int:
    connection.send(get(f"/download/{size}"))
    connection.receive_head()
    return read_slowly(connection.reader.read, size)


def _upload(connection: Connection, size: int) -> int:
    connection.send(upload_head("/upload", size))
    for block in zeros(size):
        connection.send(block)
    return int(connection.receive().body)


def _scan(lab: Lab, kind: str, tags: Sequence[str]) -> None:
    """Uses the embedded store, since Redis would hide the loss of a hot entry."""
    memory = max(4 * MIB, lab.options.scaled(64 * MIB))
    origin = NginxOrigin(lab, lab.options.size(), tags)
    proxy = tagcache.start(lab, origin, None, {"cache.memory": f"{memory}B"})
    # The fixed base includes what the connections themselves take.
    Wrk(lab, [get("/live/0")] * 1000).sweep(proxy.url)
    base = proxy.process.memory()
    hot_count = max(1, memory // 32 // origin.body_size)
    hot = Wrk(lab, books(hot_count))
    hitting(proxy, hot)

    scanned = range(10**7, 10**7 + 10 * memory // origin.body_size)
    fetched = fetches_for(proxy, Wrk(lab, [get(book(ID))]), scanned)
    require(fetched == len(scanned), f"{len(scanned)} new URLs made {fetched} fetches")
    peak = proxy.process.memory("VmHWM")
    kept = 1 - fetches_for(proxy, hot) / hot_count

    work = f"Scan of ten times cache.memory, {kind}"
    growth = (peak - base) / memory
    lab.findings.add(
        work, "peak memory above the base / cache.memory", growth, Unit.COST_RATIO, at_most(1.25)
    )
    lab.findings.add(work, "hot entries kept", kept, Unit.SHARE, at_least(0.9))
    lab.findings.note(
        work, f"cache.memory {size_text(memory)}, base {size_text(base)}, peak {size_text(peak)}."
    )


def _idle_connections(lab: Lab) -> None:
    count = lab.options.scaled(10_000)
    proxy = tagcache.start(lab, NginxOrigin(lab, lab.options.size()), Redis(lab))
    alone = hitting(proxy, Wrk(lab, books()))
    before = proxy.process.memory()
    contenders = {"beside them": replace(alone, surroundings=partial(_crowd, proxy, count)), "alone": alone}
    race = Race(lab, f"Hits and {count:,} idle or slow connections", contenders)
    race.compare("beside them", "alone", None)
    extra = (proxy.process.memory("VmHWM") - before) / count
    lab.findings.add(race.work, "memory for each connection", extra, Unit.BYTES)


@contextmanager
def _crowd(proxy: Proxy, count: int) -> Iterator[None]:
    """Holds connections open: a third silent, a third idle after a hit, a third partway through a head."""
    request = get(book(0))
    openings = (b"", request, request[:100])
    with Stallers(proxy.port) as clients:
        for number in range(count):
            clients.open(openings[number % len(openings)])
        wait_until(lambda: proxy.process.open_files() > count, "the connections to be accepted")
        yield
        held = proxy.process.open_files()
        require(held > count, "the proxy closed idle connections during the measurement")
    wait_until(lambda: proxy.process.open_files() <= held - count, "the connections to close")
