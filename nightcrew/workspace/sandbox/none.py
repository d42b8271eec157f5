"""`kind = "none"`: commands run directly on the host, with all of the user's rights."""

import shlex
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from nightcrew.workspace.sandbox import processes
from nightcrew.workspace.sandbox.backend import Access, Command
from nightcrew.workspace.sandbox.processes import MARK, Launch, kill_marked, watchdog
from nightcrew.workspace.sandbox.promises import Gaps

_GAPS: Gaps = {
    "reads": "Commands can read all your files.",
    "keys": "They can read your keys.",
    "writes": "They can change your files.",
    "hosts": "They can reach any host.",
    "service": "They can approve their own work.",
    "loopback": "They can reach this machine's ports.",
    "survivors": "A process that leaves its group and clears its environment can outlive them.",
}


class NoSandbox:
    fixed_paths: Mapping[str, str] = {}
    gaps = _GAPS

    def check(self) -> None:
        """It works everywhere."""

    def launch(self, command: Command, access: Access) -> AbstractContextManager[Launch]:
        return launch_marked(command)

    def can_read(self, path: Path, access: Access) -> bool:
        return True


@contextmanager
def launch_marked(command: Command) -> Iterator[Launch]:
    """With no process namespace, a command's processes are found by their group and by a mark."""
    mark = uuid.uuid4().hex
    sweep = [sys.executable, "-Ic", f"import {processes.__name__} as p; p.kill_marked('{mark}')"]
    # For when the worker has died. It sheds the mark, or it would be the first to be killed.
    last = shlex.join(
        ["exec", "/usr/bin/env", "-i", "/bin/sh", "-c", '"$@"; kill -9 0', "sh", *sweep]
    )
    try:
        with watchdog(last) as (watch, pipe):
            # With -p this shell, which is outside any sandbox, reads no file that BASH_ENV names.
            argv = [command.bash, "-pc", f'{watch} "$@"; exit $?', "shell", *command.argv]
            env = {**command.env, MARK: mark}
            yield Launch(argv, env, command.workspace / "files", (command.lock, pipe))
    finally:
        kill_marked(mark)
