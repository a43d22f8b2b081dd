"""The two caches in front of an API."""

from dataclasses import dataclass

from ..checks import wait_until
from ..lab import Lab
from ..process import BOTH_CORES, LOAD_CORE, LOOPBACK, free_port, output_of
from ..servers import varnish
from ..servers.nginx_base import start_nginx
from ..servers.redis import Redis
from .client import Request, send
from .workload import Api

REPLICAS = 3

BALANCER = """
upstream replicas {{ {servers} keepalive 16; }}
server {{
    listen {listen};
    location / {{
        proxy_pass http://replicas;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $host;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header X-Forwarded-Proto $scheme;
        proxy_set_header X-Request-Id $request_id;
    }}
}}
"""

PER_USER_VCL = """
vcl 4.1;
backend origin {{ .host = "{host}"; .port = "{port}"; }}
sub vcl_recv {{ return (hash); }}
sub vcl_hash {{ hash_data(req.http.Authorization); }}
sub vcl_backend_response {{
    set beresp.ttl = 5s;
    set beresp.grace = 0s;
    return (deliver);
}}
sub vcl_deliver {{
    if (obj.hits > 0) {{ set resp.http.Cache-Status = "varnish; hit"; }}
}}
"""


@dataclass(frozen=True)
class Fleet:
    port: int
    """The load balancer's."""
    replicas: list[int]


def start_fleet(lab: Lab, api: Api, cacheable: Request) -> Fleet:
    """Runs the settings in `config/` as they are shipped, but for their addresses."""
    api.postgres.execute(output_of([lab.options.binary, "pg", "sql", "--config", api.config]))
    serve = ["env", f"TAGCACHE_POSTGRES__URL={api.postgres.url}", str(lab.options.binary), "serve"]
    serve += [
        f"--config={api.config}",
        f"--upstream=http://{LOOPBACK}:{api.port}",
        f"--redis={Redis(lab).url}",
    ]
    replicas = [free_port() for _ in range(REPLICAS)]
    for port in replicas:
        addresses = [f"--listen={LOOPBACK}:{port}", f"--admin-listen={LOOPBACK}:{free_port()}"]
        lab.start([*serve, *addresses], lab.directory("tagcache"), port, BOTH_CORES)
    wait_until(
        lambda: all(send(port, cacheable).is_hit for port in replicas), "a hit on each replica", pause=0.1
    )

    port, servers = free_port(), " ".join(f"server {LOOPBACK}:{each};" for each in replicas)
    balancer = BALANCER.format(servers=servers, listen=f"{LOOPBACK}:{port}")
    start_nginx(lab, lab.directory("balancer"), port, LOAD_CORE, balancer)
    return Fleet(port, replicas)


def start_varnish(lab: Lab, api: Api) -> int:
    """It gets only the reads, since it would pass a write on and invalidate nothing."""
    return varnish.launch(lab, PER_USER_VCL.format(host=LOOPBACK, port=api.port))[1]
