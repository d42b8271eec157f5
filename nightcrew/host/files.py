"""File operations that are safe against crashes and against what an agent leaves behind."""

import fcntl
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SCRATCH = "nightcrew-scratch-"
"""The prefix of temporary folders. A worker removes those that kill -9 has left."""


class Cancelled(Exception):
    """The work was told to stop."""


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until every process that has it is gone, or None."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def locked(path: Path, cancel: threading.Event | None = None) -> Iterator[int]:
    cancel = cancel or threading.Event()
    while (descriptor := try_lock(path)) is None:
        if cancel.wait(0.02):
            raise Cancelled
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def ignores_case(existing: Path) -> bool:
    """Whether the file system that holds it does. Its name must have a letter."""
    other = existing.with_name(existing.name.swapcase())
    with suppress(OSError):  # Not by its inode, which may differ from one spelling to the next.
        return other.exists() and other not in existing.parent.iterdir()
    return False


def keep_private(path: Path) -> None:
    """Remove other users' access, which a copy or a restored backup may have granted."""
    with suppress(OSError):  # It is missing, or on a file system that has no modes.
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(stat.S_IMODE(mode) & ~0o077)


def private_opener(path: str, flags: int) -> int:
    """For `open`: a file that it makes is its owner's alone."""
    return os.open(path, flags, 0o600)


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    try:
        draft.touch(mode=0o600)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def walk_opening(root: Path) -> Iterator[os.DirEntry[str]]:
    """Everything under `root` except folders. It restores the owner's access to each folder."""
    folders = [str(root)]
    while folders:
        folder = Path(folders.pop())
        with suppress(OSError):
            if (mode := folder.stat().st_mode) & stat.S_IRWXU != stat.S_IRWXU:
                folder.chmod(mode | stat.S_IRWXU)
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield entry


def remove_tree(root: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(root, ignore_errors=True)
        if root.exists():
            for _ in walk_opening(root):
                pass
            shutil.rmtree(root, ignore_errors=True)
