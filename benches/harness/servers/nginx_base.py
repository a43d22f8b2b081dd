"""Starts nginx with one worker, for the origin and for the peer."""

from pathlib import Path

from ..lab import Lab
from ..process import Process

CONFIG = """
daemon off;
pid nginx.pid;
worker_processes 1;
pcre_jit on;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    default_type application/json;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    open_file_cache max=8192 inactive=1h;
    open_file_cache_valid 1h;
    {http}
}}
"""


def start_nginx(lab: Lab, home: Path, port: int, core: int, http: str) -> Process:
    config = home / "nginx.conf"
    config.write_text(CONFIG.format(http=http))
    return lab.start(["nginx", "-p", home, "-c", config, "-e", "stderr"], home, port, core)
