"""A throwaway Postgres, with psql kept open beside it."""

import os
import shutil
import subprocess
from pathlib import Path

from ..checks import require, wait_until
from ..lab import Lab
from ..process import LOAD_CORE, LOOPBACK, Cores, environment, free_port, output_of, supervised

DONE = "statement-done"


class Postgres:
    def __init__(
        self, lab: Lab, *settings: str, has_slow_disk: bool = False, cores: Cores = LOAD_CORE
    ) -> None:
        """A commit takes no time to speak of, or with a slow disk, 2 ms."""
        versions = list(Path("/usr/lib/postgresql").glob("*/bin"))
        require(bool(versions), "Postgres is not installed under /usr/lib/postgresql")
        self.programs = programs = max(versions, key=lambda path: float(path.parent.name))
        home, port = lab.directory("postgres"), free_port()
        self.port = port
        self.url = f"postgres://bench@{LOOPBACK}:{port}/postgres?sslmode=disable"

        user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        if user:
            shutil.chown(home, user)
        data = f"--pgdata={home}/data"
        output_of([programs / "initdb", data, "-Ubench", "--auth=trust", "--no-sync", "-EUTF8"], user=user)
        flags = [
            f"-D{home}/data",
            f"-h{LOOPBACK}",
            f"-p{port}",
            f"-k{home}",
            *(f"--{each}" for each in settings),
        ]
        command: list[str | Path] = [programs / "postgres", "-F", *flags]
        if has_slow_disk:
            source, library = Path(__file__).with_name("slow_disk.c"), home / "slow_disk.so"
            output_of(["cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, source])
            command = ["env", f"LD_PRELOAD={library}", programs / "postgres", *flags]
        self.process = lab.start(command, home, port, cores, user)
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
