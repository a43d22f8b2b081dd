"""What one row works with: its options, files, servers and findings."""

import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from .options import Options
from .process import Command, Cores, Process
from .results import Findings


class Lab(ExitStack):
    """On exit, stops the row's servers in reverse order and removes its files."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.findings = Findings()
        self._root = self.temporary_directory()
        self._numbers = count()

    def temporary_directory(self, parent: str | None = None) -> Path:
        path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tagcache-bench-", dir=parent)))
        path.chmod(0o755)  # nginx's workers and Postgres do not run as root.
        return path

    def directory(self, name: str) -> Path:
        path = self._root / f"{next(self._numbers)}-{name}"
        path.mkdir()
        return path

    def start(self, command: Command, home: Path, port: int, core: Cores, user: str | None = None) -> Process:
        process = Process(command, home / "log", core, user)
        self.callback(process.stop)
        process.wait_for_port(port)
        return process

    def log_tails(self) -> str:
        return "\n".join(
            f"  {log.parent.name}: {line}"
            for log in sorted(self._root.glob("*/log"))
            for line in log.read_text(errors="replace").splitlines()[-5:]
        )
