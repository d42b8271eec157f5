"""What every activity in this worker shares."""

import os
from dataclasses import dataclass, field
from functools import cache

from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.service.control import ask
from nightcrew.service.record import Question


@dataclass
class Context:
    home: Home
    journal: Journal
    embedded: bool = False
    _handed: dict[str, dict[str, str]] = field(default_factory=dict)

    def variables(self, run: str) -> dict[str, str]:
        """This worker's environment, under what commands have handed to the service since."""
        if self.embedded and (answer := ask(self.home, Question(run=run))):
            self._handed[run] = answer.variables
        return os.environ | self._handed.get(run, {})


@cache
def context() -> Context:
    home = Home.from_environment()
    return Context(home, Journal(home.journal))
