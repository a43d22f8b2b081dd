"""An origin for what nginx cannot play: a delay before each book, and endless bodies in both directions."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ..catalogue import USUAL_TAGS, json_body
from ..lab import Lab
from ..load.stream import read_slowly, zeros
from ..process import LOOPBACK


class SlowOrigin(ThreadingHTTPServer):
    """GET /books/ID is tagged and late, GET /download/SIZE streams, and a PUT answers with the size read.

    GET /stalled/SIZE stops before its last byte, and a PUT there is not read. A path that ends in /rows/COUNT
    gives a list, which differs each time.
    """

    request_queue_size = 1024

    def __init__(self, lab: Lab, body_size: int, delay: float = 0) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        self.port = self.server_port
        self.body_size = body_size
        self.body = json_body(body_size)
        self.delay = delay
        self.paths: list[str] = []
        self.stall_is_over = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        lab.callback(self.server_close)
        lab.callback(self.shutdown)

    def requests(self) -> int:
        return len(self.paths)

    @contextmanager
    def stalling(self) -> Iterator[None]:
        """Stalled transfers hang until the block ends, and are then cut."""
        self.stall_is_over.clear()
        try:
            yield
        finally:
            self.stall_is_over.set()


@cache
def _rows(count: int) -> bytes:
    rows = [{"id": row, "title": f"Book {row}", "author": {"id": row % 99}} for row in range(count)]
    return json.dumps(rows).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowOrigin

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.server.paths.append(self.path)
        number = self.path.partition("?")[0].rpartition("/")[2]
        if self.path.startswith("/download/"):
            self._send_head(int(number), "application/octet-stream", "downloads")
            self.wfile.writelines(zeros(int(number)))
            return
        if self.path.startswith("/stalled/"):
            self._send_head(int(number), "application/octet-stream", "downloads")
            self.wfile.writelines(zeros(int(number) - 1))
            self._stall()
            return
        if "/rows/" in self.path:
            body = b'{"data":%b,"version":%d}' % (_rows(int(number)), self.server.requests())
            self._send_head(len(body), "application/json", "lists")
            self.wfile.write(body)
            return
        time.sleep(self.server.delay)
        tags = " ".join(USUAL_TAGS).replace("$id", number).replace("$group", number[-2:])
        self._send_head(self.server.body_size, "application/json", tags)
        self.wfile.write(self.server.body)

    def do_PUT(self) -> None:
        self.server.paths.append(self.path)
        if self.path.startswith("/stalled/"):
            self._stall()
            return
        answer = str(read_slowly(self.rfile.read, int(self.headers.get("Content-Length", 0)))).encode()
        self._send_head(len(answer), "application/json", "uploads")
        self.wfile.write(answer)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _stall(self) -> None:
        self.server.stall_is_over.wait()
        self.close_connection = True

    def _send_head(self, length: int, content_type: str, tags: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        self.send_header("Cache-Control", "max-age=3600")
        self.send_header("Cache-Tags", tags)
        self.end_headers()
