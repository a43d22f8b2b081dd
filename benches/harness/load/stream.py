"""The two ends of a large transfer: a sender that is fast and a receiver that is not."""

import time
from collections.abc import Callable, Iterator

from ..units import MIB

STALL_SECONDS = 2
PAUSE_SECONDS = 0.004


def zeros(size: int) -> Iterator[bytes]:
    block = bytes(MIB)
    for start in range(0, size, MIB):
        yield block[: size - start]


def read_slowly(read: Callable[[int], bytes], size: int) -> int:
    """Stalls, then reads at most 250 MiB a second. Returns how many bytes came."""
    time.sleep(STALL_SECONDS)
    received = 0
    while received < size and (block := read(min(MIB, size - received))):
        received += len(block)
        time.sleep(PAUSE_SECONDS)
    return received
