"""The work that every contender is given: each turn appends a line and prints 4 KB of source."""

import re
import sysconfig
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nightcrew.workspace.git.command import Git

LOG = "log.txt"
SLOW_SECONDS = 0.6
_SLICE, _SLICES = 4096, 1024
_MARK = b"finished-turn:"


@dataclass(frozen=True)
class Workload:
    turns: int
    latency: float = 0
    """How long the model takes over each call, in seconds."""
    slow_turn: int = 0
    """Its command lingers after its edit, so that a kill can land there."""

    def command(self, turn: int) -> str:
        until = round(1000 * (time.time() + SLOW_SECONDS))  # So it does not when it is run again.
        wait = f"until [ $(date +%s%3N) -gt {until} ]; do sleep 0.02; done; "
        linger = wait if turn == self.slow_turn else ""
        show = f"dd if=source.txt bs={_SLICE} skip={turn % _SLICES} count=1 status=none"
        # The quotes keep the mark out of the command itself.
        return f"echo {turn} >> {LOG}; {linger}{show}; echo; echo finished-'turn':{turn}"


def mark(turn: int) -> str:
    return f"{_MARK.decode()}{turn}"


def turns_finished(request: bytes) -> int:
    """Found without parsing the request, which would add to every contender's time."""
    at = request.rfind(_MARK)
    found = re.match(rb"\d+", request[at + len(_MARK) :][:9]) if at >= 0 else None
    return int(found[0]) if found else 0


@cache
def _source() -> bytes:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = b"".join(file.read_bytes() for file in files).decode("ascii", "ignore")
    return text.encode()[: _SLICE * _SLICES].ljust(_SLICE * _SLICES)


def make_repository(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    (path / "source.txt").write_bytes(_source())
    (path / LOG).write_text("")
    return commit_all(path)


def commit_all(path: Path) -> Path:
    git = Git(path)
    git("init", "--quiet", "--initial-branch=main")
    git("config", "gc.auto", "0")
    git("add", "--all")
    git("commit", "--quiet", "--message=Begin")
    return path
