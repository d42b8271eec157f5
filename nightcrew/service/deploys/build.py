"""Identifying the code that an install holds, and copying it."""

import hashlib
import os
import shutil
import sys
import sysconfig
import venv
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from pydantic import ConfigDict

from nightcrew.core.values import Value

_ROOT = Path(__file__).parents[3]
_PACKAGES = ("nightcrew", "workflows", "activities")
_CODE = (".py", ".md", ".toml")


class Build(Value):
    model_config = ConfigDict(extra="ignore")

    id: str
    """A hash of the code and the prompts, so it is the same on every host."""
    installed: float
    python: str

    def supersedes(self, running: "Build | None") -> bool:
        """The later install wins, so two that share a home do not keep replacing each other."""
        if running is None or not Path(running.python).exists():
            return True
        return self.id != running.id and self.installed > running.installed


def read_build() -> Build:
    """What lies on disk now, which is what a new process would run."""
    # Unlike `rglob`, this passes over a folder that an installer removes meanwhile.
    folders = (found for package in _PACKAGES for found in os.walk(_ROOT / package))
    files = [f"{at}/{name}" for at, _, names in folders for name in names if name.endswith(_CODE)]
    stamps = set()
    for file in (*files, f"{_ROOT}/worker.py"):
        with suppress(OSError):  # An installer is at work.
            found = os.stat(file)  # noqa: PTH116
            stamps.add((file, found.st_ctime, found.st_size))  # An installer may keep the mtime.
    return _build_of(frozenset(stamps))


@lru_cache(maxsize=1)
def _build_of(stamps: frozenset[tuple[str, float, int]]) -> Build:
    """The service checks every few seconds, and reads the files only when one has changed."""
    contents = hashlib.sha256()
    for file in sorted(Path(name) for name, _, _ in stamps):
        with suppress(OSError):
            contents.update(f"{file.relative_to(_ROOT)}\0".encode() + file.read_bytes())
    installed = max((changed for _, changed, _ in stamps), default=0)
    return Build(id=contents.hexdigest()[:12], installed=installed, python=sys.executable)


this_build = cache(read_build)
"""The build that this process runs. Call it early, before an upgrade can change the files."""


def library_folders() -> list[str]:
    return [path for path in sys.path if path.endswith("-packages")]


def copy_install(folder: Path) -> Path:
    """A Python that runs a copy of this code, in `folder/code`, on this install's libraries."""
    for name in _PACKAGES:
        shutil.copytree(_ROOT / name, folder / "code" / name)
    shutil.copy2(_ROOT / "worker.py", folder / "code")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "copy.pth").write_text("\n".join([str(folder / "code"), *library_folders()]))
    return folder / "bin/python"
