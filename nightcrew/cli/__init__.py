"""The `nightcrew` command: its global options and its entry point."""

import gc
import os
import sys
from typing import Annotated

import typer

from nightcrew.cli.commands import LazyGroup
from nightcrew.cli.terminal import say
from nightcrew.core.errors import Problem

app = typer.Typer(
    cls=LazyGroup,
    help="An overnight coding team: a backlog in, tested and reviewed branches out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, and so keys.
)


def _print_version(asked: bool) -> None:
    if asked:  # Every command would pay for these imports at the top.
        from importlib.metadata import version

        from nightcrew.service.deploys.build import this_build

        print(f"nightcrew {version('nightcrew')} (build {this_build().id})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="nightcrew")
    except Problem as problem:
        say(f"nightcrew: {problem}", "red")
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        gc.freeze()  # Skips the garbage collection of every imported module at exit.
