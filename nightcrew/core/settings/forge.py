"""`[github]`: the forge that issues come from and pull requests go to."""

import re
from typing import ClassVar
from urllib.parse import urlsplit

from pydantic import field_validator

from nightcrew.core.settings.fields import Text, Variable
from nightcrew.core.values import Value

OWNER_AND_NAME = r"\w[\w-]*/(?!\.\.?$)[\w.-]+"
_LABELS = {"github": "GitHub"}
_LOOPBACK = r"localhost|::1|127(\.\d+){3}"


class ForgeSettings(Value):
    kind: ClassVar[str] = "github"
    """A key of `nightcrew.forge.registry.FORGES`."""
    api_url: Text = "https://api.github.com"
    repository: Text | None = None
    """OWNER/NAME. Default: what the remote's address says."""
    remote: Text = "origin"
    token_env: Variable = "GITHUB_TOKEN"

    @field_validator("api_url")
    @classmethod
    def _is_safe_for_a_token(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise ValueError("must not hold a credential; name one in `token_env`")
        if not re.fullmatch(r"https?://[\w.:/\[\]~-]+", url, re.ASCII) or not parts.hostname:
            raise ValueError('must be a URL such as "https://github.example.com/api/v3"')
        if parts.port == 0 or parts.hostname in ("github.com", "www.github.com"):
            raise ValueError("is not an API's address; that of github.com is the default")
        if parts.scheme == "http" and not re.fullmatch(_LOOPBACK, parts.hostname):
            raise ValueError("must start with https://, or the token would travel in the clear")
        return url

    @field_validator("repository")
    @classmethod
    def _is_owner_and_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(OWNER_AND_NAME, name.strip(), re.ASCII):
            raise ValueError('write it as OWNER/NAME, such as "octocat/hello-world"')
        return name and name.strip().removesuffix(".git")

    @field_validator("remote")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w./-]*", name):
            raise ValueError('must be the name of a git remote, such as "origin"')
        return name

    @field_validator("token_env")
    @classmethod
    def _is_not_the_token(cls, name: str) -> str:
        if re.match(r"gh[pousr]_|github_pat_", name):
            raise ValueError("must be the name of a variable that holds the token, not the token")
        return name

    @property
    def label(self) -> str:
        return _LABELS[self.kind]

    def repository_at(self, address: str) -> str | None:
        """OWNER/NAME, if this git address leads to the server that `api_url` belongs to."""
        host = str(urlsplit(self.api_url).hostname).removeprefix("api.")
        server = rf"(?:[\w+]+://)?(?:[^/@]+@)?(?:ssh\.|www\.)?{re.escape(host)}(?::\d+/|:/?|/)"
        found = re.fullmatch(rf"{server}({OWNER_AND_NAME})/?", address, re.ASCII | re.IGNORECASE)
        return found[1].removesuffix(".git") if found else None
