"""A minimal HTTP/1.1 client, cheap enough to time single requests with."""

import socket
import ssl
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..checks import require
from ..process import LOOPBACK


@dataclass(frozen=True)
class Response:
    headers: dict[str, str]
    body: bytes


class Connection(AbstractContextManager["Connection"]):
    """Accepts only a 200 with a `Content-Length`."""

    def __init__(self, port: int, tls: bool = False) -> None:
        self._socket = socket.create_connection((LOOPBACK, port), timeout=30)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE  # The harness signed the certificate itself.
            self._socket = context.wrap_socket(self._socket)
        self.reader = self._socket.makefile("rb")

    def __exit__(self, *_: object) -> None:
        self.reader.close()
        self._socket.close()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive_head(self) -> dict[str, str]:
        status = self.reader.readline()
        require(status.startswith(b"HTTP/1.1 200"), f"expected a 200, got {status!r}")
        headers = {}
        while line := self.reader.readline().rstrip():
            name, _, value = line.decode("latin-1").partition(":")
            headers[name.lower()] = value.strip()
        require("content-length" in headers, "a response had no Content-Length")
        return headers

    def receive(self) -> Response:
        headers = self.receive_head()
        return Response(headers, self.reader.read(int(headers["content-length"])))

    def ask(self, request: bytes) -> Response:
        self.send(request)
        return self.receive()

    def milliseconds_for(self, request: bytes) -> float:
        started = time.perf_counter()
        self.ask(request)
        return (time.perf_counter() - started) * 1000

    def fetch_id(self, request: bytes) -> str:
        """Names the origin's response that answered the request, so it changes only with a new fetch."""
        return self.ask(request).headers["x-fetch"]
