"""As much of GitHub's API as a followed pull request needs. Its writes fail on demand."""

import json
import threading
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from nightcrew.chaos.evidence import Json, Pull
from nightcrew.chaos.loopback import HANG_UP, Answer, Http, Listener, read_body, send

FAULTS = ("drop", "502", "lost reply")
"""Only the last one lets the write happen."""
TOKEN = "a-token-for-the-stand-in"
_OWNER = "chaos"
_NOT_FOUND = Answer(404, {"message": "Not Found"})


def tip_of(git_dir: Path, branch: str) -> str | None:
    """From the files, since a process for each poll would take longer than all the rest."""
    with suppress(OSError):
        return (git_dir / "refs/heads" / branch).read_text().strip()
    with suppress(OSError):
        for line in (git_dir / "packed-refs").read_text().splitlines():
            if line.endswith(f" refs/heads/{branch}"):
                return line.split()[0]
    return None


@dataclass
class Project:
    name: str
    git_dir: Path
    pulls: list[Pull] = field(default_factory=list)

    def serve(self, method: str, path: list[str], query: Json, body: Json) -> object:
        match method, *path:
            case ["GET"]:
                return {"full_name": self.name}
            case "GET", "git", "ref", "heads", *ref if tip := tip_of(self.git_dir, "/".join(ref)):
                return {"object": {"sha": tip}}
            case "GET", "collaborators", _, "permission":
                return {"permission": "write"}
            case "GET", "commits", _, _:
                return {"check_runs": [], "statuses": []}
            case "GET", "pulls":
                return [self._json(p) for p in self.pulls if query["head"].endswith(f":{p.branch}")]
            case "POST", "pulls":
                return self._open(body["head"], body["body"])
            case _, "pulls" | "issues" as part, number, *rest:
                return self._serve_pull(self.pulls[int(number) - 1], [method, part, *rest], body)
            case _:
                return _NOT_FOUND

    def _serve_pull(self, pull: Pull, route: list[str], body: Json) -> object:
        match route:
            case "GET" | "PATCH", "pulls":
                pull.body = body.get("body", pull.body)
                return self._json(pull)
            case "GET", "pulls", "reviews" | "comments":
                return []
            case "GET", "issues", "comments":
                posts = enumerate([*pull.comments, *pull.replies], 1)
                return [{"id": id, "body": text, "user": {"login": _OWNER}} for id, text in posts]
            case "POST", "issues", "comments":
                pull.replies.append(body["body"])
                return {"id": len(pull.comments) + len(pull.replies)}
            case _:
                return _NOT_FOUND

    def _open(self, branch: str, body: str) -> object:
        for pull in (pull for pull in self.pulls if pull.branch == branch and pull.is_open):
            pull.duplicates += 1
            return Answer(422, {"message": f"A pull request already exists for {branch}."})
        self.pulls.append(Pull(len(self.pulls) + 1, branch, body))
        return self._json(self.pulls[-1])

    def _json(self, pull: Pull) -> Json:
        head = {"ref": pull.branch, "sha": tip_of(self.git_dir, pull.branch)}
        return {
            "number": pull.number,
            "html_url": f"https://forge.invalid/{self.name}/pull/{pull.number}",
            "state": "open" if pull.is_open else "closed",
            "body": pull.body,
            "head": head | {"repo": {"full_name": self.name}},
            "base": {"ref": "main"},
        }


class Forge:
    def __init__(self) -> None:
        self.faults: deque[str] = deque()
        """Each is applied to one of the next writes."""
        self.met: Counter[str] = Counter()
        self._projects: dict[str, Project] = {}
        self._lock = threading.Lock()
        self._listener = Listener(self._respond)

    def host(self, name: str, git_dir: Path) -> Project:
        return self._projects.setdefault(name, Project(f"{_OWNER}/{name}", git_dir))

    def settings(self, project: Project) -> Json:
        return {"kind": "github", "api_url": self._listener.origin, "repository": project.name}

    def close(self) -> None:
        self._listener.close()

    def _respond(self, http: Http) -> None:
        url, body = urlsplit(http.path), json.loads(read_body(http) or "{}")
        name, *path = unquote(url.path).removeprefix(f"/repos/{_OWNER}/").split("/")
        with self._lock:
            fault = self.faults.popleft() if http.command != "GET" and self.faults else None
            self.met.update([fault] if fault else [])
            found: object = Answer(502, {"message": "An injected fault."})
            if fault in (None, "lost reply"):
                found = self._projects[name].serve(
                    http.command, path, dict(parse_qsl(url.query)), body
                )
        answer = found if isinstance(found, Answer) else Answer(200, found)
        send(http, HANG_UP if fault in ("drop", "lost reply") else answer)
