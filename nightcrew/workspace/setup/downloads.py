"""What package managers have downloaded for a repository, kept from one run to the next.

Only `setup` on the user's own commit writes to it. Other commands need `modules`, since Go and
Cargo build straight from there, and see it read-only or as a copy. `packages` are not needed
once they are installed.
"""

import fcntl
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nightcrew.core.sizes import GB
from nightcrew.host.files import locked, remove_tree, try_lock
from nightcrew.workspace.sandbox.limits.disk import size_of

PARTS = ("packages", "modules")
LINKS = "downloads"
"""A workspace's folder of links to `PARTS`, for a sandbox that cannot mount them."""
_VARIABLES = {
    "PIP_CACHE_DIR": "packages/pip",
    "UV_CACHE_DIR": "packages/uv",
    "POETRY_CACHE_DIR": "packages/poetry",
    "npm_config_cache": "packages/npm",
    "pnpm_config_store_dir": "packages/pnpm",
    "GOMODCACHE": "modules/go",
    "COREPACK_HOME": "modules/corepack",
    "UV_PYTHON_INSTALL_DIR": "modules/python",
}
_CARGO_FOLDERS = ("registry", "git")
_CARGO_LOCKS = (".package-cache", ".package-cache-mutate")
_HOUR, _DAY = 3_600, 86_400
_LARGE = 5 * GB


@dataclass(frozen=True)
class Downloads:
    path: Path

    def stamp(self) -> str:
        """Create the cache if necessary, and return an id that changes when it is created again."""
        stamp = self.path / "stamp"
        with self.in_use():
            if not stamp.is_symlink():
                for folder in ("packages", *(f"modules/cargo/{name}" for name in _CARGO_FOLDERS)):
                    (self.path / folder).mkdir(parents=True, exist_ok=True)
                with locked(self.path / "lock"):
                    if not stamp.is_symlink():
                        stamp.symlink_to(uuid.uuid4().hex)
            return str(stamp.readlink())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """It is not trimmed during the block, nor for an hour after it."""
        try:
            with _use_record(self.path).open("a") as record:
                fcntl.flock(record, fcntl.LOCK_SH)
                try:
                    yield
                finally:
                    os.utime(record.fileno())
        finally:
            if (condemned := self.path / "condemned").exists():
                _remove_unused(self.path, condemned.exists)

    def condemn(self) -> None:
        """A command filled it past the disk limit. It goes when its last user is done."""
        (self.path / "condemned").touch()

    def environment(self, home: str, inside: str) -> dict[str, str]:
        return {name: f"{inside}/{folder}" for name, folder in _VARIABLES.items()} | {
            "POETRY_VIRTUALENVS_PATH": f"{home}/.virtualenvs",  # Or they would lie in its cache.
            "UV_LINK_MODE": "copy",
        }

    def configure_home(self, home: Path, inside: str) -> None:
        """Configure a new home for the tools whose cache cannot be set by a variable."""
        (home / ".cargo").mkdir()  # CARGO_HOME would move its credentials too.
        for name in (*_CARGO_FOLDERS, *_CARGO_LOCKS):
            (home / ".cargo" / name).symlink_to(f"{inside}/modules/cargo/{name}")
        (home / ".config/pnpm").mkdir(parents=True)  # Until version 11.
        (home / ".config/pnpm/rc").write_text(f"store-dir={inside}/packages/pnpm\n")


def trim_downloads(caches: Path) -> Iterator[Path]:
    """Remove the caches that are due. Each goes whole, since Go trusts a module with files missing.

    Its stamp goes too, so a workspace that points into it is made again, and `setup` refills it.
    """
    for cache in caches.glob("[!.]*"):
        if (cache / "stamp").is_symlink() and (cache / "packages").is_dir() and _trim(cache):
            yield cache
    for trimmed in caches.glob(".trimmed-*"):
        remove_tree(trimmed)


def _trim(cache: Path) -> bool:
    if not (record := _use_record(cache)).exists():
        record.touch()
    used = record.stat().st_mtime
    return _is_due(cache, time.time() - used) and _remove_unused(
        cache, lambda: record.stat().st_mtime == used
    )


def _remove_unused(cache: Path, still_due: Callable[[], bool]) -> bool:
    if (lock := try_lock(_use_record(cache))) is None:
        return False
    with os.fdopen(lock):
        if not still_due():
            return False
        trimmed = cache.rename(cache.with_name(f".trimmed-{uuid.uuid4().hex}"))
    remove_tree(trimmed)
    return True


def _is_due(cache: Path, idle: float) -> bool:
    if idle < _HOUR:
        return False
    if idle > 30 * _DAY or (cache / "condemned").exists():
        return True
    # A project may need all of a large cache, and must not download it again each night.
    is_old = time.time() - (cache / "stamp").lstat().st_mtime > 7 * _DAY
    return is_old and size_of(cache) > _LARGE


def _use_record(cache: Path) -> Path:
    return cache.with_name(f".{cache.name}.used")
