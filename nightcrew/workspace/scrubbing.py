"""Taking the secrets that `setup` was given out of the files that it leaves for the agent."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nightcrew.workspace.git import nul_split


def scrub(folders: Sequence[Path], secrets: Sequence[bytes]) -> None:
    """Overwrite each with as many `x`, so that a file's format and offsets hold."""
    if not secrets:
        return
    search = ["grep", "-rlsF", "--null", "-D", "skip", "-f", "/dev/stdin", "--", *map(str, folders)]
    found = subprocess.run(
        search, input=b"\n".join(secrets), capture_output=True, env=os.environ | {"LC_ALL": "C"}
    )
    for path in map(Path, nul_split(found.stdout)):
        content, mode = path.read_bytes(), path.stat().st_mode
        for secret in secrets:
            content = content.replace(secret, b"x" * len(secret))
        path.chmod(0o600)
        path.write_bytes(content)
        path.chmod(mode)
