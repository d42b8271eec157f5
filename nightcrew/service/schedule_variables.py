"""The variables that the embedded service holds for a schedule, in memory only, as for a run."""

from nightcrew.core.schedules.schedule import Schedule
from nightcrew.host.home import Home
from nightcrew.journal.schedules import all_schedules
from nightcrew.service.embedded.control import ask
from nightcrew.service.embedded.record import Question
from nightcrew.service.session import BaseSession, set_variables, toolchain_variables


def variables_key(name: str) -> str:
    """The schedule's key in place of a run's id, which never has a line break."""
    return f"schedule\n{name}"


def held_variables(home: Home, name: str) -> dict[str, str] | None:
    """None if the service is down."""
    answer = ask(home, Question(run=variables_key(name)))
    return answer.variables if answer else None


def send_variables(home: Home, schedule: Schedule) -> None:
    values = set_variables(schedule.variables) | toolchain_variables()
    ask(home, Question(run=variables_key(schedule.name), hand=values))


def send_all_variables(session: BaseSession) -> None:
    """The service loses them when it restarts. Warns of each secret that is still missing."""
    unfinished = list(map(session.journal.run, session.journal.run_ids(finished=0)))
    for schedule in all_schedules(session.journal):
        send_variables(session.home, schedule)
        for run in unfinished:
            if run.schedule == schedule.name:
                pass_to_run(session.home, schedule.name, run.id)
        has = held_variables(session.home, schedule.name) or {}
        if lacking := [name for name in schedule.needs if name not in has]:
            session.warn(
                f"Schedule {schedule.name} needs {', '.join(lacking)}. Export it, and run "
                "`nightcrew up` again."
            )


def pass_to_run(home: Home, name: str, run: str) -> None:
    ask(home, Question(run=run, offer=held_variables(home, name)))
