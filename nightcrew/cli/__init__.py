"""The `nightcrew` command. Commands import what they need when they run, so that it starts fast."""

import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from nightcrew.cli.commands.decide import approve as decide
from nightcrew.cli.commands.follow import status as inspect
from nightcrew.cli.commands.follow import web
from nightcrew.cli.commands.interrupt import stop as interrupt
from nightcrew.cli.commands.investigate import trace as investigate
from nightcrew.cli.commands.operate import builds, chaos, schedule
from nightcrew.cli.commands.operate import prune as retention
from nightcrew.cli.commands.operate import up as operate
from nightcrew.cli.commands.quality import eval, prompts
from nightcrew.cli.commands.rewind import fork as rewind
from nightcrew.cli.commands.start import doctor as setup
from nightcrew.cli.commands.start import run as start
from nightcrew.cli.terminal import say
from nightcrew.core.errors import Problem

app = typer.Typer(
    help="An overnight coding team: a backlog in, tested and reviewed branches out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, and so keys.
)


def _print_version(asked: bool) -> None:
    if asked:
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


def _panel(title: str, *commands: Callable[..., object]) -> None:
    for command in commands:
        app.command(rich_help_panel=title)(command)


_panel("Start", setup.init, setup.doctor, start.run, start.spec, start.demo)
_panel("Follow", start.wait, inspect.status, inspect.report, inspect.diff, inspect.log)
app.add_typer(web.app, name="web", rich_help_panel="Follow")
_panel("Decide", inspect.inbox, decide.approve, decide.reject, decide.top_up, decide.retry)
_panel(
    "Interrupt",
    interrupt.pause,
    interrupt.resume,
    interrupt.steer,
    interrupt.add,
    interrupt.drop,
    interrupt.stop,
)
_panel("Investigate", investigate.trace, investigate.context, investigate.metrics, inspect.audit)
app.command("eval", rich_help_panel="Quality")(eval.evaluate)
app.add_typer(prompts.app, name="prompts", rich_help_panel="Quality")
_panel("Rewind", rewind.checkout, rewind.fork, rewind.futures, rewind.replay, rewind.bottle)
_panel(
    "Operate",
    operate.up,
    operate.down,
    operate.worker,
    builds.builds,
    retention.prune,
    retention.backup,
    chaos.chaos,
)
app.add_typer(schedule.app, name="schedule", rich_help_panel="Operate")


def main() -> None:
    try:
        app(prog_name="nightcrew")
    except Problem as problem:
        say(f"nightcrew: {problem}", "red")
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        gc.freeze()  # Spares the exit a last walk over everything that was imported.
