"""What every measured server has in common."""

from dataclasses import dataclass
from typing import Protocol

from ..process import LOOPBACK, Process


class Origin(Protocol):
    port: int
    body_size: int

    def requests(self) -> int:
        """How many requests have arrived so far."""


@dataclass(frozen=True)
class Proxy:
    process: Process
    origin: Origin
    port: int
    scheme: str

    @property
    def url(self) -> str:
        return f"{self.scheme}://{LOOPBACK}:{self.port}"
