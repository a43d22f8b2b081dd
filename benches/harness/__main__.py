"""Runs the chosen rows and prints the report."""

import os
import resource
import signal
import subprocess
import sys
import time
from http.client import HTTPException

from . import chart, report
from .checks import InvalidRun
from .lab import Lab
from .options import Options, parse
from .process import LOAD_CORE, PROXY_CORE
from .results import Findings
from .rows import DEFAULT_ROWS, ROWS


def prepare_process() -> None:
    """Sets what the servers and load generators inherit, and makes SIGTERM stop them in order."""
    if not {PROXY_CORE, LOAD_CORE} <= os.sched_getaffinity(0):
        sys.exit(f"the benchmark needs cores {PROXY_CORE} and {LOAD_CORE}")
    os.sched_setaffinity(0, {LOAD_CORE})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def run_row(name: str, options: Options, findings: Findings) -> None:
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    started = time.monotonic()
    with Lab(options) as lab:
        try:
            ROWS[name](lab)
        except (InvalidRun, OSError, HTTPException, subprocess.SubprocessError) as error:
            findings.failures[name] = str(error) or type(error).__name__
            print(f"failed: {findings.failures[name]}\n{lab.log_tails()}", file=sys.stderr)
            return
    findings.extend(lab.findings)
    print(f"{time.monotonic() - started:.0f} s", file=sys.stderr)


def main() -> int:
    options = parse(list(ROWS), list(DEFAULT_ROWS))
    prepare_process()
    findings = Findings()
    try:
        for name in options.rows:
            run_row(name, options, findings)
    except KeyboardInterrupt:
        findings.failures["run"] = "interrupted"
    print(report.markdown(findings, options))
    if options.chart:
        options.chart.write_text(chart.svg(findings.results), encoding="utf-8")
    return 1 if findings.failures else 0


sys.exit(main())
