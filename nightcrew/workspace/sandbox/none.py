"""`kind = "none"`: commands run directly on the host, with all of the user's rights."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nightcrew.workspace.sandbox.backend import Access, Command
from nightcrew.workspace.sandbox.processes import MARK, Launch, kill_marked, watchdog


class NoSandbox:
    fixed_paths: Mapping[str, str] = {}

    def check(self) -> None:
        """It works everywhere."""

    @contextmanager
    def launch(self, command: Command, access: Access) -> Iterator[Launch]:
        mark = uuid.uuid4().hex
        try:
            with watchdog() as (watch, pipe):
                argv = [command.bash, "-c", f'{watch} "$@"; exit $?', "shell", *command.argv]
                env = {**command.env, MARK: mark}
                yield Launch(argv, env, command.workspace / "files", (command.lock, pipe))
        finally:
            kill_marked(mark)

    def can_read(self, path: Path, access: Access) -> bool:
        return True
