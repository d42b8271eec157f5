"""Taking the secrets that `setup` was given out of the files that it leaves for the agent."""

import os
import re
import subprocess
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from nightcrew.workspace.git.command import nul_split

_UNMISTAKABLE = 12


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
        if (scrubbed := reduce(_overwrite, secrets, content)) != content:
            path.chmod(0o600)
            path.write_bytes(scrubbed)
            path.chmod(mode)


def _overwrite(content: bytes, secret: bytes) -> bytes:
    blank, literal = b"x" * len(secret), re.escape(secret)
    if len(secret) >= _UNMISTAKABLE:
        return content.replace(secret, blank)
    # A short one, such as 123456, is also found by chance in a library's code.
    content = content.replace(b":" + secret + b"@", b":" + blank + b"@")
    named = rb"((?i:token|password|secret|auth|key)\W{1,4})" + literal + rb"(?![A-Za-z0-9])"
    return re.sub(named, lambda found: found[1] + blank, content)
