"""Saying how to add an extra to this install.

The command names where this install came from. `.` would be the user's own project, and the bare
name would be whatever an index has under it.
"""

import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

Extra = Literal["claude", "mcp", "notify", "otel", "postgres"]
_MODULES: dict[Extra, str] = {
    "claude": "claude_agent_sdk",
    "mcp": "mcp",
    "notify": "apprise",
    "otel": "opentelemetry.sdk",
    "postgres": "psycopg",
}
_INSTALLERS = {"pipx_metadata.json": "pipx", "uv-receipt.toml": "uv tool"}
"""By the file that each leaves in the environment."""


def has_extra(extra: Extra) -> bool:
    try:
        return find_spec(_MODULES[extra]) is not None
    except ImportError:  # Its parent package is missing too.
        return False


def how_to_add(extra: Extra) -> str:
    """It names the extras that are there too, since an installer may remove any others."""
    from importlib.metadata import distributions

    extras = ",".join(name for name in _MODULES if name == extra or has_extra(name))
    records = (found.read_text("direct_url.json") for found in distributions(name="nightcrew"))
    tool = next((t for file, t in _INSTALLERS.items() if Path(sys.prefix, file).exists()), None)
    install = f"{tool} install --force" if tool else f"{shlex.quote(sys.executable)} -m pip install"
    match json.loads(next(filter(None, records), "{}")):
        case {"url": url, "vcs_info": {"vcs": vcs} as source}:
            revision = f"@{source['requested_revision']}" if "requested_revision" in source else ""
            what = [f"nightcrew[{extras}] @ {vcs}+{url}{revision}"]
        case {"url": url, "dir_info": {"editable": True}}:
            what = ["--editable", f"{unquote(urlsplit(url).path)}[{extras}]"]
        case {"url": url}:
            what = [f"nightcrew[{extras}] @ {url}"]
        case _:
            what = [f"PATH_OF_THE_CLONE[{extras}]"]
    return f"Install nightcrew with its `{extra}` extra: {install} {shlex.join(what)}"
