"""What differs between Linux and macOS. No other package asks which it is on, or reads /proc."""

import fcntl
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import platformdirs
import psutil
from platformdirs.unix import Unix

LINUX = sys.platform == "linux"
MACOS = sys.platform == "darwin"
UTF8_LOCALE = "en_US.UTF-8" if MACOS else "C.UTF-8"
PROC = Path("/proc")
KERNEL_FOLDERS = ("/proc", "/dev") if LINUX else ("/dev",)
LONGEST_SOCKET_PATH = 100  # macOS has room for 104 bytes, and Linux for 108.
_MEMORY_LINE = re.compile(rb"(?m)^(Rss\w+|Pss_\w+|VmSwap|SwapPss|Threads):\s+(\d+)")
_MEMORY_NAMES = ((b"Pss_Anon", b"RssAnon"), (b"SwapPss", b"VmSwap"), (b"Pss_Shmem", b"RssShmem"))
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


def started_at(pid: int, boot: str) -> float:
    """A number for when a process began, which stays the same when the clock is set.

    On macOS psutil shifts `create_time` then, but not the time from which it makes the hash.
    Earlier releases recorded no `boot` there, and their services must still be recognised.
    """
    process = psutil.Process(pid)
    if LINUX or not boot:
        return process.create_time() - psutil.boot_time()
    return hash(process) % 2**48


def data_folder() -> Path:
    """The same on macOS: its own place has a space in it, which breaks many a project's scripts."""
    earlier = platformdirs.user_data_path("nightcrew")
    is_used = any((earlier / name).exists() for name in ("journal.db", "service"))
    return earlier if is_used else Unix("nightcrew").user_data_path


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


def names_in(folder: str) -> list[str]:
    """Where it can, it leaves the access time alone, which shows whether `setup` looked there."""
    if sys.platform == "linux":
        with suppress(PermissionError):  # Only its owner may ask that.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOATIME)
            try:
                return os.listdir(descriptor)  # noqa: PTH208
            finally:
                os.close(descriptor)
    return os.listdir(folder)  # noqa: PTH208


@contextmanager
def socket_path(path: Path) -> Iterator[str]:
    """A unix socket's path or, if that is too long, an alias that lasts as long as the block."""
    if len(bytes(path)) <= LONGEST_SOCKET_PATH:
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


def lower_priority(pid: int, nice: int) -> None:
    """For the processor and, on Linux, for the disk and for who is killed when memory runs out."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, pid) + nice)
    if sys.platform == "linux":
        with suppress(OSError, psutil.Error):
            psutil.Process(pid).ionice(psutil.IOPRIO_CLASS_BE, 7)
        with suppress(OSError):
            (PROC / f"{pid}/oom_score_adj").write_text("1000")


def lower_sessions(pids: Iterable[int], nice: int, done: set[int]) -> set[int]:
    """Linux may share the processor between sessions first, and heed `nice` only inside each."""
    lowered = set()
    for pid in pids if LINUX else ():
        with suppress(OSError):
            if (session := os.getsid(pid)) not in done and session not in lowered:
                (PROC / f"{pid}/autogroup").write_text(str(nice))
                lowered.add(session)
    return lowered


def process_limits() -> list[int]:
    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    return [soft] if soft > 0 else []


def cgroup_limits(controller: str, *files: str, root: Path = Path("/")) -> Iterator[int]:
    """Those that these files set on this process's cgroup and above it, in version 1 or 2."""
    for group, name in product(_cgroups(controller, root), files):
        with suppress(OSError, ValueError):
            yield int((group / name).read_text())


def usable_cores(root: Path = Path("/")) -> float:
    """Those that this process may run on, or its cgroup's quota if that is less."""
    cores: list[float] = [os.cpu_count() or 1]
    if sys.platform == "linux":
        cores.append(len(os.sched_getaffinity(0)))
    versions = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    for group, names in product(_cgroups("cpu", root), versions):
        with suppress(OSError, ValueError):  # No quota is `max`, or -1.
            quota, period = (int(n) for name in names for n in (group / name).read_text().split())
            cores += [quota / period] * (quota > 0)
    return min(cores)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                for group in (Path(path), *Path(path).parents):
                    yield Path(f"{root}/sys/fs/cgroup/{controllers}{group}")


class Memory(NamedTuple):
    private: int
    """With what is swapped out, and without the files that it maps, which the kernel can drop."""
    shared: int
    threads: int


def memory_of(pid: int, exactly: bool) -> Memory:
    """`exactly` divides each page among the processes that share it, and takes far longer."""
    with suppress(OSError, psutil.Error):
        if not LINUX:
            process = psutil.Process(pid)
            size = process.memory_info().rss
            with suppress(psutil.AccessDenied):
                size = process.memory_full_info().uss if exactly else size
            return Memory(size, 0, process.num_threads())
        text = (PROC / f"{pid}/status").read_bytes()
        with suppress(PermissionError):
            text += (PROC / f"{pid}/smaps_rollup").read_bytes() if exactly else b""
        found = {name: int(number) for name, number in _MEMORY_LINE.findall(text)}
        private, swapped, shared = (
            1024 * found.get(divided, found.get(whole, 0)) for divided, whole in _MEMORY_NAMES
        )
        return Memory(private + swapped, shared, found.get(b"Threads", 0))
    return Memory(0, 0, 0)


class HeldFiles(NamedTuple):
    in_memory: int
    on_disk: int


def held_files(pids: Iterable[int]) -> HeldFiles:
    """The bytes that no walk finds: open files with no name, and a sandbox's own /dev/shm."""
    files: dict[tuple[int, int], tuple[bool, int]] = {}
    mounts: dict[int, int] = {}
    for pid in pids if LINUX else ():
        with suppress(OSError):
            dev = PROC / f"{pid}/root/dev"
            if (device := dev.stat().st_dev) != Path("/dev").stat().st_dev:
                space = os.statvfs(dev)
                mounts[device] = (space.f_blocks - space.f_bfree) * space.f_frsize
            for link in list(os.scandir(PROC / f"{pid}/fd")):
                with suppress(OSError):
                    name = os.readlink(link)  # noqa: PTH115
                    in_memory = name.startswith(("/memfd:", "/dev/shm/"))
                    if in_memory or name.endswith(" (deleted)"):
                        about = link.stat()
                        files[about.st_dev, about.st_ino] = (in_memory, about.st_blocks * 512)
    sizes = [each for (device, _), each in files.items() if device not in mounts]
    memory = sum(size for in_memory, size in sizes if in_memory)
    return HeldFiles(memory + sum(mounts.values()), sum(size for _, size in sizes) - memory)
