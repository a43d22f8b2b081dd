"""Mixed traffic for a long time, to see whether memory levels off."""

from itertools import count
from statistics import median

from ..checks import require
from ..lab import Lab
from ..load.pacer import paced, unrelated_invalidations
from ..load.requests import COMPRESSED, bearer, book, get, zipf_mix
from ..load.wrk import Wrk
from ..results import Unit, at_most
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis
from ..units import MIB

DEFAULT_SECONDS = 600
READINGS = 20
NEW_REQUESTS_PER_SECOND = 1000
INVALIDATIONS_PER_SECOND = 100


def run(lab: Lab) -> None:
    seconds = lab.options.chosen_seconds or DEFAULT_SECONDS
    readings = min(READINGS, seconds)
    step = seconds // readings
    settings = {
        "cache.memory": "64MiB",
        # Short enough for Redis to reach its steady state in the first quarter.
        **dict.fromkeys(("cache.max_ttl", "cache.default_ttl"), f"{max(5, seconds // 20)}s"),
        "routes": [{"path": "/mine/{id}", "credentials": "partition"}],
    }
    origin, redis = NginxOrigin(lab, lab.options.size()), Redis(lab)
    proxy = tagcache.start(lab, origin, redis, settings)
    wrk, numbers = Wrk(lab, zipf_mix(10_000)), count(10**6)

    resident, in_redis, requests = [], [], 0
    with (
        paced([proxy.port], NEW_REQUESTS_PER_SECOND, lambda: _never_seen(next(numbers))),
        unrelated_invalidations(proxy.admin_port, INVALIDATIONS_PER_SECOND),
    ):
        for _ in range(readings):
            requests += wrk.run(proxy.url, seconds=step).requests
            resident.append(proxy.process.memory() / MIB)
            in_redis.append(redis.used_memory() / MIB)
    requests += next(numbers) - 10**6
    fetches = origin.requests()
    require(fetches < requests and redis.entries() > 0, "the cache was not in use")

    work = f"Soak of {readings * step} s"
    for name, series in (("resident size of the proxy", resident), ("used_memory of Redis", in_redis)):
        quarter = max(1, readings // 4)
        growth = median(series[-quarter:]) / median(series[readings // 4 :][:quarter])
        lab.findings.add(work, f"{name}, last quarter / second", growth, Unit.COST_RATIO, at_most(1.1))
        lab.findings.note(
            work, f"{name} in MiB, every {step} s: {', '.join(f'{mib:.0f}' for mib in series)}."
        )
    lab.findings.note(work, f"{requests:,} requests, of which {fetches:,} reached the origin.")


def _never_seen(number: int) -> bytes:
    """New URLs, tags and credentials without end, so that anything kept for each of them shows."""
    match number % 5:
        case 0:
            return get(f"/live/{number}")
        case 1:
            return get(f"/mine/{number}", bearer(number))
        case 2:
            return get(book(number + 1), COMPRESSED)
        case 3:
            return get(book(number), COMPRESSED)  # The previous request's entry, which is then compressed.
        case _:
            return get(book(number))
