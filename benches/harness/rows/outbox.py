"""The Postgres outbox: how soon a commit shows, and what it costs the database."""

import re
import time
from functools import partial
from statistics import median

from ..checks import require, wait_until
from ..lab import Lab
from ..process import BOTH_CORES, output_of
from ..results import Unit, at_least, at_most
from ..servers import tagcache
from ..servers.postgres import Postgres
from .replicas import Fleet, record_p99, samples

TAGS = ["books", "book:{id}", "author:{author_id}:books"]
BOOKS = 100_000
WRITERS = 32
IDLE_REPLICAS = 10
MANY_TABLES = 1000
MANY_REPLICAS = 20
DRAINED_ROWS = 1_000_000


def create(postgres: Postgres, table: str) -> None:
    postgres.execute(
        f"CREATE TABLE {table} (id bigint PRIMARY KEY, author_id int, title text, stock int DEFAULT 0);"
        f"INSERT INTO {table} SELECT n, n % 1000, md5(n::text) FROM generate_series(0, {BOOKS}) n;"
        f"VACUUM ANALYZE {table};"
    )


def install(lab: Lab, postgres: Postgres, settings: tagcache.Settings) -> tagcache.Settings:
    """Creates `books` and the triggers, and returns the settings for a replica."""
    create(postgres, "books")
    settings = {"postgres.url": postgres.url, **settings}
    config = tagcache.write_config(lab.directory("outbox"), settings)
    postgres.execute(output_of([lab.options.binary, "pg", "sql", "--config", config]))
    return settings


def _install(lab: Lab, postgres: Postgres, tags: list[str], other_tables: int = 0) -> tagcache.Settings:
    tables = [{"name": "books", "tags": tags}]
    for name in (f"shelf_{number}" for number in range(other_tables)):
        postgres.execute(
            f"CREATE TABLE {name} (id bigint PRIMARY KEY, owner int, title text, at timestamptz);"
        )
        tables.append({"name": name, "tags": [name, f"{name}:{{id}}"]})
    return install(lab, postgres, {"tables": tables})


def commit_to_fresh(lab: Lab) -> None:
    """Without fsync a commit takes no time to speak of, so the clock starts before it is sent."""
    postgres = Postgres(lab)
    fleet = Fleet(lab, _install(lab, postgres, ["book:{id}"]))
    times = []
    for number in range(samples(lab)):
        old = fleet.cache(number)
        started = time.perf_counter()
        postgres.execute(f"UPDATE books SET stock = stock + 1 WHERE id = {number};")
        wait_until(partial(fleet.is_fresh, number, old), "a commit to reach every replica", pause=0.0005)
        times.append((time.perf_counter() - started) * 1000)
        # Commits come at every point between two polls.
        time.sleep(number % 23 / 1000)
    record_p99(lab, "Postgres commit to fresh, three replicas", times, 25)


def triggers(lab: Lab) -> None:
    compare_writers(lab, {"tables": [{"name": "books", "tags": TAGS}]}, "triggers")


def compare_writers(lab: Lab, settings: tagcache.Settings, name: str) -> None:
    postgres = Postgres(lab, has_slow_disk=True, cores=BOTH_CORES)
    settings = install(lab, postgres, settings)
    create(postgres, "plain")

    def updates_per_second(table: str) -> float:
        script = lab.directory("pgbench") / "update.sql"
        script.write_text(
            f"\\set id random(1, {BOOKS})\nUPDATE {table} SET stock = stock + 1 WHERE id = :id;\n"
        )
        flags = ["-n", f"-c{WRITERS}", f"-T{3 * lab.options.seconds}", f"-f{script}", postgres.url]
        printed = output_of(["taskset", "-c", BOTH_CORES, postgres.programs / "pgbench", *flags])
        return float(re.findall(r"tps = ([\d.]+)", printed)[0])

    def compare(measure: str) -> None:
        rounds = [
            (updates_per_second("plain"), updates_per_second("books")) for _ in range(lab.options.rounds)
        ]
        work = f"{WRITERS} writers with a 2 ms commit"
        ratio = median(mapped / plain for plain, mapped in rounds)
        lab.findings.add(work, f"{measure} / without", ratio, Unit.RATIO, at_least(0.85))
        plain, mapped = (median(rates) for rates in zip(*rounds, strict=True))
        lab.findings.note(work, f"{mapped:,.0f} updates a second {measure}, and {plain:,.0f} without.")

    compare(f"with {name}")
    postgres.execute("TRUNCATE tagcache.outbox;")
    Fleet(lab, settings)
    compare(f"with {name} and three replicas on the same cores")
    wait_until(
        lambda: postgres.execute("SELECT count(*) FROM tagcache.outbox;") == "0", "the outbox to empty", 1
    )


def idle(lab: Lab) -> None:
    postgres = Postgres(lab, "shared_preload_libraries=pg_stat_statements")
    postgres.execute("CREATE EXTENSION pg_stat_statements;")
    Fleet(lab, _install(lab, postgres, TAGS), IDLE_REPLICAS)
    postgres.execute("SELECT pg_stat_statements_reset();")
    started = time.monotonic()
    time.sleep(lab.options.rounds * lab.options.seconds)
    queries = int(postgres.execute("SELECT sum(calls) FROM pg_stat_statements;"))
    require(queries > IDLE_REPLICAS, "the replicas did not look at the outbox")
    rate = queries / (time.monotonic() - started)
    lab.findings.add("Ten idle replicas", "queries to Postgres", rate, Unit.PER_SECOND, at_most(150))


def _share_of_core(lab: Lab, postgres: Postgres) -> float:
    time.sleep(3)  # The set-up's own work ends.
    started, used = time.monotonic(), postgres.process.cpu_seconds()
    time.sleep(lab.options.rounds * lab.options.seconds)
    return (postgres.process.cpu_seconds() - used) / (time.monotonic() - started)


def _median_write(postgres: Postgres, fleet: Fleet) -> float:
    """In milliseconds. Each write must be acknowledged, and must bring with it a commit made just before."""
    times = []
    for number in range(100):
        old = fleet.cache(number)
        postgres.execute(f"UPDATE books SET stock = stock + 1 WHERE id = {number};")
        started = time.perf_counter()
        require("invalidation-acknowledged" in fleet.write(BOOKS + number), "a write was not acknowledged")
        times.append((time.perf_counter() - started) * 1000)
        require(fleet.is_fresh(number, old), "a replica served an entry after a write had been acknowledged")
    return median(times)


def many_tables(lab: Lab) -> None:
    postgres = Postgres(lab)
    fleet = Fleet(lab, _install(lab, postgres, ["book:{id}"], MANY_TABLES - 1), MANY_REPLICAS)
    postgres.execute("VACUUM ANALYZE;")
    work = f"{MANY_TABLES:,} watched tables and {MANY_REPLICAS} idle replicas"
    lab.findings.add(work, "of a core in Postgres", _share_of_core(lab, postgres), Unit.SHARE, at_most(0.05))
    lab.findings.note(
        work, f"A write is acknowledged in a median of {_median_write(postgres, fleet):.1f} ms."
    )


def long_snapshot(lab: Lab) -> None:
    postgres = Postgres(lab, "max_prepared_transactions=1")
    fleet = Fleet(lab, _install(lab, postgres, ["book:{id}"]))
    # An open transaction keeps dead rows as a snapshot does, and a prepared one needs no second connection.
    postgres.execute("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'held';")
    for _ in range(DRAINED_ROWS // 10_000):
        postgres.execute("SELECT count(tagcache.invalidate('x' || n)) FROM generate_series(1, 10000) n;")
    wait_until(
        lambda: postgres.execute("SELECT count(*) FROM tagcache.outbox;") == "0", "the outbox to empty", 1
    )
    size = int(postgres.execute("SELECT pg_relation_size('tagcache.outbox');"))
    require(size > 40 * DRAINED_ROWS, "the drained rows were not kept")
    work = f"A snapshot held over {DRAINED_ROWS:,} drained rows"
    lab.findings.add(work, "of a core in Postgres", _share_of_core(lab, postgres), Unit.SHARE, at_most(0.1))
    lab.findings.note(
        work, f"A write is acknowledged in a median of {_median_write(postgres, fleet):.1f} ms."
    )
