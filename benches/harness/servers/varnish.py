"""Varnish with xkey, set up to invalidate by tag as tagcache does."""

from ..lab import Lab
from ..load.connection import Connection
from ..load.requests import HOST, get
from ..process import LOOPBACK, PROXY_CORE, Process, free_port
from .proxy import Origin, Proxy

# One pool suits one core, and no request should wait for a thread to be created.
PARAMETERS = (
    "thread_pools=1",
    "thread_pool_min=600",
    "feature=+http2",
    "listen_depth=4096",
    "timeout_idle=75",
)

VCL = """
vcl 4.1;
import xkey;

backend origin {{ .host = "{host}"; .port = "{port}"; }}

sub vcl_recv {{
    if (req.method == "PURGE") {{
        return (synth(200, xkey.purge(req.http.xkey)));
    }}
}}

sub vcl_backend_response {{
    if (bereq.method == "GET") {{
        set beresp.http.xkey = beresp.http.Cache-Tags;
        unset beresp.http.Cache-Tags;
    }}
    if (beresp.http.Cache-Control ~ "no-store") {{
        return (pass(1h));
    }}
    set beresp.do_gzip = {compress};
}}

sub vcl_deliver {{
    if (req.method == "PUT") {{
        set req.http.Purged = xkey.purge(resp.http.Cache-Tags);
        unset resp.http.Cache-Tags;
    }}
    unset resp.http.xkey;
}}
"""


def launch(lab: Lab, source: str) -> tuple[Process, int]:
    """Runs this VCL, and returns the port too."""
    home, port = lab.directory("varnish"), free_port()
    vcl = home / "default.vcl"
    vcl.write_text(source)
    flags = ["-F", "-jnone", "-Tnone", f"-a{LOOPBACK}:{port}", f"-n{home}/state", f"-f{vcl}", "-smalloc,8G"]
    command = ["varnishd", *flags, *(f"-p{each}" for each in PARAMETERS)]
    return lab.start(command, home, port, PROXY_CORE), port


def start(lab: Lab, origin: Origin, *, compress: bool = False) -> Proxy:
    process, port = launch(lab, VCL.format(host=LOOPBACK, port=origin.port, compress=str(compress).lower()))
    # The port opens before the worker is ready.
    with Connection(port) as connection:
        connection.ask(get("/live/0"))
    return Proxy(process, origin, port, "http")


def purge(tag: str) -> bytes:
    return f"PURGE / HTTP/1.1\r\nHost: {HOST}\r\nxkey: {tag}\r\n\r\n".encode()
