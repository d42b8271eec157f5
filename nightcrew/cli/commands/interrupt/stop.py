"""Commands that interrupt a run. Each returns once the word is in the journal."""

import os
from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Config, Json, Reload, RunId, TaskId
from nightcrew.cli.send_command import send_and_confirm, send_command
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput, Problem


def pause(run: RunId, by: By = None, as_json: Json = False) -> None:
    """Rest a run at each task's next turn boundary."""
    send_command(run, "pause", as_json, by=by)


def resume(
    run: RunId, reload: Reload = False, config: Config = None, by: By = None, as_json: Json = False
) -> None:
    """Carry on with a paused or stopped run, and let its waiting tasks try again."""
    send_command(run, "resume", as_json, reload, config, by=by)


def steer(
    run: RunId,
    task: TaskId,
    text: Annotated[str | None, Argument(help="What to tell the coder.")] = None,
    from_pr: Annotated[
        bool, Option("--from-pr", help="Pass on the new review comments of its pull request.")
    ] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Add your message to a task's conversation. A done or shelved task is reopened."""
    if from_pr:
        text = "\n\n".join(filter(None, [_review_of(run, task), text]))
    elif text is None:
        raise BadInput("Give your message as TEXT, or --from-pr.")
    send_command(run, "steer", as_json, task=task, message=text, by=by)


def add(
    run: RunId,
    brief: Annotated[str, Argument(help="What to do.")],
    id: Annotated[
        str | None, Option(metavar="TASK", help="Default: the brief's first words.")
    ] = None,
    after: Annotated[
        list[str] | None, Option(metavar="TASK", help="A task whose work it builds on.")
    ] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Add a task to a run, even one that has finished."""
    send_command(run, "add", as_json, id=id, brief=brief, after=after, by=by)


def drop(run: RunId, task: TaskId, by: By = None, as_json: Json = False) -> None:
    """Skip a task. Its work is kept, and `retry` brings it back."""
    send_command(run, "drop", as_json, task=task, by=by)


def stop(
    run: Annotated[str | None, Argument(help="The run's id.")] = None,
    every: Annotated[bool, Option("--all", help="Every unfinished run and schedule.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """The kill switch: cut what is in flight. It needs no Temporal, and `resume` carries on."""
    from nightcrew.cli.session import Session
    from nightcrew.journal.schedules import pause_all
    from nightcrew.service.session import login
    from nightcrew.views.status import view_run

    if every == (run is not None):
        raise BadInput("Name one run, or give --all.")
    session, stopped, problems = Session(), [], []
    try:
        for name in pause_all(session.journal, by or login()) if every else ():
            say(f"Paused schedule {name}. `nightcrew schedule resume {name}` undoes that.")
    except Problem as problem:
        problems.append(str(problem))
    for id in session.journal.run_ids(finished=0) if run is None else [run]:
        try:
            send_and_confirm(
                session, id, "stop", by=by
            )  # Workers read this in the journal, twice a second.
            stopped.append(view_run(session.journal.run(id), session.home))
            say(f"Stopped {id}.")
        except Problem as problem:
            problems.append(str(problem))
    if as_json and (every or stopped):
        print_json(stopped if every else stopped[0])
    if problems:
        raise BadInput("\n".join(problems))
    if stopped:
        return say("`nightcrew resume RUN` carries on.")
    if session.journal.run_ids(1):
        return say(f"No run is unfinished in {session.home.journal}.")
    hint = "Is NIGHTCREW_HOME, or NIGHTCREW_JOURNAL, that of whoever started the run?"
    return say(f"No run was stopped: {session.home.journal} has never held one. {hint}", "yellow")


def _review_of(id: str, task: str) -> str:
    from nightcrew.cli.session import Session
    from nightcrew.core.approvals.decisions import find_task
    from nightcrew.forge.github.reviews import review_message

    run = (session := Session()).journal.run(id)
    variables = {**session.hand_over(id, run.pins, path=False), **os.environ}
    say(message := review_message(run, find_task(run, task), variables), "dim")
    return message
