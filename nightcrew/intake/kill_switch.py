"""Stopping everything, for `stop --all` and the page's Stop all."""

from typing import NamedTuple

from nightcrew.core.errors import Problem
from nightcrew.intake.commands import submit_to_each
from nightcrew.journal.schedules import pause_all
from nightcrew.service.session import BaseSession


class Stopped(NamedTuple):
    schedules: list[str]
    runs: list[str]
    problems: list[str]


def stop_everything(session: BaseSession, by: str) -> Stopped:
    """It gets past whatever it cannot stop. No run is woken, since workers poll the journal."""
    schedules, problems = [], []
    try:
        schedules = pause_all(session.journal, by)
    except Problem as problem:
        problems.append(str(problem))
    runs = submit_to_each(session, session.journal.run_ids(finished=0), "stop", by, problems)
    return Stopped(schedules, runs, problems)
