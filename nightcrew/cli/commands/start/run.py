"""Commands that start a run or follow one."""

import asyncio
import os
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, echo

from nightcrew.cli.arguments import Config, Json, RunId
from nightcrew.cli.send_command import send_and_confirm
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count, one_line

if TYPE_CHECKING:
    from nightcrew.cli.session import Session
    from nightcrew.core.state.pins import Backlog
    from nightcrew.core.state.run import Run
    from nightcrew.intake.settings_file import LoadedSettings

Brief = Annotated[str | None, Argument(help="One task, in place of those in the settings.")]
Tasks = Annotated[
    Path | None, Option(metavar="FILE", help="Take the tasks from Markdown, TOML or JSON.")
]
Issues = Annotated[
    list[int] | None, Option(metavar="N", min=1, help="Take a GitHub issue. Repeat it for more.")
]
Labels = Annotated[
    list[str] | None, Option(metavar="NAME", help="Take the open issues that have this label.")
]
_TASKS_SHOWN = 30


def run(
    brief: Brief = None,
    config: Config = None,
    tasks: Tasks = None,
    issue: Issues = None,
    label: Labels = None,
    id: Annotated[str | None, Option(metavar="RUN", help="Name the run, or continue one.")] = None,
    detach: Annotated[bool, Option("--detach", help="Return once it has started.")] = False,
    as_json: Json = False,
) -> None:
    """Work through the tasks, and follow until the run ends or needs a person.

    `nightcrew spec` takes the same tasks, shows how they are read, and starts nothing.
    """
    from nightcrew.cli.follow import conclude, follow
    from nightcrew.cli.session import Session
    from nightcrew.core.planning.plans import is_idle
    from nightcrew.intake import new_run
    from nightcrew.views.report.cards import run_argument
    from nightcrew.views.status import view_run

    session, backlog = Session(), backlog_of(brief, tasks, issue, label)
    id = id if id is not None else f"{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(2)}"
    new_run.check_id(id)
    if current := session.journal.find(id):
        _check_unchanged(session, current, config, brief, backlog)
        say(f"Continuing run {id}.")
    else:
        current = begin_run(session, id, _read_settings(config, brief, backlog))
    try:
        if current.paused and not current.stopped:  # Only `resume` undoes the kill switch.
            send_and_confirm(session, id, "resume")
        temporal = None if current.finished else session.wake(id, path=True)
        if temporal and temporal.ui:
            say(f"Temporal's web UI: {temporal.ui}", "dim")
        current = session.journal.run(id)
        if detach:
            say(f"`nightcrew wait {run_argument(current)}` follows it.", "dim")
            print_json(view_run(current, session.home)) if as_json else print(id)
            return
        if temporal and not is_idle(current):
            current = follow(session, id, temporal)
    except KeyboardInterrupt:
        current = session.journal.run(id)
        if not current.finished:
            send_and_confirm(session, id, "pause")
            say(
                "Paused. Turns under way will finish. "
                f"To carry on: nightcrew resume {run_argument(current)}"
            )
            if as_json:
                print_json(view_run(session.journal.run(id), session.home))
            raise Exit(3) from None
    raise Exit(conclude(session, current, as_json))


def begin_run(session: "Session", id: str, written: "LoadedSettings") -> "Run":
    from nightcrew.core.models.aliases import alias_warnings
    from nightcrew.doctor.preflight import preflight
    from nightcrew.intake import forge_checks, new_run
    from nightcrew.service.client import Temporal
    from nightcrew.workspace.git.repository import Repository

    if full := session.home.disk_full():
        raise BadInput(f"{full} Make room, then start the run.")
    pinned = new_run.prepare_run(id, written, os.environ)
    pins = pinned.pins
    if session.embedded:
        variables = {**session.hand_over(id, pins, path=True), **os.environ}
        for warning in preflight(pins, variables) + forge_checks.check_github(pins, variables):
            say(warning, "yellow")
    # A run that is recorded will start, so it must not be recorded by a command that then fails.
    asyncio.run(Temporal.connect(session.home))
    session.expect_run(id)
    started = new_run.open_run(session.journal, id, written, pinned)
    say(f"Run {id} starts from {pins.base} at {pins.commit[:10]}, in {pins.settings.repo}.")
    if pins.backlog:
        _list_tasks(written)
    if Repository(pins.settings.repo, os.environ).has_uncommitted_work():
        say("Your uncommitted work is left alone, and is not part of the run.", "yellow")
    if pins.scripted:
        say("The model is scripted: it gives fixed replies, and is not a real model.", "yellow")
    for warning in alias_warnings(pins):
        say(warning, "yellow")
    if pins.settings.sandbox.kind == "none":
        say("There is no sandbox: the agent's commands can do anything that you can.", "yellow")
    return started


def wait(run: RunId, as_json: Json = False) -> None:
    """Follow a run until it ends or needs a person. Ctrl-C leaves it working."""
    from nightcrew.cli.follow import conclude, follow
    from nightcrew.cli.session import Session
    from nightcrew.core.planning.plans import is_idle

    session = Session()
    current = session.journal.run(run)
    if not is_idle(current):
        current = follow(session, run, session.wake(run))
    raise Exit(conclude(session, current, as_json))


def spec(
    brief: Brief = None,
    config: Config = None,
    tasks: Tasks = None,
    issue: Issues = None,
    label: Labels = None,
    as_json: Json = True,
) -> None:
    """Check the settings, and print them as the input of the `Run` workflow. Always JSON."""
    from nightcrew.doctor.findings import special_spaces

    written = _read_settings(config, brief, backlog_of(brief, tasks, issue, label))
    for mistake in special_spaces(written.settings):
        say(str(mistake), "yellow")
    echo(written.json.encode())  # JSON is UTF-8, whatever the locale.


def demo() -> None:
    """See a night in a minute, with a scripted model and no key."""
    from nightcrew.cli.demo import run_demo

    raise Exit(run_demo())


def backlog_of(
    brief: str | None, file: Path | None, issues: list[int] | None, labels: list[str] | None
) -> "Backlog | None":
    from nightcrew.core.state.pins import Backlog

    if not (file or issues or labels):
        if brief and brief.endswith((".md", ".toml", ".json")) and os.path.isfile(brief):  # noqa: PTH113 - Path raises on a long name.
            raise BadInput(f"{brief} is a file, and not a brief. Did you mean --tasks {brief}?")
        return None
    if brief is not None:
        raise BadInput(
            f"`{one_line(brief, 40)}` is read as a brief, which cannot go with a backlog. Give "
            "--issue before each number, and put a name that has spaces in quotes."
        )
    if not all(label.strip() for label in labels or ()):
        raise BadInput("--label needs a name. An empty one would take every open issue.")
    return Backlog(
        file=os.path.abspath(file) if file else None,  # noqa: PTH100 - a link is not followed.
        issues=tuple(dict.fromkeys(issues or ())),
        labels=tuple(dict.fromkeys(labels or ())),
    )


def _read_settings(
    config: Path | None, brief: str | None, backlog: "Backlog | None"
) -> "LoadedSettings":
    from nightcrew.intake.backlog.sources import with_backlog
    from nightcrew.intake.settings_file import from_file, settings_file

    written = from_file(settings_file(config), brief)
    if backlog is None:
        return written
    return with_backlog(written, backlog, os.environ, lambda remark: say(remark, "yellow"))


def _check_unchanged(
    session: "Session", run: "Run", config: Path | None, brief: str | None, given: "Backlog | None"
) -> None:
    from nightcrew.intake import new_run
    from nightcrew.intake.backlog import sources
    from nightcrew.intake.settings_file import find_settings

    sources.check_same_backlog(run, given)
    if config or brief is not None or find_settings(Path.cwd()):
        written = _read_settings(config, brief, None)
        written = sources.reloaded(written, run) if brief is None else written
        new_run.check_same(session.journal, run, written)


def _list_tasks(written: "LoadedSettings") -> None:
    """So that a backlog that was misread shows at once."""
    tasks = written.settings.tasks
    say(f"It has {count(len(tasks), 'task')}:")
    for task in tasks[:_TASKS_SHOWN]:
        after = f" (after {', '.join(task.after)})" if task.after else ""
        say(f"  {task.id}{after}: {one_line(task.brief.strip().splitlines()[0], 60)}", "dim")
    if len(tasks) > _TASKS_SHOWN:
        say(f"  and {len(tasks) - _TASKS_SHOWN:,} more", "dim")
