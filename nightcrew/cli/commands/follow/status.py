"""Commands that only read. They need the journal alone."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import Json, RunId, TaskId
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.text import printable
from nightcrew.views.document import Heading, Output, Paragraph, Table, as_markdown

if TYPE_CHECKING:
    from nightcrew.cli.session import Session

_FINISHED_SHOWN = 20


def status(
    run: Annotated[str | None, Argument(help="Default: list the runs.")] = None,
    every: Annotated[bool, Option("--all", help="List old finished runs too.")] = False,
    as_json: Json = False,
) -> None:
    """Show where a run stands, or list the runs."""
    from nightcrew.cli.session import Session
    from nightcrew.schedules.status import schedule_warnings
    from nightcrew.views.report.bill import cost
    from nightcrew.views.report.progress import task_table
    from nightcrew.views.report.report import headline, resting
    from nightcrew.views.status import view_run

    session = Session()
    if run is not None:
        view = view_run(current := session.journal.run(run), session.home)
        _warn_if_down(session, [view.status])
        if as_json:
            return print_json(view)
        notes = [view.reason] if view.reason and not current.paused else []
        notes += [f"Request {r.id}: {r.summary}\nnightcrew inbox {r.id}" for r in view.requests]
        notes += [f"Ignored `{word.signal}`: {word.reason}" for word in view.ignored]
        head = Heading(headline(current), 1)
        return show([head, task_table(current), *resting(current), *map(Paragraph, notes)])
    for trouble in schedule_warnings(session):
        say(trouble, "yellow")
    ids = session.journal.run_ids(None if every else _FINISHED_SHOWN)
    views = [view_run(session.journal.run(id), session.home) for id in ids]
    _warn_if_down(session, [view.status for view in views])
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
            datetime.strftime(view.started.astimezone(), "%Y-%m-%d %H:%M"),
            view.repo,
        ]
        for view in views
    ]
    return show([Table(["Run", "Status", "Done", "Cost", "Started", "Repository"], rows)])


def report(
    run: RunId,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    as_json: Json = False,
) -> None:
    """The morning page: what is done, what is not and why, the bill, and the next steps."""
    from nightcrew.cli.session import Session
    from nightcrew.views.report.report import report
    from nightcrew.views.status import view_run

    session = Session()
    page = report(session.journal, current := session.journal.run(run))
    _warn_if_down(session, [current.status])
    if as_json:
        view = view_run(current, session.home).model_dump(mode="json")
        print_json(view | {"markdown": as_markdown(page)})
    elif markdown:
        sys.stdout.write(as_markdown(page))
    else:
        show(page)


def diff(run: RunId, task: TaskId, as_json: Json = False) -> None:
    """Show a task's change, finished or not. Piped, it is a patch for `git apply`."""

    from nightcrew.cli.session import Session
    from nightcrew.core.approvals.decisions import find_task
    from nightcrew.views.diff import task_diff
    from nightcrew.workspace.git.changes import readable

    session = Session()
    current = session.journal.run(run)
    patch = task_diff(session.home, session.journal, current, find_task(current, task))
    if as_json:
        print_json({"run": run, "task": task, "diff": patch.decode(errors="replace")})
    elif not patch:
        say(f"Task {task} has changed no file.")
    elif sys.stdout.isatty():
        show([Output(readable(patch), diff=True)])
    else:
        sys.stdout.buffer.write(patch)


def log(
    run: RunId,
    task: Annotated[str | None, Option(metavar="TASK", help="Only this task's events.")] = None,
    as_json: Json = False,
) -> None:
    """Print a run's events, one a line."""
    from nightcrew.cli.session import Session
    from nightcrew.core.approvals.decisions import find_task
    from nightcrew.views import log

    journal = Session().journal
    current = journal.run(run)
    wanted = task and find_task(current, task).id
    for record in journal.records(run):
        if not wanted or getattr(record.event, "task", None) == wanted:
            line = log.as_json(record) if as_json else log.as_line(record)
            if line:
                print(line)


def inbox(
    request: Annotated[str | None, Argument(help="Show this request's card.")] = None,
    as_json: Json = False,
) -> None:
    """List the open requests of all runs, or show one."""
    from nightcrew.cli.session import Session
    from nightcrew.views.report.cards import card
    from nightcrew.views.status import view_request, view_requests

    journal = Session().journal
    if request is not None:
        run = journal.run_of_request(request)
        asked = run.requests[request]
        if not as_json:
            return show(card(journal, run, asked))
        view = view_request(run, asked.opened).model_dump(mode="json")
        answer = asked.closed.answer if asked.closed else None
        return print_json(view | {"answer": answer, "card": as_markdown(card(journal, run, asked))})
    views = [view for id in journal.run_ids(0) for view in view_requests(journal.run(id))]
    if as_json:
        return print_json(views)
    if not views:
        return say("Nothing waits for you.")
    rows = [[view.id, view.run, view.task or "", view.kind, view.summary] for view in views]
    return show([Table(["Request", "Run", "Task", "Kind", ""], rows)])


def audit(
    run: Annotated[str | None, Argument(help="Default: every run.")] = None, as_json: Json = False
) -> None:
    """Show who decided what, when, and on which evidence."""
    from nightcrew.cli.session import Session
    from nightcrew.views.report.audit import audit, describe_entry

    journal = Session().journal
    ids = journal.run_ids() if run is None else [run]
    entries = sorted((e for id in ids for e in audit(journal, journal.run(id))), key=lambda e: e.t)
    if as_json:
        print_json(entries)
    elif entries:
        print(printable("\n".join(map(describe_entry, entries))))
    else:
        say("Nobody has decided anything.")


def _warn_if_down(session: "Session", statuses: list[str]) -> None:
    """The journal alone cannot tell a run at work from one that nothing is working on."""
    if "running" in statuses:
        from nightcrew.service.embedded.control import is_supervised, service_trouble

        if not is_supervised(session.home) and session.embedded:
            say("The service is down, so nothing is at work. To start it: nightcrew up", "yellow")
        elif session.embedded and (trouble := service_trouble(session.home)):
            say(trouble, "yellow")
