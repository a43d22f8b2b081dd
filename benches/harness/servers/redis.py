"""Redis without persistence, and its counters."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..lab import Lab
from ..process import LOAD_CORE, LOOPBACK, free_port, output_of


@dataclass
class Usage:
    """What scripts cost over some stretches of time."""

    seconds: float = 0
    calls: int = 0
    script_microseconds: int = 0
    cpu_seconds: float = 0


class Redis:
    def __init__(self, lab: Lab) -> None:
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        flags = ["--bind", LOOPBACK, "--port", str(self.port), "--save", "", "--loglevel", "warning"]
        self.process = lab.start(["redis-server", *flags], lab.directory("redis"), self.port, LOAD_CORE)

    def used_memory(self) -> int:
        return int(re.findall(r"used_memory:(\d+)", self._call("INFO", "memory"))[0])

    def entries(self) -> int:
        """Scans, because KEYS would block for long enough to look like an outage."""
        script = "local r = redis.call('SCAN', ARGV[1], 'MATCH', 'tagcache:e:*', 'COUNT', 20000)"
        cursor, total = "0", 0
        while True:
            cursor, found = self._call("EVAL", f"{script} return {{r[1], #r[2]}}", "0", cursor).split()
            total += int(found)
            if cursor == "0":
                return total

    @contextmanager
    def metered(self, usage: Usage) -> Iterator[None]:
        """Adds the block's script calls to `usage`."""
        before = self._totals()
        yield
        after = self._totals()
        usage.seconds += after.seconds - before.seconds
        usage.calls += after.calls - before.calls
        usage.script_microseconds += after.script_microseconds - before.script_microseconds
        usage.cpu_seconds += after.cpu_seconds - before.cpu_seconds

    def _totals(self) -> Usage:
        info = self._call("INFO", "everything")
        scripts = re.findall(r"cmdstat_eval\w*:calls=(\d+),usec=(\d+)", info)
        return Usage(
            seconds=time.monotonic(),
            calls=sum(int(calls) for calls, _ in scripts),
            script_microseconds=sum(int(microseconds) for _, microseconds in scripts),
            cpu_seconds=sum(map(float, re.findall(r"used_cpu_(?:sys|user):([\d.]+)", info))),
        )

    def _call(self, *command: str) -> str:
        return output_of(["redis-cli", "-h", LOOPBACK, "-p", self.port, *command])
