"""What a git address or an API's address says about the forge behind it."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

Kind = Literal["github", "gitlab", "gitea"]

_PUBLIC: dict[str, Kind] = {
    "github.com": "github",
    "gitlab.com": "gitlab",
    "codeberg.org": "gitea",
    "gitea.com": "gitea",
}
# Not `github`: GITHUB_TOKEN is often set for github.com, and would go to any host of that name.
_FIRST_LABELS: dict[str, Kind] = {"gitlab": "gitlab", "gitea": "gitea", "forgejo": "gitea"}
_API_PATHS: dict[Kind, str] = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}
_ADDRESS = re.compile(
    r"(?:(?P<scheme>[\w+]+)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*|\[[\da-f:]+\])"
    r"(?(scheme)(?P<port>:\d+)?(?::/?|/)|:/?)(?P<path>[^:]+?)(?:\.git)?/?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class GitAddress:
    host: str
    path: str
    origin: str | None
    """The scheme, host and port, if it is reached over HTTP."""

    @classmethod
    def parse(cls, address: str) -> "GitAddress | None":
        if not (found := _ADDRESS.fullmatch(address)):
            return None
        scheme, host = (found["scheme"] or "").lower(), found["host"].lower()
        if (public := re.sub(r"^(ssh|altssh|www)\.", "", host)) in _PUBLIC:
            return cls(public, found["path"], f"https://{public}")
        origin = f"{scheme}://{host}{found['port'] or ''}" if scheme in ("http", "https") else None
        return cls(host.strip("[]"), found["path"], origin)

    @property
    def kind(self) -> Kind | None:
        first, dot, _ = self.host.partition(".")
        return _PUBLIC.get(self.host) or (_FIRST_LABELS.get(first) if dot else None)

    def api_url(self, kind: Kind) -> str | None:
        """None if the host is another kind's, or looks like an alias in ssh's config."""
        if _PUBLIC.get(self.host, kind) != kind:
            return None
        if not (self.origin or re.search(r"\.[a-z]+$", self.host)):
            return None
        folders = self.path.split("/")[:-2] if kind == "gitea" and self.origin else []
        return "/".join([self.origin or f"https://{self.host}", *folders]) + _API_PATHS[kind]

    def path_under(self, api_url: str) -> str | None:
        """Without the folder that the forge is served from. None if it is on another host."""
        api = urlsplit(api_url)
        host = str(api.hostname).removeprefix("api.")
        if self.host not in (host, f"ssh.{host}", f"www.{host}"):
            return None
        folder = api.path.rpartition("/api/")[0].lstrip("/")
        return self.path.removeprefix(f"{folder}/") if self.origin else self.path


def kind_of_api(url: str) -> Kind | None:
    for kind, path in _API_PATHS.items():
        if url.strip().rstrip("/").endswith(path):
            return kind
    return "github" if re.fullmatch(r"https://api\.[^/]+/?", url.strip()) else None
