"""The next worker, started ahead of need, since imports are most of a restart.

It imports what the worker at work has imported, and waits. Until it is promoted it has no thread,
connection or lock, so ending it is always safe. The supervisor writes `import MODULE` and at last
`start ADDRESS` to its standard input. If that closes first, the supervisor has died.

It is not a fork, which macOS does not allow once its system frameworks are loaded.
"""

import importlib
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nightcrew.service.deploys.build import Build, library_folders, read_build, this_build
from nightcrew.service.embedded.control import worker_command

FROM_STDIN = "-"
"""Given as the server's address, it makes a worker a standby."""


class Standby:
    """The supervisor's end."""

    def __init__(self, spawn: Callable[..., subprocess.Popen[bytes]]) -> None:
        self._install = _install()  # Before it imports anything.
        self._modules: frozenset[str] = frozenset()
        command = worker_command("--embedded", FROM_STDIN)
        self.process = spawn(command, stdin=subprocess.PIPE, bufsize=0)

    def preload(self, modules: frozenset[str]) -> None:
        if new := modules - self._modules:
            self._modules = modules
            self._send("".join(f"import {name}\n" for name in sorted(new)))

    def promote(self, address: str) -> subprocess.Popen[bytes] | None:
        """None if it has died or the install has changed, when it would mix old code with new."""
        if self._install == _install() and self._send(f"start {address}\n"):
            assert self.process.stdin
            self.process.stdin.close()
            return self.process
        self.end()
        return None

    def end(self) -> None:
        with self.process:
            self.process.kill()

    def _send(self, lines: str) -> bool:
        assert self.process.stdin
        try:
            self.process.stdin.write(lines.encode())
        except BrokenPipeError:
            return False
        return True


def _install() -> tuple[Build, list[int]]:
    """Installing or removing a library changes the folder that holds it."""
    folders = filter(Path.exists, map(Path, library_folders()))
    return read_build(), [folder.stat().st_ctime_ns for folder in folders]


def wait_for_promotion() -> str:
    """The worker's end. Returns the server's address."""
    this_build()
    for line in sys.stdin:
        order, _, argument = line.strip().partition(" ")
        if order == "start":
            return argument
        with suppress(Exception):  # The step that needs it reports the failure.
            importlib.import_module(argument)
    sys.exit(0)
