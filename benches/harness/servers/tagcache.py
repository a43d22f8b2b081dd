"""tagcache, on its defaults apart from room for the large fills and what a row asks for."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ..checks import require, wait_until
from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import admin_get, get
from ..process import LOOPBACK, PROXY_CORE, Cores, free_port
from .certificate import Certificate
from .proxy import Origin, Proxy
from .redis import Redis

Settings = Mapping[str, object]
"""Values by their dotted key, such as `cache.memory`."""
Advice = dict[str, Any]

ROOM: Settings = {"cache.memory": "8GiB", "cache.default_ttl": "1h", "redis.budget": "8GiB"}
SHADOW: Settings = {"cache.shadow": True, "routes": [{"path": "/probe/{id}", "shadow": False}]}
"""Shadow mode, except for the probe by which `start` waits for a hit."""

_probes = count()


@dataclass(frozen=True)
class Tagcache(Proxy):
    admin_port: int

    @property
    def admin_url(self) -> str:
        return f"http://{LOOPBACK}:{self.admin_port}"

    def metric(self, name: str) -> float:
        """The value of a metric that has no labels."""
        with Connection(self.admin_port) as connection:
            lines = connection.ask(admin_get("/metrics")).body.decode().splitlines()
        values = [line.split()[1] for line in lines if line.startswith(f"{name} ")]
        require(len(values) == 1, f"tagcache has no metric {name}")
        return float(values[0])


def start(
    lab: Lab,
    origin: Origin,
    redis: Redis | None,
    settings: Settings | None = None,
    *,
    tls: Certificate | None = None,
    cores: Cores = PROXY_CORE,
) -> Tagcache:
    """Uses the embedded store when `redis` is None."""
    home, port, admin_port = lab.directory("tagcache"), free_port(), free_port()
    wiring = {
        "proxy.listen": f"{LOOPBACK}:{port}",
        "admin.listen": f"{LOOPBACK}:{admin_port}",
        "upstream.url": f"http://{LOOPBACK}:{origin.port}",
    }
    if redis:
        wiring["redis.url"] = redis.url
    if tls:
        wiring |= {"proxy.tls_cert_file": str(tls.chain), "proxy.tls_key_file": str(tls.key)}
    config = write_config(home, {**ROOM, **wiring, **(settings or {})})
    process = lab.start([lab.options.binary, "serve", "--config", config], home, port, cores)
    process.wait_for_port(admin_port)
    with Connection(port, tls=tls is not None) as connection:
        wait_until(lambda: _keeps_entries(connection), "tagcache to serve a lasting hit", pause=0.1)
    return Tagcache(process, origin, port, "https" if tls else "http", admin_port)


def advice_from(admin_port: int) -> Advice:
    with Connection(admin_port) as connection:
        advice: Advice = json.loads(connection.ask(admin_get("/advice")).body)
    return advice


def shadow_total(advice: Advice, count: str) -> int:
    """The sum over the routes of `reads`, `hits`, `compared` or `wrong`."""
    return sum(route[count] for route in advice["shadow"])


def write_config(home: Path, settings: Settings) -> Path:
    config = home / "tagcache.toml"
    config.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in settings.items()))
    return config


def _keeps_entries(connection: Connection) -> bool:
    """False until the store is up and a new epoch has settled; before that, entries last a second at most."""
    probe = get(f"/probe/{10**12 + next(_probes)}")
    connection.ask(probe)
    hit = re.search(r"; hit;.*ttl=(\d+)", connection.ask(probe).headers.get("cache-status", ""))
    return hit is not None and int(hit[1]) > 1


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value)
