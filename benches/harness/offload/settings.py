"""Variations on `config/django.toml`."""

import tomllib
from collections.abc import Iterable
from enum import Enum
from typing import Any

from ..checks import require
from .django import Django

Document = dict[str, Any]

ONE_TAG = "api"
SHORT_TTL = "5s"


def shipped() -> Document:
    return tomllib.loads(Django.config.read_text())


def in_shadow(settings: Document) -> Document:
    return {**settings, "cache": {"shadow": True}}


def without_tag(path: str, start: str) -> Document:
    """Takes from a route the one template that starts so."""
    settings = shipped()
    route = next(route for route in settings["routes"] if route["path"] == path)
    kept = [tag for tag in route["tags"] if not tag.startswith(start)]
    require(len(kept) == len(route["tags"]) - 1, f"{path} does not have one tag that starts with {start}")
    route["tags"] = kept
    return settings


class Refinement(Enum):
    """The ways in which the shipped settings are finer than the coarse ones."""

    ROW_TAGS = "a tag for each row"
    NO_SETTLING = "no settling"
    EXACT_WRITES = "exact_writes"
    SPARE_OWN_PATH = "spare_own_path"
    LONG_TTL = "a long ttl"


def coarse(refinements: Iterable[Refinement]) -> Document:
    """With every refinement, these are the shipped settings."""
    settings, made = shipped(), set(refinements)
    defaults = settings["route_defaults"]
    if Refinement.ROW_TAGS not in made:
        for tagged in (*settings["tables"], *settings["routes"], defaults["identity"]):
            tagged["tags"] = [ONE_TAG] if tagged["tags"] else []
        for table in settings["tables"]:
            table.pop("columns", None)
    if Refinement.NO_SETTLING not in made:
        del settings["invalidation"]["settle"]
    if Refinement.EXACT_WRITES not in made:
        del defaults["exact_writes"]
    if Refinement.SPARE_OWN_PATH not in made:
        for route in settings["routes"]:
            route.pop("spare_own_path", None)
    if Refinement.LONG_TTL not in made:
        defaults["ttl"] = SHORT_TTL
    return settings
