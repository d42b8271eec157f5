"""Replay a recorded run on the installed code, and exit 1 if it behaves differently.

It uses the recorded replies and results, so it calls no model and performs no effects.
"""

import os
import subprocess
import tempfile
from typing import Annotated

from typer import Argument, Exit, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, show
from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.host.files import SCRATCH
from nightcrew.host.journal_url import JournalUrl
from nightcrew.host.python import module_command
from nightcrew.rewind.replay_results import ReplayInput, ReplayResult, result_page

_QUIET = {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1"}


def command(
    run: Annotated[str, Argument(metavar="RUN|FILE", help="A run's id, or a file from `bottle`.")],
    pinned_prompts: Annotated[
        bool, Option("--pinned-prompts", help="Use the run's own prompts, not the current ones.")
    ] = False,
    as_json: Json = False,
) -> None:
    session = Session()
    looks_like_a_path = os.path.lexists(run) or "/" in run or run.endswith((".json", ".bottle"))
    if looks_like_a_path and not session.journal.find(run):
        asked = ReplayInput(file=run)
    else:
        session.journal.run(run).check_unpruned("replayed")
        asked = ReplayInput(file=str(session.home.journal), run=run)
    found = _replay_in_subprocess(asked.but(pinned_prompts=pinned_prompts), session.home.shared)
    print_json(found) if as_json else show(result_page(found))
    raise Exit(0 if found.same else 1)


def _replay_in_subprocess(asked: ReplayInput, shared: JournalUrl | None) -> ReplayResult:
    """It runs the worker's code, in a temporary home and with none of the user's keys."""
    login = shared.variables() if shared and asked.run else {}
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as home:
        done = subprocess.run(
            module_command("activities.replay", asked.model_dump_json()),
            env={"NIGHTCREW_HOME": home, "HOME": home, "PATH": os.defpath, **_QUIET, **login},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if done.returncode == 2:
        raise BadInput(done.stdout.strip())
    if done.returncode:
        raise Unavailable(f"The replay crashed.\n{done.stderr[-2_000:]}")
    return ReplayResult.model_validate_json(done.stdout)
