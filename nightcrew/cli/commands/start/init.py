"""Write a nightcrew.toml for this repository."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say, show, warn
from nightcrew.intake.init import SUBSCRIBED, draft, missing_key, missing_login
from nightcrew.views.document import Commands, Heading, Output


def command(
    model: Annotated[
        str | None,
        Option(
            metavar="PROVIDER:MODEL", help="Default: one whose key is set, or that is signed in."
        ),
    ] = None,
    test: Annotated[
        str | None, Option(metavar="COMMAND", help="How to run the tests. Default: detect it.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite an existing settings file.")] = False,
    as_json: Json = False,
) -> None:
    made = draft(Path.cwd(), model, test, os.environ)
    made.write(overwrite=force)
    say(f"Wrote {made.path}, for {made.commands.tool}.")
    warn(*made.commands.notes)
    for other in made.others:
        both = f"`{other.setup}` and `{other.test}`"
        warn(f"The repository uses {other.tool} too. To test that part, add {both}.")
    if model and (missing := missing_login(model)):
        warn(str(missing))
    elif made.model in SUBSCRIBED and not model:
        say("No API key is set, so it uses the subscription that is signed in.")
    if as_json:
        print_json({"path": str(made.path), "tool": made.commands.tool, "settings": made.document})
        return
    key = missing_key(made.model, os.environ)
    steps = [(f"export {key}=...", "set the API key")] if key else []
    if key and not model:
        steps += [
            (f"nightcrew init --force --model {m}", "or use a subscription") for m in SUBSCRIBED
        ]
    steps += [
        ("nightcrew doctor", "check the model, `setup`, the checks and the tests"),
        ('nightcrew run "what to change"', "run your first task"),
    ]
    show([Output(made.text.rstrip()), Heading("Next"), Commands(steps)])
