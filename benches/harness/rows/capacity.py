"""What very many entries cost: to invalidate, and to hold."""

from collections.abc import Callable
from statistics import median

from ..catalogue import EIGHT_TAGS
from ..checks import require
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import ID, book, get, invalidation
from ..load.wrk import Wrk
from ..results import Unit, at_most
from ..servers import tagcache, varnish
from ..servers.origin import NginxOrigin
from ..servers.proxy import Proxy
from ..servers.redis import Redis
from .common import fetches_for

ENTRIES = 100_000
SHARED_TAGS = 3
PURGED_BODY_SIZE = 128
CHECKED_ENTRIES = 500


def purge(lab: Lab) -> None:
    """Filling takes too long to repeat, so each fill carries a few shared tags, and each tag is timed."""
    few = lab.options.scaled(ENTRIES)
    many = 10 * few
    tags = [f"$arg_set:{number}" for number in range(SHARED_TAGS)]
    origin, redis = NginxOrigin(lab, PURGED_BODY_SIZE, tags), Redis(lab)

    def milliseconds(proxy: Proxy, entries: int) -> list[float]:
        wrk = Wrk(lab, [get(f"{book(ID)}&set={entries}")])
        _fill(proxy, wrk, range(entries))
        request: Callable[[str], bytes]
        if isinstance(proxy, tagcache.Tagcache):
            port, request = proxy.admin_port, invalidation
        else:
            port, request = proxy.port, varnish.purge
        with Connection(port) as connection:
            for _ in range(20):
                connection.ask(request("unused"))
            times = [connection.milliseconds_for(request(f"{entries}:{tag}")) for tag in range(SHARED_TAGS)]
        checked = range(entries)[:CHECKED_ENTRIES]
        require(fetches_for(proxy, wrk, checked) == len(checked), "entries outlived their tag")
        return times

    shared = tagcache.start(lab, origin, redis)
    on_few, on_many = milliseconds(shared, few), milliseconds(shared, many)
    embedded = milliseconds(tagcache.start(lab, origin, None), few)[0]
    peer = milliseconds(varnish.start(lab, origin), few)[0]

    work = "Invalidating one tag"
    growth = median(on_many) / median(on_few)
    lab.findings.add(work, f"time on {many:,} entries / on {few:,}", growth, Unit.COST_RATIO, at_most(1.25))
    lab.findings.add(
        work, f"time on {few:,}, embedded / Varnish", embedded / peer, Unit.COST_RATIO, at_most(0.1)
    )
    lab.findings.note(
        work,
        f"the first tag took {on_few[0]:.1f} ms on {few:,} entries and {on_many[0]:.1f} ms on {many:,} "
        f"(Redis held {redis.entries():,} of both fills); embedded {embedded:.2f} ms, Varnish {peer:.1f} ms.",
    )


def memory(lab: Lab) -> None:
    origin, redis = NginxOrigin(lab, lab.options.size(1000), EIGHT_TAGS, request_id=True), Redis(lab)
    wrk = Wrk(lab, [get(book(ID))])
    entries = lab.options.scaled(ENTRIES * 1000 // max(1000, origin.body_size))
    # The first fills also grow buffers, stacks and pools, which are not the entries' cost.
    first, measured = range(entries // 5 + 1), range(entries, 2 * entries)

    def overhead(proxy: Proxy) -> float:
        wrk.sweep(proxy.url, first)
        before = proxy.process.memory("RssAnon")
        _fill(proxy, wrk, measured)
        return (proxy.process.memory("RssAnon") - before) / entries - origin.body_size

    ours = overhead(tagcache.start(lab, origin, redis))
    peer = overhead(varnish.start(lab, origin))
    require(min(ours, peer) > 0, "memory grew by less than the bodies; too few entries to measure")
    stored = redis.entries()
    require(stored > 0, "no entry reached Redis")
    work = f"Memory beyond a {origin.body_size:,} B body with eight tags and a request id"
    lab.findings.add(work, "tagcache / Varnish", ours / peer, Unit.COST_RATIO, at_most(0.5))
    lab.findings.add(work, "tagcache", ours, Unit.BYTES, at_most(1040))
    lab.findings.add(work, "Varnish", peer, Unit.BYTES)
    lab.findings.add(work, "Redis", redis.used_memory() / stored - origin.body_size, Unit.BYTES)


def _fill(proxy: Proxy, wrk: Wrk, ids: range) -> None:
    fetched = fetches_for(proxy, wrk, ids)
    require(fetched == len(ids), f"{len(ids)} new URLs made {fetched} fetches")
    for checked in (ids[:CHECKED_ENTRIES], ids[-CHECKED_ENTRIES:]):
        require(fetches_for(proxy, wrk, checked) == 0, "filled entries were not kept")
