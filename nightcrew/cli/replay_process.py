"""Having a replay done. It runs the worker's code, so it has a process of its own."""

import os
import subprocess
import tempfile

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.host.journal_url import JournalUrl
from nightcrew.host.python import module_command
from nightcrew.rewind.replay_results import Replayed, Replaying

_QUIET = {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1"}


def replay_apart(asked: Replaying, shared: JournalUrl | None = None) -> Replayed:
    """The process has a scratch home and none of the user's variables, so no key."""
    login = shared.variables() if shared and asked.run else {}
    with tempfile.TemporaryDirectory(prefix="nightcrew-") as home:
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
        raise Unavailable(f"The replay broke off.\n{done.stderr[-2_000:]}")
    return Replayed.model_validate_json(done.stdout)
