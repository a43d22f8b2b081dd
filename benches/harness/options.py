"""The command line."""

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path

from .units import KIB, MIB

USUAL_BODY = 3 * KIB // 2
SMALLEST_BODY = 64
LARGEST_BODY = MIB  # Larger bodies are not shared through Redis.


@dataclass(frozen=True)
class Options:
    binary: Path
    rows: list[str]
    rounds: int
    chosen_seconds: int | None
    body_size: int | None
    scale: float
    chart: Path | None

    @property
    def seconds(self) -> int:
        return self.chosen_seconds or 1

    def size(self, default: int = USUAL_BODY) -> int:
        return self.body_size or default

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))


def parse(rows: list[str], default_rows: list[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        usage="%(prog)s [options]",
        description="Runs tagcache beside Varnish, nginx and HAProxy and prints the results as Markdown.",
        epilog=f"Default rows: {', '.join(default_rows)}. "
        f"Others: {', '.join(row for row in rows if row not in default_rows)}.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--binary", type=Path, required=True, metavar="PATH", help="measure this build; do not run cargo")
    add("--only", metavar="ROW,...", help="the rows to run")
    add("--rounds", type=count, default=5, help="interleaved rounds (default: 5)")
    add("--seconds", type=count, help="length of one measurement (default: 1), or of the soak (default: 600)")
    add("--body-size", type=size, metavar="SIZE", help="replace the rows' body sizes, as in 300 or 20KiB")
    add("--scale", type=float, default=1.0, help="multiply the large fills and transfers (default: 1)")
    add("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios")
    given = parser.parse_args()

    chosen = given.only.split(",") if given.only else default_rows
    if unknown := [row for row in chosen if row not in rows]:
        parser.error(f"no row is called {unknown[0]!r}; choose from {', '.join(rows)}")
    if not (given.binary.is_file() and os.access(given.binary, os.X_OK)):
        parser.error(f"{given.binary} is not an executable file")
    if not 0.01 <= given.scale <= 10:
        parser.error("--scale must be between 0.01 and 10")
    if given.chart and not given.chart.parent.is_dir():
        parser.error(f"{given.chart.parent} is not a directory")
    binary = given.binary.absolute()
    return Options(binary, chosen, given.rounds, given.seconds, given.body_size, given.scale, given.chart)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("expected a whole number, 1 or more")
    return int(text)


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?(b|k|kib|m|mib)?", text.lower())
    value = int(match[1]) * {"b": 1, "k": KIB, "m": MIB}[(match[2] or "b")[0]] if match else 0
    if not SMALLEST_BODY <= value <= LARGEST_BODY:
        raise argparse.ArgumentTypeError(f"expected a size from {SMALLEST_BODY} bytes to 1MiB")
    return value
