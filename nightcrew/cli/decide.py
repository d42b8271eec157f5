"""Commands that carry a person's word. Each returns once the word is in the journal."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Config, Json, Reload, RunId, TaskId
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput, Unavailable

if TYPE_CHECKING:
    from nightcrew.cli.session import Session
    from nightcrew.intake.pinning import Pinned

RequestId = Annotated[str, Argument(metavar="REQUEST", help="An id from `nightcrew inbox`.")]
_SETS_WORK_GOING = ("resume", "retry")


def approve(request: RequestId, by: By = None, as_json: Json = False) -> None:
    """Say yes to a request."""
    _command(None, "approve", as_json, request=request, by=by)


def reject(
    request: RequestId,
    reason: Annotated[str, Option(metavar="TEXT", help="Why not.")],
    by: By = None,
    as_json: Json = False,
) -> None:
    """Say no to a request."""
    _command(None, "reject", as_json, request=request, reason=reason, by=by)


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
    """Take a task off the shelf, to carry on where it stood."""
    _command(run, "retry", as_json, reload, config, task=task, by=by)


def pause(run: RunId, by: By = None, as_json: Json = False) -> None:
    """Rest a run at each task's next turn boundary."""
    _command(run, "pause", as_json, by=by)


def resume(
    run: RunId, reload: Reload = False, config: Config = None, by: By = None, as_json: Json = False
) -> None:
    """Carry on with a paused run, and let its waiting tasks try again."""
    _command(run, "resume", as_json, reload, config, by=by)


def speak(
    session: "Session", id: str, name: str, pinned: "Pinned | None" = None, /, **fields: object
) -> None:
    """Record a word, with new settings if there are any, or refuse it and record only that."""
    from nightcrew.core.words import decide, parse_word
    from nightcrew.intake.opening import reconfigure
    from nightcrew.journal.hearing import hear

    payload = {"by": _login()} | {key: value for key, value in fields.items() if value is not None}
    word, pins = parse_word(name, payload), pinned.pins if pinned else session.journal.run(id).pins
    # A worker may act on the word at once, so it must have the key first.
    session.hand_over(id, pins, path=name in _SETS_WORK_GOING)
    changes = None
    with session.journal.write() as tx:
        if pinned:
            decide(tx.run(id), word)
            changes = reconfigure(tx, id, pinned)
        refusal = hear(tx, id, name, payload, via="cli")
    if refusal:
        raise BadInput(refusal)
    if changes is not None:
        say("\n  ".join(["Reloaded the settings:", *(changes or ["nothing changed"])]))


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
    from nightcrew.views.cards import run_argument
    from nightcrew.views.status import view_run

    if config and not reload:
        raise BadInput("--config is read only together with --reload-config.")
    session = Session()
    journal = session.journal
    run = journal.run_of_request(str(fields["request"])) if id is None else journal.run(id)
    pinned = opening.reload_settings(journal, run, config, os.environ) if reload else None
    if pinned and session.embedded:
        opening.check_sandbox(pinned.pins)
    speak(session, run.id, name, pinned, **fields)
    try:
        session.wake(run.id, path=name in _SETS_WORK_GOING)
    except Unavailable as error:
        say(f"{error}\nYour word is recorded all the same.", "yellow")
    say(f"Recorded. `nightcrew wait {run_argument(run)}` follows what comes of it.")
    if as_json:
        print_json(view_run(journal.run(run.id), session.home))


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
