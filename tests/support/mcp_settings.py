"""Settings for the tracker in `mcp_server.py`, and what it has closed."""

import shlex
import sys

from tests.support.paths import ROOT

SERVER = ROOT / "tests/support/mcp_server.py"

KEYS = {"TRACKER_TOKEN": "tracker-0123456789", "WEB_TOKEN": "web-0123456789"}


def tracker(folder, **more):
    command = shlex.join(map(str, [sys.executable, SERVER, folder]))
    return {"command": command, "secrets": ["TRACKER_TOKEN"], "read_only": ["search"], **more}


def closed(folder):
    log = folder / "closed"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []
