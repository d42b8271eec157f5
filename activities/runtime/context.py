"""What every activity in this worker shares."""

import os
from dataclasses import dataclass, field
from functools import cache

from nightcrew.host.home import Home
from nightcrew.host.journal_url import VARIABLE
from nightcrew.journal.store import Journal
from nightcrew.service.embedded.control import ask
from nightcrew.service.embedded.record import Question


@dataclass
class Context:
    home: Home
    journal: Journal
    host: str | None = None
    """This host's name, if others may share the journal."""
    embedded: bool = False
    _handed: dict[str, dict[str, str]] = field(default_factory=dict)

    def variables(self, run: str) -> dict[str, str]:
        """This worker's environment, under what commands have handed to the service since.

        Whoever has the journal's URL can approve anything, so no run may have it, even by name.
        """
        if self.embedded and (answer := ask(self.home, Question(run=run))):
            self._handed[run] = answer.variables
        variables = os.environ | self._handed.get(run, {})
        variables.pop(VARIABLE, None)
        return variables


@cache
def context() -> Context:
    home = Home.from_environment()
    return Context(home, Journal(home.journal), home.host() if home.shared else None)
