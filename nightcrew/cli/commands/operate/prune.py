"""Delete the conversations, output and files of finished runs. Their audit and totals stay.

Unfinished work is saved on a branch first.

With no arguments, it prunes the runs that are older than their `retention.bodies` setting.
It ends by showing what takes the space.
"""

import shlex
from typing import Annotated

from rich.filesize import decimal
from typer import Argument, Exit, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.durations import parse_duration_option
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count
from nightcrew.host.programs import programs_folder
from nightcrew.journal import pruning
from nightcrew.service.disk_space import space_used
from nightcrew.service.retention import Pruner
from nightcrew.workspace.setup.results import kept_results


def command(
    runs: Annotated[
        list[str] | None, Argument(metavar="RUN", help="Prune these, whatever their age.")
    ] = None,
    older_than: Annotated[
        str | None, Option(metavar="DURATION", help="Prune runs older than this, such as 30d.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be pruned.")] = False,
    force: Annotated[
        bool, Option("--force", help="Also delete unfinished work that cannot be put on a branch.")
    ] = False,
    setups: Annotated[
        bool, Option("--setups", help="Also empty the setup cache, so that `setup` runs anew.")
    ] = False,
    as_json: Json = False,
) -> None:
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
    pruner = Pruner(session.home, journal, session.variables_of, dry_run, force)
    done = pruner.prune(ids)
    for branch in pruner.branches:
        say(f"{'Would put' if dry_run else 'Put'} unfinished work on {branch}.")
    for id, reason in pruner.kept.items():
        say(
            f"Run {id} is kept. {reason}\nSave a task's files with `nightcrew checkout`, or "
            f"delete them with `nightcrew prune {shlex.quote(id)} --force`."
        )
    emptied = _empty_setup_cache(session, dry_run) if setups else 0
    space = space_used(session.home)
    if as_json:
        sizes = {"runs": done.runs, "bodies": done.bodies, "bytes": done.size, "setups": emptied}
        print_json(sizes | {"branches": pruner.branches, "kept": pruner.kept, "space": space})
    elif done.runs:
        print("\n".join(done.runs))
        verb = "Would prune" if dry_run else "Pruned"
        say(f"{verb} {count(len(done.runs), 'run')}: {decimal(done.size)} that no other run needs.")
    elif pruner.kept:
        say("Nothing was pruned.")
    elif runs or older_than:
        say("There is nothing to prune.")
    elif not setups:
        say("No run is due by a `retention.bodies`. Name runs, or give --older-than 30d.")
    if not as_json:
        say(f"Space used in {session.home.path}, and by programs in {programs_folder()}:")
        for part in sorted(filter(space.get, space), key=lambda part: -space[part]):
            say(f"{decimal(space[part]):>10}  {part}")
    if runs and pruner.kept:
        raise Exit(1)


def _empty_setup_cache(session: Session, dry_run: bool) -> int:
    results = kept_results(session.home.folder("caches"))
    for file in () if dry_run else results:
        file.unlink(missing_ok=True)
    verb = "Would delete" if dry_run else "Deleted"
    say(f"{verb} {count(len(results), 'cached result')} of `setup`.")
    return len(results)


def _seconds(written: str) -> float:
    if not written.strip()[-1:].isalpha():  # A bare 30 would mean seconds, and prune everything.
        raise BadInput(f'--older-than needs a unit, such as "30d" or "12h". It got {written!r}.')
    return parse_duration_option("--older-than", written)
