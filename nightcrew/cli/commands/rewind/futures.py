"""Compare a fork with its original run: turns, spend, outcome and diff."""

from typing import Annotated

from typer import Argument

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, show
from nightcrew.rewind.fork_comparison import futures, side_by_side


def command(
    run: Annotated[str, Argument(metavar="FORK", help="The fork's id.")], as_json: Json = False
) -> None:
    session = Session()
    view = futures(session.home, session.journal, session.journal.run(run))
    print_json(view) if as_json else show(side_by_side(view))
