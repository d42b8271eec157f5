"""Where nightcrew keeps its state."""

import os
import secrets
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from nightcrew.core.errors import Problem, Unavailable
from nightcrew.core.names import safe_name
from nightcrew.host.files import keep_private, locked, write_atomically
from nightcrew.host.journal_url import VARIABLE, JournalUrl
from nightcrew.host.platform import data_folder

_LOW_DISK_BYTES = 64 * 2**20


def default_home() -> Path:
    return data_folder().resolve()


def home_path() -> Path:
    """It may not exist yet."""
    written = os.environ.get("NIGHTCREW_HOME")
    return Path(written).expanduser().resolve() if written else default_home()


@dataclass(frozen=True)
class Home:
    path: Path
    shared: JournalUrl | None = None
    """The Postgres journal, if one is used in place of the home's SQLite file."""

    @classmethod
    def from_environment(cls) -> "Home":
        shared = JournalUrl(url) if (url := os.environ.get(VARIABLE, "").strip()) else None
        path = home_path()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Unavailable(f"Cannot use {path} as NIGHTCREW_HOME: {error.strerror}.") from None
        return cls(path, shared)

    @property
    def journal(self) -> Path | JournalUrl:
        return self.shared or self.path / "journal.db"

    def host(self) -> str:
        """A name for this home on this machine. A copy on another machine gets its own."""
        mark = self.folder("service") / "host"
        with locked(mark.with_suffix(".lock")):
            if not mark.exists():
                write_atomically(mark, secrets.token_hex(4))
            return safe_name(f"{socket.gethostname()}-{mark.read_text()}")

    def folder(self, name: str) -> Path:
        """Such as `temporal`, `workspaces`, `mirrors`, `caches`, `service` or `logs`."""
        path = self.path / name
        if path.is_symlink() and not path.exists():
            raise Problem(
                f"{path} is a link to {path.readlink()}, which is gone. Bring that back, or "
                "remove the link."
            )
        path.mkdir(mode=0o700, exist_ok=True)
        keep_private(path)
        return path

    def disk_full(self) -> str | None:
        """A message, if the disk is almost full."""
        free = shutil.disk_usage(self.path).free
        if free >= _LOW_DISK_BYTES:
            return None
        return f"The disk that holds {self.path} is full ({free // 2**20} MB free)."

    def waiting_for_disk(self) -> str | None:
        """Work waits early, so that a failed write is not taken for a failed test or a bad edit."""
        full = self.disk_full()
        return full and f"{full} Work waits, and goes on by itself once there is room."
