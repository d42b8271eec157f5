"""Finding, killing and ending the processes that belong to one scratch folder.

As a program, it waits for its input to close and then ends them all, so that they do not outlive
even a `nightcrew chaos` that was itself killed.
"""

import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

MARK = "CHAOS_COMMAND"
"""In the environment of each command of an agent, a test or an effect."""
_UNMARKED = ("temporal", "postgres", "git")  # Their environment is cleared or overwritten.


def alive(process: psutil.Process) -> bool:
    """A zombie keeps its ports until the last of its threads has gone."""
    try:
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.Error:
        return False


def each(act: Callable[[psutil.Process], None], processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            act(process)


def kill(*processes: psutil.Process) -> None:
    """kill -9, all at one moment: none may see another die."""
    each(psutil.Process.suspend, processes)
    each(psutil.Process.kill, processes)
    deadline = time.monotonic() + 10
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def having(name: str, value: Path) -> list[psutil.Process]:
    return _those(lambda process: process.environ().get(name) == str(value))


def end_all(folder: Path) -> None:
    def belongs(process: psutil.Process) -> bool:
        if process.name() in _UNMARKED and Path(process.cwd()).is_relative_to(folder / "hosts"):
            return True
        variables = process.environ()
        marks = (Path(variables.get(name, "")).parent for name in (MARK, "TMPDIR"))
        return folder in marks

    for _ in range(10):  # One may start another meanwhile.
        if not (found := _those(belongs)):
            return
        kill(*found)


def _those(test: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if test(process := psutil.Process(pid)) and alive(process):
                found.append(process)
    return found


if __name__ == "__main__":
    sys.stdin.read()
    end_all(Path(sys.argv[1]))
