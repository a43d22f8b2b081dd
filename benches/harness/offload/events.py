"""Things that seldom happen to an API, and the reads that they might leave stale."""

from dataclasses import dataclass

from .client import Request

Statement = str


@dataclass(frozen=True)
class Script:
    reads: list[Request]
    events: dict[str, Request | Statement]
    """By name, in order: a write through the cache, or a change made directly in the database."""
