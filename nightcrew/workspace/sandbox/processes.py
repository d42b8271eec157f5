"""Running one command to its end, in bounded time and memory, with nothing left behind."""

import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from nightcrew.core.durations import format_duration
from nightcrew.host.awake_clock import awake
from nightcrew.host.files import Cancelled

KEPT_BYTES = 2**20
FLOOD_BYTES = 256 * 2**20
MARK = "NIGHTCREW_COMMAND"
"""A variable that finds a command's processes even if they leave its group, as a daemon does."""
_LONGEST_SECRET = 8_192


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
    end: int | Literal["timed_out", "flooded"]
    """The exit code, or why it was killed."""
    output: bytes
    """Both streams, with the middle left out if they were long."""
    limit: float

    @property
    def ending(self) -> str:
        match self.end:
            case "timed_out":
                return f"timed out and was killed after {format_duration(self.limit)}"
            case "flooded":
                return f"was killed for printing more than {FLOOD_BYTES // 2**20} MB"
            case _:
                return f"exited with code {self.end}"


class _Capture:
    def __init__(self, keep: int) -> None:
        self.total, self._half = 0, keep // 2
        self._head, self._tail = bytearray(), bytearray()

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]

    def kept(self) -> bytes:
        missing = self.total - len(self._head) - len(self._tail)
        if not missing:
            return bytes(self._head + self._tail)
        # Half of a secret would not be recognised, so the line that is cut goes too.
        reach = min(_LONGEST_SECRET, self._half // 4)
        head = self._head[:-reach] + self._head[-reach:].rpartition(b"\n")[0]
        tail = self._tail[:reach].partition(b"\n")[2] + self._tail[reach:]
        missing = self.total - len(head) - len(tail)
        return bytes(head + f"\n[... {missing:,} bytes left out ...]\n".encode() + tail)


def run(
    launch: Launch,
    limit: float,
    cancel: threading.Event,
    stdin: bytes = b"",
    keep: int = KEPT_BYTES,
) -> Finished:
    with tempfile.TemporaryFile() as feed:
        feed.write(stdin)
        feed.seek(0)
        process = subprocess.Popen(
            launch.argv,
            env=launch.env,
            cwd=launch.cwd,
            stdin=feed if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=launch.fds,
            start_new_session=True,
        )
    assert process.stdout
    capture, pipe = _Capture(keep), process.stdout.fileno()
    with process.stdout:
        try:
            end = _follow(process, pipe, capture, awake() + limit, cancel)
        finally:
            _kill_tree(process)
        for _ in range(16):  # What is still in the pipe.
            if not _read(pipe, capture, wait=0):
                break
    return Finished(end, capture.kept(), limit)


def _read(pipe: int, capture: _Capture, wait: float) -> bytes | None:
    """Some output, b"" at its end, or None if there is none yet."""
    poll = select.poll()
    poll.register(pipe)
    if not poll.poll(wait * 1000):
        return None
    capture.add(chunk := os.read(pipe, 2**16))
    return chunk


def _follow(
    process: subprocess.Popen[bytes],
    pipe: int,
    capture: _Capture,
    deadline: float,
    cancel: threading.Event,
) -> int | Literal["timed_out", "flooded"]:
    while (code := process.poll()) is None:
        if cancel.is_set():
            raise Cancelled
        if awake() > deadline:
            return "timed_out"
        if capture.total > FLOOD_BYTES:
            return "flooded"
        if _read(pipe, capture, wait=0.05) == b"":
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    return code


def _kill_tree(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        # Bubblewrap exits only once its namespace is empty, which confirms that all are gone.
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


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
