"""Show the state of a run and its tasks, or list the runs."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show, warn
from nightcrew.core.state.run import Run
from nightcrew.schedules.status import schedule_warnings
from nightcrew.views.document import Block, Commands, Heading, Paragraph, Table
from nightcrew.views.report.bill import cost
from nightcrew.views.report.cards import pause_notice
from nightcrew.views.report.following import pull_lines
from nightcrew.views.report.progress import task_table
from nightcrew.views.report.report import headline
from nightcrew.views.shelf import next_step
from nightcrew.views.status import RunView, view_run

_FINISHED_SHOWN = 20


def command(
    run: Annotated[str | None, Argument(help="The run's id. Default: list the runs.")] = None,
    every: Annotated[bool, Option("--all", help="List older finished runs too.")] = False,
    as_json: Json = False,
) -> None:
    session = Session()
    if run is not None:
        view = view_run(current := session.journal.run(run), session.home)
        session.warn_if_down(current)
        if as_json:
            return print_json(view)
        notes = [view.reason] if view.reason and not current.paused else []
        notes += [f"Request {r.id}: {r.summary}\nnightcrew inbox {r.id}" for r in view.requests]
        notes += [f"Ignored `{each.signal}`: {each.reason}" for each in view.ignored]
        head = Heading(headline(current), 1)
        page = [head, task_table(current), *pull_lines(current), *pause_notice(current)]
        return show([*page, *map(Paragraph, notes), *_endings(current)])
    warn(*schedule_warnings(session))
    ids = session.journal.run_ids(None if every else _FINISHED_SHOWN)
    runs = list(map(session.journal.run, ids))
    session.warn_if_down(*runs)
    views = [view_run(each, session.home) for each in runs]
    if as_json:
        return print_json(views)
    if not views:
        return say('There are no runs yet. Start one: nightcrew run "fix X"')
    rows = [
        [
            view.id,
            view.status,
            _done(view),
            cost(view.spent),
            f"{view.started.astimezone():%Y-%m-%d %H:%M}",
            view.repo,
        ]
        for view in views
    ]
    return show([Table(["Run", "Status", "Done", "Cost", "Started", "Repository"], rows)])


def _endings(run: Run) -> Iterator[Block]:
    """What the table has no room for: each answer, and the way off the shelf."""
    for task in run.backlog:
        if task.answer:
            yield Heading(f"The answer of {task.id}", 3)
            yield Paragraph(task.answer)
    if steps := [step for task in run.backlog if (step := next_step(run, task))]:
        yield Heading("To take a task off the shelf", 3)
        yield Commands([(step.command, step.purpose) for step in steps])


def _done(view: RunView) -> str:
    statuses = [task.status for task in view.tasks]
    answered = f", {n} answered" if (n := statuses.count("answered")) else ""
    return f"{statuses.count('done')}/{len(statuses)}{answered}"
