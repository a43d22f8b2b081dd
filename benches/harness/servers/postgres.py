"""A throwaway Postgres, with psql kept open beside it."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..checks import require, wait_until
from ..lab import Lab
from ..process import LOAD_CORE, LOOPBACK, Cores, environment, free_port, output_of, supervised

DONE = "statement-done"
NO_FSYNC = ("fsync=off",)
# The commit that leads a flush sleeps while it holds the log's lock, just as it would wait for a disk.
SLOW_DISK = ("commit_delay=2000", "commit_siblings=0")


class Postgres:
    def __init__(self, lab: Lab, settings: Sequence[str] = NO_FSYNC, cores: Cores = LOAD_CORE) -> None:
        """Its files are in memory, so that a commit takes only the time that the settings give it."""
        versions = list(Path("/usr/lib/postgresql").glob("*/bin"))
        require(bool(versions), "Postgres is not installed under /usr/lib/postgresql")
        self.programs = programs = max(versions, key=lambda path: float(path.parent.name))
        home, self.port = lab.directory("postgres"), free_port()
        port, files = self.port, lab.temporary_directory("/dev/shm")
        self.url = f"postgres://bench@{LOOPBACK}:{port}/postgres?sslmode=disable"

        user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        if user:
            shutil.chown(home, user)
            shutil.chown(files, user)
        data = f"--pgdata={files}/data"
        output_of([programs / "initdb", data, "-Ubench", "--auth=trust", "--no-sync", "-EUTF8"], user=user)
        flags = [
            f"-D{files}/data",
            f"-h{LOOPBACK}",
            f"-p{port}",
            f"-k{home}",
            *(f"--{each}" for each in settings),
        ]
        lab.start([programs / "postgres", *flags], home, port, cores, user)
        ready = supervised([programs / "pg_isready", "-q", "-d", self.url])
        wait_until(lambda: subprocess.call(ready, env=environment()) == 0, "Postgres to start")

        psql = supervised([programs / "psql", "-XqAt", "-vON_ERROR_STOP=1", self.url])
        pipe = subprocess.PIPE
        self._psql = lab.enter_context(
            subprocess.Popen(psql, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment())
        )

    def execute(self, sql: str) -> str:
        """Returns what the statements printed, once they have committed."""
        assert self._psql.stdin and self._psql.stdout
        self._psql.stdin.write(f"{sql}\n\\echo {DONE}\n".encode())
        self._psql.stdin.flush()
        output = ""
        while (line := self._psql.stdout.readline().decode()).strip() != DONE:
            require(bool(line), f"psql stopped: {output}")
            output += line
        return output.strip()
