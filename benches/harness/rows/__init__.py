"""The rows, by the names that `--only` takes."""

from collections.abc import Callable

from ..lab import Lab
from . import (
    advice,
    body_tags,
    capacity,
    credentials,
    distance,
    fleet,
    forwarding,
    growth,
    hits,
    invalidation,
    keys,
    limits,
    offload,
    outbox,
    peaks,
    protocols,
    replicas,
    shadow,
    soak,
    syncs,
    threads,
)

Row = Callable[[Lab], None]

DEFAULT_ROWS: dict[str, Row] = {
    "hits": hits.small,
    "large-hits": hits.large,
    "one-connection": hits.one_connection,
    "many-tags": hits.many_tags,
    "compressed": protocols.compressed,
    "tls": protocols.tls,
    "http2": protocols.http2,
    "credentials": credentials.run,
    "body-tags": body_tags.run,
    "only-tags": keys.only_tags,
    "post-hits": keys.bodies,
    "threads": threads.run,
    "uncacheable": forwarding.uncacheable,
    "shadow-cost": forwarding.shadow,
    "writes": forwarding.writes,
    "fills": forwarding.fills,
    "zipf": forwarding.zipf,
    "purge": capacity.purge,
    "webhook": invalidation.webhook,
    "first-fills": invalidation.first_fills,
    "ack": replicas.acknowledgement,
    "postgres": outbox.commit_to_fresh,
    "triggers": outbox.triggers,
    "idle-outbox": outbox.idle,
    "memory": capacity.memory,
}
ROWS: dict[str, Row] = {
    **DEFAULT_ROWS,
    "growth": growth.run,
    "fleet": fleet.run,
    "distance": distance.run,
    "syncs": syncs.run,
    "soak": soak.run,
    "limits": limits.run,
    "peaks": peaks.run,
    "gitea": offload.gitea,
    "django": offload.django,
    "shadow": shadow.run,
    "advice": advice.run,
}
