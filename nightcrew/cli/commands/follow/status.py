"""Show the state of a run and its tasks, or list the runs."""

from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show, warn
from nightcrew.schedules.status import schedule_warnings
from nightcrew.views.document import Heading, Paragraph, Table
from nightcrew.views.report.bill import cost
from nightcrew.views.report.progress import task_table
from nightcrew.views.report.report import headline, pause_notice
from nightcrew.views.status import view_run

_FINISHED_SHOWN = 20


def command(
    run: Annotated[str | None, Argument(help="The run's id. Default: list the runs.")] = None,
    every: Annotated[bool, Option("--all", help="List older finished runs too.")] = False,
    as_json: Json = False,
) -> None:
    session = Session()
    if run is not None:
        view = view_run(current := session.journal.run(run), session.home)
        session.warn_if_down([view.status])
        if as_json:
            return print_json(view)
        notes = [view.reason] if view.reason and not current.paused else []
        notes += [f"Request {r.id}: {r.summary}\nnightcrew inbox {r.id}" for r in view.requests]
        notes += [f"Ignored `{each.signal}`: {each.reason}" for each in view.ignored]
        head = Heading(headline(current), 1)
        return show([head, task_table(current), *pause_notice(current), *map(Paragraph, notes)])
    warn(*schedule_warnings(session))
    ids = session.journal.run_ids(None if every else _FINISHED_SHOWN)
    views = [view_run(session.journal.run(id), session.home) for id in ids]
    session.warn_if_down([view.status for view in views])
    if as_json:
        return print_json(views)
    if not views:
        return say('There are no runs yet. Start one: nightcrew run "fix X"')
    rows = [
        [
            view.id,
            view.status,
            f"{sum(task.status == 'done' for task in view.tasks)}/{len(view.tasks)}",
            cost(view.spent),
            f"{view.started.astimezone():%Y-%m-%d %H:%M}",
            view.repo,
        ]
        for view in views
    ]
    return show([Table(["Run", "Status", "Done", "Cost", "Started", "Repository"], rows)])
