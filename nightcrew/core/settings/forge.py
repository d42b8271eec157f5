"""`[forge]`: where issues come from and pull requests go to."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from nightcrew.core.settings.fields import Text, Variable
from nightcrew.core.settings.forge_addresses import GitAddress, Kind, kind_of_api
from nightcrew.core.values import Value

_NAMES: dict[Kind, str] = {
    "github": r"\w[\w-]*/(?!\.\.?$)[\w.-]+",
    "gitlab": r"(\w[\w.-]*/)+(?!\.\.?$)[\w.-]+",
    "gitea": r"\w[\w.-]*/(?!\.\.?$)[\w.-]+",
}
_LABELS: dict[Kind, str] = {"github": "GitHub", "gitlab": "GitLab", "gitea": "Gitea"}
SET_KIND = 'Set `forge.kind` to "github", "gitlab" or "gitea"'
_LOOPBACK = r"localhost|::1|127(\.\d+){3}"


class ForgeSettings(Value):
    """`nightcrew.intake.forge_checks` fills in what the remote's address says."""

    kind: Kind = "github"
    """Unless `kind_is_known`, this and the defaults that follow from it only hold the place."""
    api_url: Text = Field(default="https://api.github.com", exclude_if=lambda url: not url)
    """Empty for GitLab and Gitea until it is filled in."""
    repository: Text | None = None
    """OWNER/NAME. Default: what the remote's address says."""
    # Left out when absent, since an older worker refuses a field that it does not know.
    fork: Text | None = Field(default=None, exclude_if=lambda name: name is None)
    """The project that holds the branches, if that is not `repository`."""
    remote: Text = "origin"
    token_env: Variable = "GITHUB_TOKEN"

    @model_validator(mode="before")
    @classmethod
    def _with_its_kind(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        kind, url = table.get("kind"), table.get("api_url")
        if kind is None and isinstance(url, str):
            kind = kind_of_api(url)
        kind = "gitea" if kind == "forgejo" else kind
        if kind in ("gitlab", "gitea"):
            table = {"token_env": f"{kind.upper()}_TOKEN"} | table
        return table if kind is None else table | {"kind": kind}

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if "api_url" in self.model_fields_set and not self.kind_is_known:
            raise ValueError(f"`api_url` does not tell which forge it is. {SET_KIND}")
        for name in filter(None, (self.repository, self.fork)) if self.kind_is_known else ():
            if not re.fullmatch(_NAMES[self.kind], name):
                raise ValueError(f"{name} is not OWNER/NAME on {self.label}")
        if "api_url" not in self.model_fields_set and self.kind != "github":
            self.__dict__["api_url"] = ""  # The value is frozen, and not yet in anyone's hands.
        return self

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

    @field_validator("repository", "fork")
    @classmethod
    def _is_owner_and_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(_NAMES["gitlab"], name.strip(), re.ASCII):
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
        if re.match(r"gh[pousr]_|github_pat_|glpat-|[0-9a-f]{40}$", name):
            raise ValueError("must be the name of a variable that holds the token, not the token")
        return name

    @property
    def label(self) -> str:
        return _LABELS[self.kind]

    @property
    def kind_is_known(self) -> bool:
        return "kind" in self.model_fields_set

    def repository_at(self, address: str) -> str | None:
        """OWNER/NAME, if this git address leads to the server that `api_url` belongs to."""
        parsed = GitAddress.parse(address)
        name = parsed and parsed.path_under(self.api_url)
        return name if name and re.fullmatch(_NAMES[self.kind], name, re.ASCII) else None
