"""Copy the journal to a file. This is safe while runs are working."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from nightcrew.cli.session import Session
from nightcrew.cli.terminal import say
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count
from nightcrew.journal.db.sqlite import copy_to


def command(file: Annotated[Path, Argument(metavar="FILE", help="A new file.")]) -> None:
    session = Session()
    if session.home.shared:
        raise BadInput("The journal is on Postgres (NIGHTCREW_JOURNAL). Back it up with pg_dump.")
    with session.journal.read() as connection:
        copy_to(connection, file)
    say(f"Wrote {file}, with {count(len(session.journal.run_ids()), 'run')}.")
