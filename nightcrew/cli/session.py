"""What a command holds while it runs: the home, the journal, and a way to reach Temporal."""

import os

from nightcrew.cli.terminal import warn
from nightcrew.core.state.checkpoints import find_checkpoint
from nightcrew.core.state.past import Past, rewind
from nightcrew.core.state.run import Run
from nightcrew.service.embedded import control
from nightcrew.service.embedded.record import Question
from nightcrew.service.session import BaseSession


class Session(BaseSession):
    via = "cli"
    fresh = True

    def warn(self, message: str) -> None:
        warn(message)

    def warn_if_down(self, *runs: Run) -> None:
        """The journal says `running` even when no worker is up."""
        if any(run.needs_worker for run in runs) and (warning := self.service_warning()):
            warn(warning)

    def variables_of(self, run: str) -> dict[str, str]:
        """This environment and what the service holds for the run, in which to find its secrets."""
        held = control.ask(self.home, Question(run=run))
        return os.environ | (held.variables if held else {})

    def state_at(self, id: str, checkpoint: str, to_be: str) -> Past:
        run = self.journal.run(id)
        run.check_unpruned(to_be)
        return rewind(run, self.journal.records(id), find_checkpoint(run, checkpoint))
