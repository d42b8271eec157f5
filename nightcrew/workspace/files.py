"""Reading and editing a workspace's files from outside its sandbox, without following links."""

import hashlib
import os
import posixpath
import stat
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path

from nightcrew.core.values import GitId, hash_name

_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


def steps_to(path: str) -> list[str]:
    """`a`, `a/b` and `a/b/c`, for `a/b/c`."""
    return list(accumulate(path.split("/"), posixpath.join))


@dataclass(frozen=True)
class Files:
    """Each path is from the top of the repository."""

    root: Path

    def stat(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self.root}/{path}")
        except (OSError, ValueError):
            return None

    def size(self, path: str) -> int:
        return found.st_size if (found := self.stat(path)) else 0

    def ctime(self, path: str) -> int:
        return found.st_ctime_ns if (found := self.stat(path)) else 0

    def stamp(self, path: str) -> str:
        """A value that changes when the file is edited, but not when the workspace is copied."""
        found = self.stat(path)
        return f"{found.st_mode} {found.st_size} {found.st_mtime_ns}" if found else ""

    def is_file(self, path: str) -> bool:
        """Whether git can hold it: a file or a link, and not itself behind a link."""
        found = self.stat(path)
        holdable = found is not None and stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
        return holdable and self._is_direct(path)

    def misspelled(self, paths: Iterable[str]) -> list[str]:
        """Those that their folders do not list letter for letter. macOS finds them all the same."""

        @cache
        def names(folder: str) -> set[str] | None:
            with suppress(OSError):
                return set(os.listdir(f"{self.root}/{folder}"))  # noqa: PTH208
            return None

        @cache
        def is_listed(path: str) -> bool:
            folder, _, name = path.rpartition("/")
            if folder and not is_listed(folder):
                return False
            return (listing := names(folder)) is None or name in listing

        return [path for path in paths if not is_listed(path)]

    def respell(self, path: str) -> None:
        """Give a file, and the folders that lead to it, exactly these names."""
        for step in self.misspelled(steps_to(path)) if self.is_file(path) else ():
            target = self.root / step
            target.rename(target.with_name(uuid.uuid4().hex)).rename(target)

    def is_compiled_program(self, path: str) -> bool:
        found = self.stat(path)
        return bool(found and found.st_mode & stat.S_IXUSR) and self.head(path)[:4] in _COMPILED

    def head(self, path: str) -> bytes:
        """The first bytes of a regular file."""
        if (found := self.stat(path)) and stat.S_ISREG(found.st_mode):
            with suppress(OSError), (self.root / path).open("rb") as file:
                return file.read(200)
        return b""

    def blob_id(self, path: str, like: GitId) -> GitId:
        """The id that git would give its content. Empty if it cannot be read."""
        file = self.root / path
        hash = hashlib.new(hash_name(like), b"blob %d\0" % self.size(path))
        with suppress(OSError):
            if file.is_symlink():
                hash.update(bytes(file.readlink()))
                return hash.hexdigest()
            with file.open("rb") as opened:
                return hashlib.file_digest(opened, lambda: hash).hexdigest()
        return ""

    def append(self, path: str, content: bytes) -> None:
        """Nothing happens if an agent has put anything but a file there."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        if self._is_direct(path):
            with (
                suppress(OSError),
                os.fdopen(os.open(self.root / path, flags, 0o644), "wb") as file,
            ):
                file.write(content)

    def rewrite(self, path: str, change: Callable[[str, bytes], bytes]) -> bool:
        """False if it is no regular file. No command may be running in the workspace."""
        found, file = self.stat(path), self.root / path
        if not (found and stat.S_ISREG(found.st_mode) and self._is_direct(path)):
            return False
        file.chmod(found.st_mode | stat.S_IRUSR | stat.S_IWUSR)
        file.write_bytes(change(path, file.read_bytes()))
        return True

    def _is_direct(self, path: str) -> bool:
        folder = (self._real_root / path).parent
        return os.path.realpath(folder) == str(folder)

    @cached_property
    def _real_root(self) -> Path:
        return self.root.resolve()
