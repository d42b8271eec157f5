"""What every activity in this worker process shares: the home, the journal and the variables."""

import os
from dataclasses import dataclass, field
from functools import cache

from nightcrew.host.home import Home
from nightcrew.host.journal_url import VARIABLE
from nightcrew.journal.store import Journal
from nightcrew.service.embedded.control import ask
from nightcrew.service.embedded.record import Question


@dataclass
class WorkerContext:
    home: Home
    journal: Journal
    host: str | None = None
    """This host's name, if others may share the journal."""
    embedded: bool = False
    _received: dict[str, dict[str, str]] = field(default_factory=dict)

    def variables(self, run: str) -> dict[str, str]:
        """This worker's environment, overridden by what commands have sent to the service.

        Whoever has the journal's URL can approve anything, so no run may have it, even by name.
        """
        if self.embedded and (answer := ask(self.home, Question(run=run))):
            self._received[run] = answer.variables
        variables = os.environ | self._received.get(run, {})
        variables.pop(VARIABLE, None)
        return variables


@cache
def this_worker() -> WorkerContext:
    home = Home.from_environment()
    return WorkerContext(home, Journal(home.journal), home.host() if home.shared else None)
