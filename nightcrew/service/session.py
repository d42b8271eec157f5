"""What a command or the page holds: the home, the journal, and a way to reach Temporal."""

import asyncio
import getpass
import os
from abc import ABC, abstractmethod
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
    """How the audit says that a word came."""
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
        """Give the embedded service this process's variables for the run, and learn all it holds.

        Only a command that sets work going replaces PATH. One that merely looks or answers may
        come from a shell without the project's toolchain.
        """
        keys, tools = _present(pins.variables), toolchain_variables()
        hand = keys | tools if path else keys
        answer = control.ask(
            self.home, Question(run=id, hand=hand if self.fresh else {}, offer=keys | tools)
        )
        return answer.variables if answer else {}

    @property
    def workers(self) -> str:
        """The name of those that `wake` would reach."""
        try:
            return workers_name(self.home, embedded=self.embedded)
        except Unavailable:  # Settings that cannot be used are still those of a server elsewhere.
            return workers_name(self.home, embedded=False)

    def service_warning(self) -> str | None:
        """Why no run can work, if the embedded service is down or keeps failing."""
        if not self.embedded:
            return None
        if not control.is_supervised(self.home):
            return "The service is down, so no run is working. To start it: nightcrew up"
        return control.service_failure(self.home)

    def begin_service(self) -> None:
        """See that there will be a worker to read the outbox, even if this process is cut."""
        with suppress(Unavailable):  # The command is recorded even so, and `wake` gives the cause.
            if self.embedded:
                control.begin_starting(self.home)

    def expect_run(self, id: str) -> None:
        """Call this before the run is recorded. It then starts even if this process is cut."""
        self.begin_service()
        workers = self.workers
        with self.journal.write() as tx:
            outbox.add(tx.connection, id, workers)

    def wake(self, id: str, *, path: bool = False) -> "Temporal":
        """Make sure that the run has a workflow, and that the workflow looks at the journal."""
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

    return _present({"SSH_AUTH_SOCK", *TOOLCHAIN_VARIABLES, *NETWORK_VARIABLES})


def _present(names: set[str]) -> dict[str, str]:
    return {name: value for name in names if (value := os.environ.get(name))}
