"""Follow a run until it ends or needs you. Ctrl-C leaves it working."""

from typer import Exit

from nightcrew.cli.arguments import Json, RunId
from nightcrew.cli.live_progress import follow, print_result
from nightcrew.cli.session import Session
from nightcrew.core.planning.plans import is_idle


def command(id: RunId, as_json: Json = False) -> None:
    session = Session()
    run = session.journal.run(id)
    if not is_idle(run):
        run = follow(session, id, session.wake(id))
    raise Exit(print_result(session, run, as_json))
