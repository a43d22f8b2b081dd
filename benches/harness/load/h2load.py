"""HTTP/2 load from h2load, by prior knowledge since Varnish has no TLS."""

import re
from collections.abc import Sequence

from ..checks import InvalidRun, require
from ..lab import Lab
from ..process import output_of
from .requests import HOST, MOBILE
from .wrk import Load

CONNECTIONS = 16
STREAMS = 8


class H2load:
    def __init__(self, lab: Lab, url: str, paths: Sequence[str]) -> None:
        self._seconds = lab.options.seconds
        self._length = len(paths)
        self._urls = lab.directory("h2load") / "urls"
        self._urls.write_text("".join(f"{url}{path}\n" for path in paths))

    def run(self) -> Load:
        output = self._call(f"--clients={CONNECTIONS}", f"--duration={self._seconds}")
        return Load(_number(r"(\d+) succeeded", output), self._seconds, _number(r"\((\d+)\) total", output))

    def sweep(self) -> None:
        self._call("--clients=1", f"--requests={self._length}")

    def _call(self, *flags: str) -> str:
        headers = [f"-H{name.lower()}: {value}" for name, value in {":authority": HOST, **MOBILE}.items()]
        output = output_of(
            ["h2load", f"-m{STREAMS}", f"-i{self._urls}", *flags, *headers], self._seconds + 60
        )
        require("Application protocol: h2c" in output, "h2load did not speak HTTP/2")
        require(_number(r"(\d+) succeeded", output) > 0, "no request was answered")
        for outcome in ("failed", "errored", "timeout", "3xx", "4xx", "5xx"):
            count = _number(rf"(\d+) {outcome}", output)
            require(count == 0, f"h2load counted {count} {outcome}")
        return output


def _number(pattern: str, output: str) -> int:
    if match := re.search(pattern, output):
        return int(match[1])
    raise InvalidRun(f"h2load printed nothing like {pattern!r}: {output}")
