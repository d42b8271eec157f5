"""The tokens of nightcrew's own ChatGPT sign-in, in a file that only their owner can read.

A refresh token works once. So the Codex CLI's is never borrowed, and whoever replaces ours holds
`exclusively` from reading it to saving the next.
"""

from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import Field, ValidationError

from nightcrew.core.errors import Missing
from nightcrew.core.values import Value
from nightcrew.host.files import locked, write_atomically
from nightcrew.host.home import Home
from nightcrew.host.platform import sync_to_disk

SIGN_IN = "Sign in: nightcrew login openai-codex"


class Login(Value):
    access_token: str = Field(repr=False)
    refresh_token: str = Field(repr=False)
    account_id: str

    @property
    def secrets(self) -> list[tuple[str, str]]:
        return [("CHATGPT_TOKEN", self.access_token), ("CHATGPT_REFRESH", self.refresh_token)]


def path(home: Home) -> Path:
    return home.path / "logins" / "openai-codex.json"


def exclusively(home: Home) -> AbstractContextManager[int]:
    return locked(home.folder("logins") / "lock")


def load(home: Home) -> Login | None:
    try:
        return Login.model_validate_json(path(home).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def require(home: Home) -> Login:
    if login := load(home):
        return login
    if path(home).exists():
        raise Missing(f"{path(home)} is damaged.", SIGN_IN)
    raise Missing("nightcrew is not signed in to ChatGPT.", SIGN_IN)


def save(home: Home, login: Login) -> None:
    write_atomically(path(home), login.model_dump_json())
    with path(home).open() as file:  # The token before it is spent.
        sync_to_disk(file.fileno())


def remove(home: Home) -> bool:
    """Whether there was one."""
    with exclusively(home):
        found = path(home).exists()
        path(home).unlink(missing_ok=True)
    return found
