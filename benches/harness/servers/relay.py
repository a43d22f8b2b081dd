"""A long wire in front of a server: bytes arrive late, but none waits for those before it to be answered."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from socketserver import BaseRequestHandler, ThreadingTCPServer

from ..lab import Lab
from ..process import LOOPBACK
from ..units import KIB


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, lab: Lab, target_port: int, round_trip: float) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        self.port = self.server_address[1]
        self.target_port = target_port
        self.delay = round_trip / 2
        threading.Thread(target=self.serve_forever, daemon=True).start()
        lab.callback(self.server_close)
        lab.callback(self.shutdown)


class Handler(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with socket.create_connection((LOOPBACK, self.server.target_port)) as target:
            answers = threading.Thread(target=self._carry, args=(target, self.request), daemon=True)
            answers.start()
            self._carry(self.request, target)
            answers.join()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        under_way: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()
        threading.Thread(target=self._take_in, args=(source, under_way), daemon=True).start()
        with suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def _take_in(self, source: socket.socket, under_way: SimpleQueue[tuple[float, bytes] | None]) -> None:
        with suppress(OSError):
            while data := source.recv(64 * KIB):
                under_way.put((time.monotonic() + self.server.delay, data))
        under_way.put(None)
