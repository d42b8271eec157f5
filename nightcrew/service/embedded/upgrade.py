"""Moving a home's embedded service to new code, without losing its keys or interrupting a step.

The new install's supervisor takes the old one's place. The old worker stays until it has finished
its current steps. `watch_install` starts an upgrade.
"""

import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import NoReturn

from nightcrew.core.errors import Problem
from nightcrew.host.home import Home
from nightcrew.host.python import module_command
from nightcrew.service.deploys.build import read_build, this_build
from nightcrew.service.embedded import control
from nightcrew.service.embedded.record import Process, Question, read_record

RETIRE = signal.SIGUSR1
"""Tells a worker to take no more work, finish what it has, and exit."""
_POLL = 3.0
_FINISHED_RUNS = 200


@dataclass(frozen=True)
class PreviousService:
    """What the new supervisor keeps of the service that it replaces."""

    variables: dict[str, dict[str, str]]
    retiring: tuple[Process, ...]


def take_over(home: Home) -> PreviousService | None:
    """End the running service, if this install supersedes it and its worker can start."""
    last = read_record(home)
    if not (last and last.supervisor and this_build().supersedes(last.build)):
        return None
    if subprocess.run(control.worker_command("--help"), stdout=subprocess.DEVNULL).returncode:
        sys.exit("This install's worker cannot start, so the service keeps its old code.")
    variables, now = _variables(home), read_record(home)
    if variables is None or now is None or now.supervisor != last.supervisor:
        return None
    control.end([last.supervisor])
    if now.worker:
        now.worker.send(RETIRE)
    control.end([process for process in (now.standby, now.relay, now.server) if process])
    retiring = tuple(worker for worker in (*now.retiring, now.worker) if worker and worker.alive)
    return PreviousService(variables, retiring)


def _variables(home: Home) -> dict[str, dict[str, str]] | None:
    """Asked for run by run, which every supervisor understands. None if it does not answer."""
    from nightcrew.journal.schedules import all_schedules
    from nightcrew.journal.store import Journal
    from nightcrew.service.schedule_variables import variables_key

    try:
        journal = Journal(home.journal)
    except Problem as problem:
        sys.exit(f"{problem} The service keeps its code.")
    schedules = [variables_key(schedule.name) for schedule in all_schedules(journal)]
    runs = journal.run_ids(_FINISHED_RUNS)
    journal.close()
    held: dict[str, dict[str, str]] = {}
    for run in ("", *schedules, *runs):
        if (answer := control.ask(home, Question(run=run))) is None:
            return None
        held[run] = dict(answer.variables.items() - held.get("", {}).items())
    return held


def watch_install(home: Home) -> NoReturn:
    """Start an upgrade once this install's files have changed, and have stopped changing."""
    seen = tried = this_build()
    while True:
        time.sleep(_POLL)
        before, seen = seen, read_build()
        if seen == before and seen != tried and seen.id != this_build().id:
            try:
                subprocess.run(module_command("nightcrew.service.succession"), cwd=home.path)
            except OSError:  # The install's Python is not back yet.
                continue
            tried = seen
