"""The scratch home of an eval, cut off from the user's server and journal.

As a program, it waits for its input to close and then ends the home's service, so that no run
goes on spending after an eval that was itself killed.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nightcrew.chaos.processes import having, kill
from nightcrew.host import claude_code
from nightcrew.host.files import remove_tree
from nightcrew.host.home import Home, home_path
from nightcrew.host.python import module_command
from nightcrew.service.embedded import control

_USERS_VARIABLES = ("TEMPORAL_", "NIGHTCREW_", "OTEL_")
_CACHES = ("workspaces", "hidden", "caches", "temporal")


@dataclass
class Scratch:
    folder: Path
    keep: bool = False
    """Whether the journal outlasts the eval, for someone to look into."""

    @property
    def home(self) -> Path:
        return self.folder / "home"


@contextmanager
def open_scratch(secrets: Collection[str]) -> Iterator[Scratch]:
    """It changes this process's environment, and does not restore it. `secrets` are kept."""
    scratch = Scratch(Path(tempfile.mkdtemp(prefix="nightcrew-eval-")).resolve())
    scratch.home.mkdir(mode=0o700)
    if (logins := home_path() / "logins").is_dir():
        (scratch.home / "logins").symlink_to(logins)  # A copy would spoil it at its first refresh.
    cleaner = subprocess.Popen(
        module_command(__name__, str(scratch.folder)),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # Out of reach of Ctrl-C, however often it is pressed.
    )
    for name in os.environ.keys() - {*secrets, claude_code.VARIABLE}:
        if name.startswith(_USERS_VARIABLES):
            del os.environ[name]
    os.environ["NIGHTCREW_HOME"] = str(scratch.home)
    os.environ["TEMPORAL_CONFIG_FILE"] = str(scratch.folder / "no-profiles.toml")
    try:
        yield scratch
    finally:
        cleaner.communicate(b"keep" if scratch.keep else b"")


def _clean_up(scratch: Scratch, command: int) -> None:
    # A supervisor that has only just started is in no record yet, so `down` would miss it.
    kill(*(process for process in having("NIGHTCREW_HOME", scratch.home) if process.pid != command))
    control.down(Home(scratch.home))
    for folder in [scratch.home / name for name in _CACHES] if scratch.keep else [scratch.folder]:
        remove_tree(folder)


if __name__ == "__main__":
    parent = os.getppid()
    _clean_up(Scratch(Path(sys.argv[1]), keep=bool(sys.stdin.read())), parent)
