"""How long an invalidation takes to hold on three replicas."""

import time
from functools import partial
from statistics import median, quantiles

from ..checks import require, wait_until
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import book, get, invalidation
from ..process import output_of
from ..results import Unit, at_most
from ..servers import tagcache
from ..servers.origin import NginxOrigin
from ..servers.postgres import Postgres
from ..servers.redis import Redis

REPLICAS = 3
TABLES = [{"name": "books", "tags": ["book:{id}"]}]


class Fleet:
    """Replicas that share one Redis, and the proxies' core."""

    def __init__(self, lab: Lab, settings: tagcache.Settings | None = None) -> None:
        origin, redis = NginxOrigin(lab, lab.options.size()), Redis(lab)
        replicas = [tagcache.start(lab, origin, redis, settings) for _ in range(REPLICAS)]
        self._readers = [lab.enter_context(Connection(replica.port)) for replica in replicas]
        self.admins = [lab.enter_context(Connection(replica.admin_port)) for replica in replicas]

    def read(self, number: int) -> set[str]:
        """Which of the origin's responses the replicas serve for a book."""
        request = get(book(number))
        for reader in self._readers:
            reader.send(request)
        return {reader.receive().headers["x-fetch"] for reader in self._readers}

    def cache(self, number: int) -> set[str]:
        cached = self.read(number)
        require(self.read(number) <= cached, "a replica did not cache a book")
        return cached

    def is_fresh(self, number: int, old: set[str]) -> bool:
        return self.read(number).isdisjoint(old)


def acknowledgement(lab: Lab) -> None:
    fleet = Fleet(lab)
    times = []
    for number in range(_samples(lab)):
        old = fleet.cache(number)
        times.append(fleet.admins[number % REPLICAS].milliseconds_for(invalidation(f"book:{number}")))
        require(fleet.is_fresh(number, old), "a replica served an entry after its invalidation")
    _record(lab, "Invalidation acknowledged, three replicas", times, 10)


def commit_to_fresh(lab: Lab) -> None:
    postgres = Postgres(lab)
    postgres.execute(
        "CREATE TABLE books (id bigint PRIMARY KEY, stock int NOT NULL DEFAULT 0);"
        f"INSERT INTO books SELECT generate_series(0, {_samples(lab)});"
    )
    settings = {"postgres.url": postgres.url, "tables": TABLES}
    config = tagcache.write_config(lab.directory("outbox"), settings)
    postgres.execute(output_of([lab.options.binary, "pg", "sql", "--config", config]))
    fleet = Fleet(lab, settings)
    times = []
    for number in range(_samples(lab)):
        old = fleet.cache(number)
        started = time.perf_counter()
        postgres.execute(f"UPDATE books SET stock = stock + 1 WHERE id = {number};")
        wait_until(partial(fleet.is_fresh, number, old), "a commit to reach every replica", pause=0.0005)
        times.append((time.perf_counter() - started) * 1000)
        # Commits come apart, so that each must wake a drain of its own.
        time.sleep(0.01)
    _record(lab, "Postgres commit to fresh, three replicas", times, 20)


def _samples(lab: Lab) -> int:
    return 100 * lab.options.rounds * lab.options.seconds


def _record(lab: Lab, work: str, times: list[float], limit: float) -> None:
    p99 = quantiles(times, n=100, method="inclusive")[-1]
    lab.findings.add(work, "p99", p99, Unit.MILLISECONDS, at_most(limit))
    lab.findings.note(work, f"median {median(times):.1f} ms, worst {max(times):.1f} ms, of {len(times)}.")
