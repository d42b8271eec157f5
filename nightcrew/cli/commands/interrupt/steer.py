"""Send a message to a task's coder. This reopens a done or shelved task."""

import os
from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Json, RunId, TaskId
from nightcrew.cli.send_command import send_command
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import say
from nightcrew.core.approvals.decisions import find_task
from nightcrew.core.errors import BadInput
from nightcrew.forge.reviews import review_message


def command(
    run: RunId,
    task: TaskId,
    text: Annotated[str | None, Argument(help="What to tell the coder.")] = None,
    from_pr: Annotated[
        bool, Option("--from-pr", help="Send the new review comments on the task's pull request.")
    ] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    if from_pr:
        text = "\n\n".join(filter(None, [_review_of(run, task), text]))
    elif text is None:
        raise BadInput("Give your message as TEXT, or --from-pr.")
    send_command(run, "steer", as_json, task=task, message=text, by=by)


def _review_of(id: str, task: str) -> str:
    run = (session := Session()).journal.run(id)
    variables = {**session.send_variables(id, run.pins, path=False), **os.environ}
    say(message := review_message(run, find_task(run, task), variables), "dim")
    return message
