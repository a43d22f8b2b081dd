"""A throwaway Postgres, with psql kept open beside it."""

import os
import shutil
import subprocess
from pathlib import Path

from ..checks import require, wait_until
from ..lab import Lab
from ..process import LOAD_CORE, LOOPBACK, environment, free_port, output_of, supervised

DONE = "statement-done"


class Postgres:
    def __init__(self, lab: Lab) -> None:
        versions = list(Path("/usr/lib/postgresql").glob("*/bin"))
        require(bool(versions), "Postgres is not installed under /usr/lib/postgresql")
        programs = max(versions, key=lambda path: float(path.parent.name))
        home, port = lab.directory("postgres"), free_port()
        self.url = f"postgres://bench@{LOOPBACK}:{port}/postgres?sslmode=disable"

        user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        if user:
            shutil.chown(home, user)
        data = f"--pgdata={home}/data"
        output_of([programs / "initdb", data, "-Ubench", "--auth=trust", "--no-sync", "-EUTF8"], user=user)
        # Without fsync a commit takes no time to speak of, so the clock can start before it is sent.
        flags = [f"-D{home}/data", f"-h{LOOPBACK}", f"-p{port}", f"-k{home}", "-F"]
        lab.start([programs / "postgres", *flags], home, port, LOAD_CORE, user)
        ready = supervised([programs / "pg_isready", "-q", "-d", self.url])
        wait_until(lambda: subprocess.call(ready, env=environment()) == 0, "Postgres to start")

        psql = supervised([programs / "psql", "-XqAt", "-vON_ERROR_STOP=1", self.url])
        pipe = subprocess.PIPE
        self._psql = lab.enter_context(
            subprocess.Popen(psql, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment())
        )

    def execute(self, sql: str) -> None:
        """Returns once the statements have committed."""
        assert self._psql.stdin and self._psql.stdout
        self._psql.stdin.write(f"{sql}\n\\echo {DONE}\n".encode())
        self._psql.stdin.flush()
        output = ""
        while (line := self._psql.stdout.readline().decode()).strip() != DONE:
            require(bool(line), f"psql stopped: {output}")
            output += line
