"""Asking srt for a command line. Node starts once for each view, and not for each command."""

import json
import shlex
import subprocess
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Literal

from nightcrew.core.errors import Unavailable
from nightcrew.host.programs import find_node, find_srt

System = Literal["Linux", "MacOS"]


def wrap(
    system: System,
    *,
    hidden: Iterable[Path],
    shown: Iterable[Path],
    writable: Iterable[Path],
    protected: Iterable[Path] = (),
    **options: object,
) -> tuple[str, ...]:
    """The words that come before a command's own."""
    reads = {"literalDenyOnly": sorted(hidden), "literalAllowWithinDeny": sorted(shown)}
    writes = {"literalAllowOnly": sorted(writable), "literalDenyWithinAllow": sorted(protected)}
    # Here `allowByDefault` only drops srt's own list, with `.vscode` and `.git/config` on it. That
    # guards a checkout whose files the user's programs obey, and none obeys a workspace's.
    options["writeConfig"] = {
        "allowOnly": [],
        "denyWithinAllow": [],
        "allowByDefault": True,
    } | writes
    options |= {"readConfig": {"denyOnly": []} | reads, "command": ":", "binShell": "/bin/sh"}
    return _ask(system, json.dumps(options, default=str))


@lru_cache(maxsize=256)
def _ask(system: System, options: str) -> tuple[str, ...]:
    script = [find_node(), Path(__file__).with_suffix(".mjs"), find_srt(), system]
    done = subprocess.run(
        script, input=options, env={}, cwd="/", capture_output=True, encoding="utf-8", timeout=120
    )
    *words, shell, _, _ = shlex.split(done.stdout) or ["", "", ""]
    if done.returncode or "srt-args" in words:
        why = (
            done.stderr.strip()[-500:] or "there are too many paths on PATH and in `sandbox.read`."
        )
        raise Unavailable(f"srt cannot make a sandbox: {why}")
    assert shell == "/bin/sh"
    return tuple(words)
