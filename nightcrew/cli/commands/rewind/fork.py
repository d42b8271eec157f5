"""Commands that go back to a checkpoint, or live a run again."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nightcrew.cli.arguments import By, Json, RunId, TaskId
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.text import count

if TYPE_CHECKING:
    from nightcrew.core.state.past import Past
    from nightcrew.journal.store import Journal

Checkpoint = Annotated[
    str, Argument(metavar="TASK@N", help="The end of the task's turn N. 0 is its start.")
]


def checkout(
    run: RunId,
    checkpoint: Checkpoint,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Write out a task's files as they stood at a checkpoint."""
    from nightcrew.cli.session import Session
    from nightcrew.rewind.checkout import check_out

    session = Session()
    past = _rewind(session.journal, run, checkpoint, "checked out")
    files = check_out(session.home, session.journal, past, folder := folder.absolute())
    say(f"{folder} holds the {count(files, 'file')} of {past.checkpoint}.")
    if past.task.files.left_out:
        say(f"No snapshot could hold: {'; '.join(past.task.files.left_out)}", "yellow")
    if as_json:
        where = {"run": run, "checkpoint": str(past.checkpoint), "folder": str(folder)}
        print_json({**where, "files": files})


def fork(
    run: RunId,
    checkpoint: Checkpoint,
    id: Annotated[str | None, Option(metavar="NEW", help="Default: RUN-fork-1.")] = None,
    message: Annotated[str | None, Option(metavar="TEXT", help="Tell the coder this.")] = None,
    brief: Annotated[str | None, Option(metavar="TEXT", help="Replace the brief.")] = None,
    result: Annotated[
        str | None, Option(metavar="TEXT", help="Replace the result of turn N's tool call.")
    ] = None,
    call: Annotated[
        int | None, Option(metavar="K", help="Which call, if the turn made several.")
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="Use this model, or those of this settings file."),
    ] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Start a new run from a checkpoint, with one thing amended. The original is untouched."""
    from nightcrew.cli.session import Session
    from nightcrew.core.approvals.commands import BaseCommand
    from nightcrew.core.validation import validate
    from nightcrew.doctor import preflight
    from nightcrew.intake.commands import wake_run
    from nightcrew.rewind import forks
    from nightcrew.rewind.amendments import Amendment
    from nightcrew.service.session import login
    from nightcrew.views.report.cards import run_argument
    from nightcrew.views.status import view_run

    given = {"message": message, "brief": brief, "result": result, "call": call, "model": model}
    amendment = validate(Amendment, given, "fork")
    by = validate(BaseCommand, {"by": by}, "fork").by or login()
    session = Session()
    journal = session.journal
    past = _rewind(journal, run, checkpoint, "forked")
    planned = forks.plan_fork(journal, past, amendment, os.environ)
    id = forks.free_id(journal, past.run) if id is None else id
    forks.check_room(journal, planned, id, os.environ)
    if session.embedded:
        preflight.check_sandbox(planned.pins)
        held = session.hand_over(id, planned.pins, path=True)
        preflight.check_keys(planned.pins, {**held, **os.environ})
    session.expect_run(id)
    forked = forks.open_fork(journal, id, planned, by, session.via)
    say(f"Run {id} carries on from {past.checkpoint} of {run}.")
    if past.run.settings.effects:
        say("A fork performs no effects.", "yellow")
    if forked.settings.deliver != past.run.settings.deliver:
        say("It stands on other tasks' work, so it is delivered as a branch.", "yellow")
    wake_run(session, id, "resume")  # Like `resume`, it hands the service this PATH.
    name = run_argument(forked)
    say(f"`nightcrew wait {name}` follows it, and `nightcrew futures {name}` compares.", "dim")
    print_json(view_run(journal.run(id), session.home)) if as_json else print(id)


def futures(
    run: Annotated[str, Argument(metavar="FORK", help="The fork's id.")], as_json: Json = False
) -> None:
    """Show a fork beside its original: turns, spend, outcome and diff."""
    from nightcrew.cli.session import Session
    from nightcrew.rewind.futures import futures, side_by_side

    session = Session()
    view = futures(session.home, session.journal, session.journal.run(run))
    print_json(view) if as_json else show(side_by_side(view))


def replay(
    run: Annotated[str, Argument(metavar="RUN|FILE", help="A run's id, or a bottle.")],
    pinned_prompts: Annotated[
        bool, Option("--pinned-prompts", help="Use the run's own prompts, not today's.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Live a run again from its record, with no provider and no effects. Exit 1 if it differs."""
    from nightcrew.cli.replay_process import replay_apart
    from nightcrew.cli.session import Session
    from nightcrew.rewind.replay_results import Replaying, replayed_page

    session = Session()
    looks_like_a_path = os.path.lexists(run) or "/" in run or run.endswith((".json", ".bottle"))
    if looks_like_a_path and not session.journal.find(run):
        asked = Replaying(file=run)
    else:
        session.journal.run(run).check_unpruned("replayed")
        asked = Replaying(file=str(session.home.journal), run=run)
    found = replay_apart(asked.but(pinned_prompts=pinned_prompts), session.home.shared)
    print_json(found) if as_json else show(replayed_page(found))
    raise Exit(0 if found.same else 1)


def bottle(
    run: RunId,
    task: TaskId,
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it, as JSON.")],
    as_json: Json = False,
) -> None:
    """Write one task's incident to a file that `replay` can run on any machine."""
    from nightcrew.cli.session import Session
    from nightcrew.core.approvals.decisions import find_task
    from nightcrew.rewind.bottle_contents import fill_bottle
    from nightcrew.rewind.bottles import write_bottle
    from nightcrew.service.embedded.control import ask
    from nightcrew.service.embedded.record import Question
    from nightcrew.workspace.secrets import secrets_of

    session = Session()
    current = session.journal.run(run)
    current.check_unpruned("bottled")
    held = ask(session.home, Question(run=run))
    variables = os.environ | (held.variables if held else {})
    secrets = secrets_of(current.pins, variables)
    filled = fill_bottle(session.journal, current, find_task(current, task), secrets)
    size = write_bottle(file, filled)
    say(f"Wrote {file}, in which {filled.ending}")
    say(
        "Secrets are masked. It holds the code that the agents read, so look before sharing.", "dim"
    )
    if as_json:
        print_json({"run": run, "task": task, "file": str(file.absolute()), "bytes": size})


def _rewind(journal: "Journal", id: str, checkpoint: str, to_be: str) -> "Past":
    from nightcrew.core.state.checkpoints import find_checkpoint
    from nightcrew.core.state.past import rewind

    run = journal.run(id)
    run.check_unpruned(to_be)
    return rewind(run, journal.records(id), find_checkpoint(run, checkpoint))
