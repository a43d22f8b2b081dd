"""A fixed response from hyper, which no cache built on hyper can beat."""

from ..lab import Lab
from ..process import PROXY_CORE, free_port
from .origin import NginxOrigin
from .proxy import Proxy


def start(lab: Lab, origin: NginxOrigin) -> Proxy | None:
    """Serves the origin's body, if the `fixed` example was built beside the binary."""
    binary = lab.options.binary.parent / "examples" / "fixed"
    if not binary.is_file():
        return None
    port = free_port()
    process = lab.start([binary, port, origin.body_file], lab.directory("fixed"), port, PROXY_CORE)
    return Proxy(process, origin, port, "http")
