"""Delete the branches of work that has landed. Every other branch is kept, with the reason."""

from typing import Annotated

from typer import Argument, Exit, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.clean_branches import Branch, Cleaner
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import Line, print_json, print_lines, say, warn


def command(
    run: Annotated[
        str | None, Argument(metavar="RUN", help="Only this run's. Default: every run's.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be deleted.")] = False,
    as_json: Json = False,
) -> None:
    session = Session()
    cleaner = Cleaner(session, dry_run)
    cleaner.clean(session.journal.run_ids() if run is None else [run])
    deleted, kept, unreachable = cleaner.deleted, cleaner.kept, cleaner.unreachable
    warn(*(f"Cannot list the branches of {place}: {why}" for place, why in unreachable.items()))
    if as_json:
        print_json({"deleted": deleted, "kept": kept, "unreachable": unreachable})
    elif deleted or kept:
        verb = "Would delete" if dry_run else "Deleted"
        print_lines([*(_line(verb, b) for b in deleted), *(_line("Kept", b, "dim") for b in kept)])
    elif not unreachable:
        say("There is no branch to clean.")
    if run is not None and unreachable:
        raise Exit(1)


def _line(verb: str, branch: Branch, style: str = "") -> Line:
    on = f" on {branch.remote}" if branch.remote else ""
    return Line(f"{verb} {branch.branch}{on} ({branch.commit[:10]}). {branch.reason}", style)
