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

import platformdirs
import psutil
from platformdirs.unix import Unix

LINUX = sys.platform == "linux"
MACOS = sys.platform == "darwin"
UTF8_LOCALE = "en_US.UTF-8" if MACOS else "C.UTF-8"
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
    """A number for when a process began, which stays the same when the clock is set.

    On macOS psutil shifts `create_time` then, but not the time from which it makes the hash.
    """
    process = psutil.Process(pid)
    return process.create_time() - psutil.boot_time() if LINUX else hash(process) % 2**48


def data_folder() -> Path:
    """The same on macOS: its own place has a space in it, which breaks many a project's scripts."""
    earlier = platformdirs.user_data_path("nightcrew")
    return earlier if (earlier / "journal.db").exists() else Unix("nightcrew").user_data_path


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
