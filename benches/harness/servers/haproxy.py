"""HAProxy as a cache. It has no tags."""

from ..lab import Lab
from ..process import LOOPBACK, PROXY_CORE, free_port
from ..units import KIB, MIB
from .proxy import Origin, Proxy

LARGEST_CACHE = 4095
HEAD_ROOM = 4 * KIB

CONFIG = """
global
    nbthread 1
    maxconn 2048

defaults
    mode http
    timeout connect 5s
    timeout client 75s
    timeout server 60s

cache entries
    total-max-size {mebibytes}
    max-object-size {entry_size}
    max-age 3600

listen proxy
    bind {listen}
    option forwardfor
    http-reuse always
    http-request cache-use entries
    http-response del-header Cache-Tags
    http-response cache-store entries
    server origin {origin}
"""


def start(lab: Lab, origin: Origin, entries: int) -> Proxy:
    """HAProxy takes all of its cache's memory at once, so it gets room for just `entries`."""
    home, port = lab.directory("haproxy"), free_port()
    entry_size = origin.body_size + HEAD_ROOM
    config = home / "haproxy.cfg"
    config.write_text(
        CONFIG.format(
            mebibytes=min(LARGEST_CACHE, entries * entry_size // MIB + 1),
            entry_size=entry_size,
            listen=f"{LOOPBACK}:{port}",
            origin=f"{LOOPBACK}:{origin.port}",
        )
    )
    return Proxy(lab.start(["haproxy", "-db", "-f", config], home, port, PROXY_CORE), origin, port, "http")
