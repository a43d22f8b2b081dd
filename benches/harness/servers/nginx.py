"""nginx as a cache. It has no tags."""

from ..lab import Lab
from ..process import LOOPBACK, PROXY_CORE, free_port
from ..units import KIB
from .certificate import Certificate
from .nginx_base import start_nginx
from .proxy import Origin, Proxy

SENDFILE_FROM = 16 * KIB

SERVER = """
proxy_cache_path {cache}/entries keys_zone=entries:64m inactive=1h use_temp_path=off;
upstream origin {{ server {origin}; keepalive 1024; keepalive_requests 1000000000; }}
server {{
    listen {listen} backlog=4096;
    {directives}
    location / {{
        proxy_pass http://origin{prefix};
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $host;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_hide_header Cache-Tags;
        proxy_buffers 64 16k;
        proxy_cache entries;
    }}
}}
"""


def start(
    lab: Lab, origin: Origin, *, tls: Certificate | None = None, http2: bool = False, compress: bool = False
) -> Proxy:
    """nginx would compress each hit anew, so with `compress` it caches a body that the origin compressed."""
    port = free_port()
    directives = []
    if tls:
        directives += [f"ssl_certificate {tls.chain};", f"ssl_certificate_key {tls.key};"]
        directives += ["ssl_protocols TLSv1.3;", "ssl_session_cache shared:sessions:8m;"]
    elif origin.body_size >= SENDFILE_FROM and not (compress or http2):
        directives += ["sendfile on;"]  # Adding tcp_nopush makes it much slower on loopback.
    server = SERVER.format(
        cache=lab.temporary_directory("/dev/shm"),
        origin=f"{LOOPBACK}:{origin.port}",
        listen=f"{LOOPBACK}:{port}{' ssl' if tls else ''}{' http2' if http2 else ''}",
        directives=" ".join(directives),
        prefix="/gzip/" if compress else "",
    )
    process = start_nginx(lab, lab.directory("nginx"), port, PROXY_CORE, server)
    return Proxy(process, origin, port, "https" if tls else "http")
