"""A trace at a steady rate, in which no request waits for the answer to another."""

import selectors
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

from ..checks import require
from .connection import Connection

LONGEST_LAG = 0.25
PATIENCE = 30

Call = tuple[int, bytes]
"""A port, and a request to send to it."""


def replay(steps: Sequence[Sequence[Call]], rate: int) -> None:
    """Takes `rate` steps a second, fails if it lags, and returns once every call has been answered."""
    with _Pool() as pool:
        started = time.monotonic()
        for at, calls in enumerate(steps):
            due = started + at / rate
            time.sleep(max(0, due - time.monotonic()))
            lag = time.monotonic() - due
            require(lag < LONGEST_LAG, f"the trace fell {lag:.2f} s behind")
            pool.collect(0)
            for port, request in calls:
                pool.send(port, request)
        pool.finish()


class _Pool(ExitStack):
    """Opens a connection whenever all those to a port are waiting."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: dict[int, list[Connection]] = defaultdict(list)
        self._waiting = self.enter_context(selectors.DefaultSelector())

    def send(self, port: int, request: bytes) -> None:
        idle = self._idle[port]
        connection = idle.pop() if idle else self.enter_context(Connection(port))
        connection.send(request)
        self._waiting.register(connection.reader, selectors.EVENT_READ, (port, connection))

    def collect(self, seconds: float) -> bool:
        """Reads the answers that have arrived, and returns whether there were any."""
        ready = self._waiting.select(seconds)
        for key, _ in ready:
            port, connection = key.data
            self._waiting.unregister(connection.reader)
            connection.receive()
            self._idle[port].append(connection)
        return bool(ready)

    def finish(self) -> None:
        while self._waiting.get_map():
            require(self.collect(PATIENCE), f"a request had no answer in {PATIENCE} s")
