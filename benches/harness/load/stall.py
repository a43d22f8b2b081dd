"""Clients that start a transfer and leave it open."""

import socket
import struct
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ..checks import require
from ..process import LOOPBACK
from ..units import KIB
from .requests import HOST

RESET_ON_CLOSE = struct.pack("ii", 1, 0)
SOCKET_BUFFER = 64 * KIB
HOLD_SECONDS = 3
STEP_SECONDS = 0.05

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADERS, SETTINGS = 1, 4
ENDS_STREAM_AND_HEADERS = 5


class Stallers(ExitStack):
    """On exit, resets every connection."""

    def __init__(self, port: int) -> None:
        super().__init__()
        self._port = port
        self._clients: list[socket.socket] = []

    def open(self, opening: bytes) -> socket.socket:
        client = self.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        # Otherwise the kernel would take a whole body off the proxy's hands.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER)
        client.settimeout(30)
        client.connect((LOOPBACK, self._port))
        client.sendall(opening)
        self._clients.append(client)
        return client

    def download(self, request: bytes) -> bytes:
        """Reads only the start of the response, and returns that."""
        start = self.open(request).recv(4 * KIB)
        require(start.startswith(b"HTTP/1.1 200"), f"expected a 200, got {start[:40]!r}")
        return start

    def hold(self, *, read: int = 0, write: int = 0) -> None:
        """For a while, has each client read and write at most so many bytes at each step."""
        block = bytes(write)
        deadline = time.monotonic() + HOLD_SECONDS
        while time.monotonic() < deadline:
            for client in self._clients:
                client.setblocking(False)
                with suppress(BlockingIOError):
                    require(not read or bool(client.recv(read)), "the proxy closed a transfer")
                    client.send(block)
            time.sleep(STEP_SECONDS)


def http2_gets(paths: Sequence[str]) -> bytes:
    """Opens a connection with a stream for each path. No window is ever reopened."""
    streams = (
        _frame(HEADERS, ENDS_STREAM_AND_HEADERS, 2 * number + 1, _header_block(path))
        for number, path in enumerate(paths)
    )
    return b"".join((HTTP2_PREFACE, _frame(SETTINGS, 0, 0, b""), *streams))


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def _header_block(path: str) -> bytes:
    """HPACK literals, for texts under 127 bytes."""
    fields = {":method": "GET", ":scheme": "http", ":authority": HOST, ":path": path}
    return "".join(
        f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items()
    ).encode()
