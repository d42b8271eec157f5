"""Commands that carry a person's word. Each returns once the word is in the journal."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Config, Json, Reload, RunId, TaskId
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput, Problem

if TYPE_CHECKING:
    from nightcrew.cli.session import Session
    from nightcrew.intake.pinning import Pinned

RequestId = Annotated[str, Argument(metavar="REQUEST", help="An id from `nightcrew inbox`.")]


def approve(
    requests: Annotated[
        list[str], Argument(metavar="REQUEST...", help="Ids from `nightcrew inbox`.")
    ],
    by: By = None,
    as_json: Json = False,
) -> None:
    """Say yes to requests. One that is refused does not hold back the others."""
    from nightcrew.cli.session import Session

    session, runs, refusals = Session(), [], []
    for request in requests:
        try:
            id = session.journal.run_of_request(request).id
            speak(session, id, "approve", request=request, by=by)
            say(f"Approved {request}.")
            runs.append(id)
        except BadInput as refusal:
            refusals.append(str(refusal))
    for id in dict.fromkeys(runs):
        _pass_on(session, id, "approve", as_json)
    if refusals:
        raise BadInput("\n".join(refusals))


def reject(
    request: RequestId,
    reason: Annotated[str, Option(metavar="TEXT", help="Why not. The coder is told.")],
    final: Annotated[bool, Option("--final", help="For good: nobody tries again.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Say no to a request."""
    _command(None, "reject", as_json, request=request, reason=reason, final=final, by=by)


def top_up(
    run: RunId,
    usd: float | None = None,
    tokens: int | None = None,
    turns: int | None = None,
    tool_calls: int | None = None,
    time: Annotated[str | None, Option(metavar="DURATION")] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Add to a run's budget, and to any of its task, role or day budgets that has run out."""
    amounts = {"usd": usd, "tokens": tokens, "turns": turns, "tool_calls": tool_calls, "time": time}
    _command(run, "top_up", as_json, False, None, by=by, **amounts)


def retry(
    run: RunId,
    task: TaskId,
    reload: Reload = False,
    config: Config = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Take a task off the shelf, to carry on where it stood. TASK may name a failed effect."""
    _command(run, "retry", as_json, reload, config, task=task, by=by)


def pause(run: RunId, by: By = None, as_json: Json = False) -> None:
    """Rest a run at each task's next turn boundary."""
    _command(run, "pause", as_json, by=by)


def resume(
    run: RunId, reload: Reload = False, config: Config = None, by: By = None, as_json: Json = False
) -> None:
    """Carry on with a paused or stopped run, and let its waiting tasks try again."""
    _command(run, "resume", as_json, reload, config, by=by)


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
    _command(run, "steer", as_json, task=task, message=text, by=by)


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
    _command(run, "add", as_json, id=id, brief=brief, after=after, by=by)


def drop(run: RunId, task: TaskId, by: By = None, as_json: Json = False) -> None:
    """Skip a task. Its work is kept, and `retry` brings it back."""
    _command(run, "drop", as_json, task=task, by=by)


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
            speak(session, id, "stop", by=by)  # Workers read this in the journal, twice a second.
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


def speak(
    session: "Session", id: str, name: str, pinned: "Pinned | None" = None, /, **fields: object
) -> None:
    from nightcrew.intake.speaking import record_word

    changes = record_word(session, id, name, fields, pinned)
    if changes is not None:
        say("\n  ".join(["Reloaded the settings:", *(changes or ["nothing changed"])]))


def _review_of(id: str, task: str) -> str:
    from nightcrew.cli.session import Session
    from nightcrew.core.decisions import find_task
    from nightcrew.github.reviews import review_message

    run = (session := Session()).journal.run(id)
    variables = {**session.hand_over(id, run.pins, path=False), **os.environ}
    say(message := review_message(run, find_task(run, task), variables), "dim")
    return message


def _command(
    id: str | None,
    name: str,
    as_json: bool,
    reload: bool = False,
    config: Path | None = None,
    /,
    **fields: object,
) -> None:
    from nightcrew.cli.session import Session
    from nightcrew.intake import opening

    if config and not reload:
        raise BadInput("--config is read only together with --reload-config.")
    session = Session()
    journal = session.journal
    run = journal.run_of_request(str(fields["request"])) if id is None else journal.run(id)
    pinned = opening.reload_settings(journal, run, config, os.environ) if reload else None
    if pinned and session.embedded:
        opening.check_sandbox(pinned.pins)
    speak(session, run.id, name, pinned, **fields)
    _pass_on(session, run.id, name, as_json)


def _pass_on(session: "Session", id: str, name: str, as_json: bool) -> None:
    from nightcrew.intake.speaking import pass_on
    from nightcrew.views.cards import run_argument
    from nightcrew.views.status import view_run

    pass_on(session, id, name)
    run = session.journal.run(id)
    if run.paused:
        say(
            f"Recorded. The run is {run.status}: `nightcrew resume {run_argument(run)}` carries on."
        )
    else:
        say(f"Recorded. `nightcrew wait {run_argument(run)}` follows what comes of it.")
    if as_json:
        print_json(view_run(run, session.home))
