"""What differs between Linux and macOS. No other module asks which it is on, or reads /proc."""

import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

LINUX = sys.platform == "linux"
MACOS = sys.platform == "darwin"
PROC = Path("/proc")
_LONGEST_SOCKET_PATH = 100  # macOS has room for 104 bytes, and Linux for 108.
_SYSTEMD = ("systemd-inhibit", "--what=idle:sleep", "--who=nightcrew", "--why=A run is at work")


def kernel_setting(name: str) -> str:
    """Such as `kernel.osrelease`. Empty where the kernel has none of that name."""
    try:
        if LINUX:
            return PROC.joinpath("sys", *name.split(".")).read_text().strip()
        asked = subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True)
        return asked.stdout.strip()
    except OSError:
        return ""


@cache
def boot_id() -> str:
    """It changes each time this machine boots. Empty where the kernel gives none."""
    return kernel_setting("kernel.random.boot_id" if LINUX else "kern.bootsessionuuid")


def started_at(pid: int) -> float:
    """When a process began, by a measure that stays the same when the clock is set.

    Linux keeps the time since boot. macOS keeps the date, and moves the date of its boot.
    """
    return psutil.Process(pid).create_time() - (psutil.boot_time() if LINUX else 0)


def sleep_inhibitor() -> list[str]:
    """A program that keeps the machine awake while the command after it runs, if there is one."""
    if MACOS:
        return ["caffeinate", "-i", "-s"]
    return list(_SYSTEMD) if Path("/run/systemd/system").is_dir() else []


def sync_to_disk(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache."""
    if sys.platform == "darwin":
        with suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def copy_command() -> list[str]:
    """`cp` for whole folders, which shares their blocks where the file system can."""
    return ["/bin/cp", "-a", "-c"] if MACOS else ["cp", "-a", "--reflink=auto"]


@contextmanager
def socket_path(path: Path) -> Iterator[str]:
    """A unix socket's path or, if that is too long, an alias that lasts as long as the block."""
    if len(bytes(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
    elif LINUX:  # Unlike a link, this needs no room on a disk, and kill -9 leaves nothing of it.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            yield f"{PROC}/self/fd/{descriptor}/{path.name}"
        finally:
            os.close(descriptor)
    else:
        with tempfile.TemporaryDirectory(prefix="nightcrew-", dir="/tmp") as private:
            Path(private, "to").symlink_to(path.parent)
            yield f"{private}/to/{path.name}"
