"""The commands that look after the journal: copying it, and dropping the bodies of old runs."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count


def backup(file: Annotated[Path, Argument(metavar="FILE", help="A new file.")]) -> None:
    """Copy the journal as it stands, even while runs work."""
    from nightcrew.cli.session import Session
    from nightcrew.journal.db.sqlite import copy_to

    session = Session()
    if session.home.shared:
        raise BadInput("The journal is on Postgres (NIGHTCREW_JOURNAL). Back it up with pg_dump.")
    with session.journal.read() as connection:
        copy_to(connection, file)
    say(f"Wrote {file}, with {count(len(session.journal.run_ids()), 'run')}.")


def prune(
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="These runs, whatever their age.")
    ] = None,
    older_than: Annotated[
        str | None, Option(metavar="DURATION", help='Runs that ended this long ago, such as "30d".')
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    force: Annotated[
        bool, Option("--force", help="Also drop unfinished work that can go on no branch.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Drop the conversations, output and files of ended runs. Their audit and totals stay.

    Unfinished work is put on a branch first. Alone, it prunes the runs whose own
    `retention.bodies` has passed.
    """
    from rich.filesize import decimal

    from nightcrew.cli.session import Session
    from nightcrew.journal import pruning
    from nightcrew.service.embedded.control import ask
    from nightcrew.service.embedded.record import Question
    from nightcrew.service.retention import Pruner

    if runs and older_than is not None:
        raise BadInput("Name runs, or give --older-than, but not both.")
    session = Session()
    journal = session.journal
    if runs:
        named = [journal.run(id) for id in dict.fromkeys(runs)]
        if live := next((run for run in named if not (run.prunable or run.pruned)), None):
            state = "still sending notifications" if live.finished else live.status
            raise BadInput(f"Run {live.id} is {state}, and only a finished run can be pruned.")
        ids = [run.id for run in named if not run.pruned]
    elif older_than is not None:
        ids = pruning.ended_before(journal, journal.now() - _seconds(older_than))
    else:
        ids = pruning.expired(journal, journal.now())

    def variables(run: str) -> dict[str, str]:
        held = ask(session.home, Question(run=run))  # So that its secrets stay off a branch.
        return os.environ | (held.variables if held else {})

    pruner = Pruner(session.home, journal, variables, dry_run, force)
    done = pruner.prune(ids)
    for branch in pruner.branches:
        say(f"{'Would put' if dry_run else 'Put'} unfinished work on {branch}.")
    for id, reason in pruner.kept.items():
        say(
            f"Run {id} is kept. {reason}\n`nightcrew checkout` writes out a task's files, and "
            f"`nightcrew prune {shlex.quote(id)} --force` gives them up."
        )
    if as_json:
        sizes = {"runs": done.runs, "bodies": done.bodies, "bytes": done.size}
        print_json(sizes | {"branches": pruner.branches, "kept": pruner.kept})
    elif done.runs:
        print("\n".join(done.runs))
        verb = "Would prune" if dry_run else "Pruned"
        say(f"{verb} {count(len(done.runs), 'run')}: {decimal(done.size)} that no other run needs.")
    elif pruner.kept:
        say("Nothing was pruned.")
    elif runs or older_than:
        say("There is nothing to prune.")
    else:
        say("No run's `retention.bodies` has passed. Name runs, or give --older-than 30d.")
    if runs and pruner.kept:
        raise Exit(1)


def _seconds(written: str) -> float:
    from nightcrew.core.durations import parse_duration

    if not written.strip()[-1:].isalpha():  # Elsewhere that means seconds. Here it would cost all.
        raise BadInput(f'--older-than needs a unit, such as "30d" or "12h". It got {written!r}.')
    try:
        return parse_duration(written)
    except ValueError as error:
        raise BadInput(f"--older-than: {error}.") from None
