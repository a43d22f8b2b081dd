"""Requests at a steady rate, beside the load that is being measured."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count

from ..checks import require
from .connection import Connection
from .requests import invalidation

CONNECTIONS = 126

_unrelated = count()


def unrelated_invalidations(admin_port: int, rate: int) -> AbstractContextManager[None]:
    """Invalidates tags that no entry carries, each one once."""
    return paced([admin_port], rate, lambda: invalidation(f"order:{next(_unrelated)}"))


@contextmanager
def paced(ports: Sequence[int], rate: int, next_request: Callable[[], bytes]) -> Iterator[None]:
    """Sends `rate` requests a second over all the ports while the block runs, and fails if it lags."""
    stop = threading.Event()
    with ExitStack() as stack:
        pool = [stack.enter_context(Connection(ports[at % len(ports)])) for at in range(CONNECTIONS)]
        sender = stack.enter_context(ThreadPoolExecutor(1)).submit(_send, pool, rate, next_request, stop)
        try:
            yield
        finally:
            stop.set()
        achieved = sender.result()
    require(achieved >= 0.95 * rate, f"background requests reached {achieved:.0f} of {rate} a second")


def _send(
    pool: list[Connection], rate: int, next_request: Callable[[], bytes], stop: threading.Event
) -> float:
    started = time.monotonic()
    sent = 0
    while not stop.is_set():
        connection = pool[sent % len(pool)]
        # A response is read only when its connection is next needed, so waiting does not slow the pace.
        if sent >= len(pool):
            connection.receive()
        connection.send(next_request())
        sent += 1
        if (ahead := started + sent / rate - time.monotonic()) > 0:
            time.sleep(ahead)
    achieved = sent / (time.monotonic() - started)
    for connection in pool[:sent]:
        connection.receive()
    return achieved
