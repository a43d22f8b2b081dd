"""How long an invalidation takes to hold on three replicas."""

from statistics import median, quantiles

from ..checks import require
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import book, get, invalidation, put_book
from ..results import Unit, at_most
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.redis import Redis

REPLICAS = 3


class Fleet:
    """Replicas that share one Redis, and the proxies' core."""

    def __init__(self, lab: Lab, settings: tagcache.Settings | None = None, size: int = REPLICAS) -> None:
        origin, redis = NginxOrigin(lab, lab.options.size()), Redis(lab)
        replicas = [tagcache.start(lab, origin, redis, settings) for _ in range(size)]
        self._readers = [lab.enter_context(Connection(replica.port)) for replica in replicas]
        self.admins = [lab.enter_context(Connection(replica.admin_port)) for replica in replicas]

    def read(self, number: int) -> set[str]:
        """Which of the origin's responses the replicas serve for a book."""
        request = get(book(number))
        for reader in self._readers:
            reader.send(request)
        return {reader.receive().headers["x-fetch"] for reader in self._readers}

    def write(self, number: int) -> str:
        """The `Cache-Status` of a write through one of the replicas."""
        return self._readers[number % len(self._readers)].ask(put_book(number)).headers["cache-status"]

    def cache(self, number: int) -> set[str]:
        cached = self.read(number)
        require(self.read(number) <= cached, "a replica did not cache a book")
        return cached

    def is_fresh(self, number: int, old: set[str]) -> bool:
        return self.read(number).isdisjoint(old)


def acknowledgement(lab: Lab) -> None:
    fleet = Fleet(lab)
    times = []
    for number in range(samples(lab)):
        old = fleet.cache(number)
        times.append(fleet.admins[number % REPLICAS].milliseconds_for(invalidation(f"book:{number}")))
        require(fleet.is_fresh(number, old), "a replica served an entry after its invalidation")
    record_p99(lab, "Invalidation acknowledged, three replicas", times, 10)


def samples(lab: Lab) -> int:
    return 100 * lab.options.rounds * lab.options.seconds


def record_p99(lab: Lab, work: str, times: list[float], limit: float) -> None:
    p99 = quantiles(times, n=100, method="inclusive")[-1]
    lab.findings.add(work, "p99", p99, Unit.MILLISECONDS, at_most(limit))
    lab.findings.note(work, f"median {median(times):.1f} ms, worst {max(times):.1f} ms, of {len(times)}.")
