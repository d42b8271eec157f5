"""Finding Claude Code, and asking it for its version and whether it is signed in.

Its login is its own: nightcrew never opens the files or the keychain that hold it.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from nightcrew.core.errors import Missing
from nightcrew.core.text import one_line
from nightcrew.host.extras import how_to_add

VARIABLE = "NIGHTCREW_CLAUDE_CODE"
_OLDEST = "2.1.248"
"""Before it, an `@path` in a tool's result could pull a file of this machine into a request."""
_SUBSCRIPTIONS = ("claude.ai", "oauth_token")
_INHERITED = re.compile(
    r"HOME|PATH|USER|LOGNAME|TMPDIR|TZ|LANG|XDG_\w+|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|CLAUDE_CONFIG_DIR"
    r"|CLAUDE_CODE_(OAUTH_TOKEN|CERT_STORE|CLIENT_\w+)"
)
_TIMEOUT = 60


def is_inherited(variable: str) -> bool:
    """Those that lead it to its login and through the network. Others could add to what it does."""
    return bool(_INHERITED.fullmatch(variable))


def program() -> str:
    """The one that is named, or the one in the SDK's package, or the one on PATH."""
    sdk = importlib.util.find_spec("claude_agent_sdk")
    if not (sdk and sdk.origin):
        raise Missing("A `claude-agent:` model needs the Claude Agent SDK.", how_to_add("claude"))
    if named := os.environ.get(VARIABLE):
        if found := shutil.which(Path(named).expanduser()):
            return str(Path(found).absolute())
        raise Missing(f"{VARIABLE} names {named}, which is not a program.", "Correct or unset it.")
    bundled = Path(sdk.origin).with_name("_bundled")
    if found := shutil.which("claude", path=bundled) or shutil.which("claude"):
        return found
    raise Missing("The Claude Agent SDK has no Claude Code for this machine.", "Install that.")


def how_to_sign_in() -> str:
    return (
        f"Sign in with Claude Code: {'claude' if shutil.which('claude') else program()} auth login"
    )


def check() -> str:
    """Its version. Raises `Missing` unless it is new enough and signed in to a subscription."""
    said = _ask("--version")
    version = re.search(r"\d+\.\d+\.\d+", said)
    if not version or _numbers(version[0]) < _numbers(_OLDEST):
        raise Missing(
            f"{program()} must be Claude Code {_OLDEST} or newer, and says: {one_line(said)}",
            f"Update it, or unset {VARIABLE} to use the one that comes with the `claude` extra.",
        )
    said = _ask("--setting-sources=", "auth", "status")
    try:
        method = json.loads(said)["authMethod"]
    except (ValueError, LookupError, TypeError):
        what = f"Claude Code does not say whether it is signed in: {one_line(said)}"
        raise Missing(what, how_to_sign_in()) from None
    if method == "none":
        raise Missing("Claude Code is not signed in.", how_to_sign_in())
    if method not in _SUBSCRIPTIONS:  # No budget would count the money that its calls cost.
        what = f"Claude Code is signed in by `{method}`, and not to a subscription."
        raise Missing(what, f"{how_to_sign_in()}\nFor a key, use an `anthropic:` model.")
    return version[0]


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _ask(*arguments: str) -> str:
    inherited = {name: os.environ[name] for name in os.environ if is_inherited(name)}
    try:
        done = subprocess.run(
            [program(), *arguments],
            env=inherited | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Missing(f"Claude Code does not run: {error}", "Install it again.") from None
    return done.stdout or done.stderr
