"""What a command or the web page holds: the home, the journal, and a way to reach Temporal."""

import asyncio
import getpass
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

from nightcrew.core.errors import Unavailable
from nightcrew.core.state.pins import Pins
from nightcrew.host.home import Home
from nightcrew.journal import outbox
from nightcrew.journal.store import Journal
from nightcrew.service.embedded import control
from nightcrew.service.embedded.record import Question, workers_name

if TYPE_CHECKING:
    from nightcrew.service.client import Temporal


class BaseSession(ABC):
    via: ClassVar[str]
    """The channel that the audit shows for this session's commands."""
    fresh: ClassVar[bool]
    """Whether its variables are a person's latest, and so replace those that the service holds."""

    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home.from_environment()
        self.journal = Journal(self.home.journal)

    @abstractmethod
    def warn(self, message: str) -> None: ...

    @property
    def embedded(self) -> bool:
        from nightcrew.service.client import external_address

        return external_address(self.home) is None

    def send_variables(self, id: str, pins: Pins, *, path: bool) -> dict[str, str]:
        """Send the run's variables to the embedded service. Returns all that it holds for the run.

        Only a command that starts work replaces PATH. One that only reads or approves may come
        from a shell without the project's toolchain.
        """
        keys, tools = set_variables(pins.variables), toolchain_variables()
        latest = keys | tools if path else keys
        question = Question(run=id, hand=latest if self.fresh else {}, offer=keys | tools)
        answer = control.ask(self.home, question)
        return answer.variables if answer else {}

    @property
    def workers(self) -> str:
        """The outbox's name for the workers that `wake` would reach."""
        try:
            return workers_name(self.home, embedded=self.embedded)
        except Unavailable:  # Settings that cannot be used still name an external server.
            return workers_name(self.home, embedded=False)

    def service_warning(self) -> str | None:
        """Why no run can work, if the embedded service is down or keeps failing."""
        if not self.embedded:
            return None
        if not control.is_supervised(self.home):
            return "The service is down, so no run is working. To start it: nightcrew up"
        return control.service_failure(self.home)

    def begin_service(self) -> None:
        """Make sure that a worker will read the outbox, even if this process is killed."""
        with suppress(Unavailable):  # The command is recorded even so, and `wake` gives the cause.
            if self.embedded:
                control.begin_starting(self.home)

    def expect_run(self, id: str) -> None:
        """Call this before the run is recorded. It then starts even if this process dies."""
        self.begin_service()
        workers = self.workers
        with self.journal.write() as tx:
            outbox.add(tx.connection, id, workers)

    def wake(self, id: str, *, path: bool = False) -> "Temporal":
        """Make sure that the run has a workflow, and that the workflow reads the journal."""
        from nightcrew.service.client import Temporal

        async def wake() -> Temporal:
            temporal = await Temporal.connect(self.home)
            if temporal.ui:
                self.send_variables(id, self.journal.run(id).pins, path=path)
            await temporal.wake(id, self.journal.id)
            await self.warn_if_unserved(temporal)
            return temporal

        return asyncio.run(wake())

    async def warn_if_unserved(self, temporal: "Temporal") -> None:
        if not temporal.ui and not await temporal.has_worker():
            self.warn(f"No worker serves `{temporal.queue}` yet: run `nightcrew worker`.")


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def toolchain_variables() -> dict[str, str]:
    from nightcrew.workspace.sandbox.environment import NETWORK_VARIABLES
    from nightcrew.workspace.sandbox.toolchains import TOOLCHAIN_VARIABLES

    return set_variables({"SSH_AUTH_SOCK", *TOOLCHAIN_VARIABLES, *NETWORK_VARIABLES})


def set_variables(names: Iterable[str]) -> dict[str, str]:
    """Those that are set in this process, and not empty."""
    return {name: value for name in names if (value := os.environ.get(name))}
