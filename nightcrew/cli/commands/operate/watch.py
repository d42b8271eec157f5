"""Turn each newly labelled issue into a task, until `schedule remove`."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Option

from nightcrew.cli.arguments import Config, Json
from nightcrew.cli.begin_run import backlog_of
from nightcrew.cli.commands.operate.schedule import print_state, save
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import say, say_list
from nightcrew.core.errors import BadInput
from nightcrew.core.schedules.schedule import Schedule
from nightcrew.core.text import count, first_line, one_line
from nightcrew.journal.schedules import ScheduleStore
from nightcrew.schedules.creation import check_watch, new_watch
from nightcrew.schedules.survey import Survey

_MOST_SHOWN = 20


def command(
    label: Annotated[
        list[str],
        Option(metavar="NAME", help="The label. It counts if someone with write access set it."),
    ],
    every: Annotated[
        str | None,
        Option(metavar="DURATION", help="How often to look. Default: `follow.every`, or 2m."),
    ] = None,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="The schedule's name. Default: watch-LABEL."),
    ] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    session, backlog = Session(), backlog_of(None, None, None, label)
    assert backlog
    watch = new_watch(name, every, config, backlog)
    if old := session.journal.ask(lambda connection: ScheduleStore(connection).find(watch.name)):
        _check_same(old, watch)
        watch = old.but(every=watch.every) if every else old
    watch, found = check_watch(session, watch)
    watch = asyncio.run(save(session, watch, may_exist=old is not None))
    labelled = one_line(" and ".join(watch.labels), 200)
    say(
        f"Schedule {watch.name} {'already watches' if old else 'watches'} "
        f"{found.loaded.settings.forge.repository} for issues labelled {labelled}."
    )
    _print_issues(found)
    print_state(session, watch, as_json)
    say(f"To see what it does: nightcrew schedule list {watch.name}", "dim")
    say(f"To end it: nightcrew schedule remove {watch.name}", "dim")


def _check_same(old: Schedule, new: Schedule) -> None:
    if old.backlog != new.backlog or Path(old.config).resolve() != Path(new.config).resolve():
        raise BadInput(
            f"Schedule {old.name} exists, with other labels or settings ({old.config}). Give "
            f"another --name, or first: nightcrew schedule remove {old.name}"
        )


def _print_issues(found: Survey) -> None:
    lines = [f"{task.id} will be worked: {one_line(first_line(task.brief))}" for task in found.new]
    lines += [f"{task.task} will go on in run {task.run}." for task, _ in found.relabelled]
    lines += [f"{id}: {one_line(why, 300)}" for id, why in found.left_out.items()]
    say(f"{count(len(lines), 'open issue')} now:" if lines else "No open issue is labelled so now.")
    say_list(lines, _MOST_SHOWN)
    for task, gone in found.unwanted:
        say(f"{task.task} will be dropped from run {task.run}, as the issue {gone}.")
