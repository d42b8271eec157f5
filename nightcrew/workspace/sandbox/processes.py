"""Running one command to its end, in bounded time and memory, with nothing left behind."""

import math
import os
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

import psutil

from nightcrew.core.durations import format_duration
from nightcrew.core.limits.demand import Demand
from nightcrew.core.limits.resources import Breach
from nightcrew.host.awake_clock import awake
from nightcrew.host.capture import FLOOD_BYTES, FLOODED, KEPT_BYTES, Capture
from nightcrew.host.files import Cancelled
from nightcrew.host.platform import lower_priority
from nightcrew.workspace.sandbox.limits.tree import MARK as MARK
from nightcrew.workspace.sandbox.limits.tree import Tree
from nightcrew.workspace.sandbox.limits.watch import NICE, Watch

_HELD = ("/bin/sh", "-c", 'read -r _ <&2 || exit; ulimit -c 0; exec "$@" 2>&1', "sh")
"""It waits on standard error, since dash can name no descriptor above 9."""

End: TypeAlias = int | Literal["timed_out", "flooded"] | Breach


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    fds: tuple[int, ...]
    remarks: Sequence[str] = ()
    """The sandbox's messages about the command. More may be added while it runs."""


@dataclass(frozen=True)
class Finished:
    end: End
    """The exit code, or why it was killed."""
    output: bytes
    """Both streams, with the middle left out if they were long."""
    limit: float
    written: int = 0
    """The bytes that the kernel saw it write to a disk."""
    demand: Demand = field(default_factory=Demand)

    @property
    def ending(self) -> str:
        match self.end:
            case "timed_out":
                return f"timed out and was killed after {format_duration(self.limit)}"
            case "flooded":
                return FLOODED
            case Breach():
                return str(self.end)
            case _:
                return f"exited with code {self.end}"


def was_killed(code: int | None) -> bool:
    """None is for what nightcrew stopped. The kernel sends signal 9 when memory runs out."""
    return code in (None, -signal.SIGKILL, 128 + signal.SIGKILL)


class _Child:
    """Unlike `Popen`, it keeps the kernel's account of a process that has ended."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process, self.written, self.cpu_seconds = process, 0, 0.0

    def wait(self, seconds: float) -> int | None:
        deadline, pause = time.monotonic() + seconds, 0.0001
        while self._process.returncode is None:
            pid, status, usage = os.wait4(self._process.pid, os.WNOHANG)
            if pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.written = usage.ru_oublock * 512
                self.cpu_seconds = usage.ru_utime + usage.ru_stime
            elif time.monotonic() >= deadline:
                return None
            else:
                time.sleep(pause := min(1.3 * pause, 0.02))
        return self._process.returncode


def run(
    launch: Launch,
    limit: float,
    cancel: threading.Event,
    stdin: bytes = b"",
    keep: int = KEPT_BYTES,
    watch: Watch | None = None,
) -> Finished:
    started, process = awake(), _start(launch, stdin)
    assert process.stdout
    child, capture, pipe = _Child(process), Capture(keep), process.stdout.fileno()
    with process.stdout, Tree(process.pid, launch.env.get(MARK)) as tree:
        try:
            end = _follow(
                child,
                pipe,
                capture,
                awake() + limit,
                cancel,
                lambda: watch.look(tree) if watch else None,
            )
        finally:
            _kill_tree(child, tree)
        for _ in range(16):  # What is still in the pipe.
            if not _read(pipe, capture, wait=0):
                break
    demand = Demand(awake() - started, child.cpu_seconds)
    demand = demand.at_least(watch.seen) if watch else demand
    return Finished(end, capture.kept(), limit, child.written, demand)


def _start(launch: Launch, stdin: bytes) -> subprocess.Popen[bytes]:
    """A shell holds it until its priority is lowered: among threads, `preexec_fn` can hang."""
    waiting, release = os.pipe()
    with os.fdopen(waiting), os.fdopen(release, "w") as go, tempfile.TemporaryFile() as feed:
        feed.write(stdin)
        feed.seek(0)
        process = subprocess.Popen(
            [*_HELD, *launch.argv],
            env=launch.env,
            cwd=launch.cwd,
            stdin=feed if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=waiting,
            pass_fds=launch.fds,
            start_new_session=True,
        )
        lower_priority(process.pid, NICE)
        print(file=go)
    return process


def _read(pipe: int, capture: Capture, wait: float) -> bytes | None:
    """Some output, b"" at its end, or None if there is none yet."""
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    if not poll.poll(wait * 1000):
        return None
    capture.add(chunk := os.read(pipe, 2**16))
    return chunk


def _follow(
    child: _Child,
    pipe: int,
    capture: Capture,
    deadline: float,
    cancel: threading.Event,
    look: Callable[[], Breach | None],
) -> End:
    while (code := child.wait(0)) is None:
        if cancel.is_set():
            raise Cancelled
        if awake() > deadline:
            return "timed_out"
        if capture.total > FLOOD_BYTES:
            return "flooded"
        if breach := look():
            return breach
        if _read(pipe, capture, wait=0.05) == b"":
            child.wait(0.05)
    return code


def _kill_tree(child: _Child, tree: Tree) -> None:
    if child.wait(0) is None or tree.members.keys() - {tree.root}:
        tree.kill_descendants()
        # Bubblewrap exits only once its namespace is empty, which confirms that all are gone.
        child.wait(2)
    tree.signal_group(signal.SIGKILL)
    child.wait(math.inf)


@contextmanager
def watchdog(last: str = "kill -9 0") -> Iterator[tuple[str, int]]:
    """Shell code that kills its process group once this block, or this process, has ended.

    It waits in the background for the end of a pipe, whose descriptor the shell must be given.
    """
    pipe, held = os.pipe()
    with os.fdopen(pipe), os.fdopen(held, "w"):
        yield f"(read -r _ <&{pipe}; {last}) >/dev/null 2>&1 &", pipe


def marked(mark: str) -> Iterator[psutil.Process]:
    """The living processes of the command with this mark."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).environ().get(MARK) == mark:
                yield process


def kill_marked(mark: str) -> None:
    """Kill each process of the command with this mark, and any that it starts meanwhile."""
    for _ in range(10):
        if not (processes := list(marked(mark))):
            return
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
