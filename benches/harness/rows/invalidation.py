"""One replica under many invalidations."""

import time
from functools import partial

from ..checks import require
from ..lab import Lab
from ..load.pacer import unrelated_invalidations
from ..load.requests import ID, book, books, get, invalidation
from ..load.wrk import Wrk
from ..results import Unit, at_least
from ..rounds import Contender, Race, per_second
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis, Usage
from ..servers.slow_origin import SlowOrigin
from .common import all_hits, fetches_for

WEBHOOK_CONNECTIONS = 512
WEBHOOK_TAGS = 50_000
CHECKED_ENTRIES = 200


def webhook(lab: Lab) -> None:
    redis, usage = Redis(lab), Usage()
    proxy = tagcache.start(lab, NginxOrigin(lab, lab.options.size()), redis)
    Wrk(lab, books()).sweep(proxy.url)
    wrk = Wrk(lab, [invalidation(f"book:{number}") for number in range(WEBHOOK_TAGS)], WEBHOOK_CONNECTIONS)
    contender = Contender(proxy, partial(wrk.run, proxy.admin_url), all_hits, partial(redis.metered, usage))
    race = Race(lab, "Webhook calls", {"tagcache": contender})
    # wrk discards the first request of each run.
    fetched = fetches_for(proxy, Wrk(lab, [get(book(ID))]), range(1, CHECKED_ENTRIES + 1))
    require(fetched == CHECKED_ENTRIES, f"only {fetched} of {CHECKED_ENTRIES} entries were invalidated")
    rate = race.median("tagcache", per_second)
    lab.findings.add(race.work, "on one replica", rate, Unit.PER_SECOND, at_least(20_000))
    lab.findings.add(race.work, "script calls to Redis", usage.calls / usage.seconds, Unit.PER_SECOND)


def first_fills(lab: Lab) -> None:
    redis = Redis(lab)
    proxy = tagcache.start(lab, SlowOrigin(lab, lab.options.size(), delay=0.05), redis)
    wrk = Wrk(lab, [get(book(ID))], connections=32)
    fills = 500 * lab.options.rounds * lab.options.seconds
    before = redis.entries()
    with unrelated_invalidations(proxy.admin_port, 1000):
        fetched = fetches_for(proxy, wrk, range(fills))
        time.sleep(0.2)  # An entry may reach Redis after its response has reached the client.
    require(fetched == fills, f"{fills} new URLs made {fetched} fetches")
    work = "First fills from a 50 ms origin under 1,000 invalidations/s"
    lab.findings.add(work, "stored in Redis", (redis.entries() - before) / fills, Unit.SHARE, at_least(0.99))
