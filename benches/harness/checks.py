"""How a row refuses to report something that it did not measure."""

import time
from collections.abc import Callable


class InvalidRun(Exception):
    """The run did not measure what its row claims."""


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise InvalidRun(otherwise)


def wait_until(condition: Callable[[], bool], what: str, seconds: float = 20, pause: float = 0.02) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        require(time.monotonic() < deadline, f"waited {seconds:g} s for {what}")
        time.sleep(pause)
