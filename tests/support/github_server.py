"""One repository of a GitHub on loopback: a bare git repository, and the REST API over it.

It follows GitHub's REST docs, and notes in `broken` each request that goes against them.
"""

import itertools
import json
import re
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "a-token-for-the-stand-in"
_ID = 1296269


@dataclass
class Answer:
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


HANG_UP = Answer(0)


def error(status, message, **headers):
    return Answer(
        status, {"message": message}, {k.replace("_", "-"): v for k, v in headers.items()}
    )


def invalid(**detail):
    errors = [{"resource": "PullRequest", "code": "custom", **detail}]
    return Answer(422, {"message": "Validation Failed", "errors": errors})


@dataclass
class Call:
    method: str
    path: str
    query: dict
    body: dict
    authorization: str | None
    at: float


class GitHubServer:
    """`intercept(call, serve)` may answer in its place, before or after `serve()` has acted."""

    def __init__(self, folder):
        self.name, self.former_name, self.token = "acme/widgets", None, TOKEN
        self.private, self.drafts, self.page_size = True, True, 100
        self.issues, self.pulls, self.posts = {}, {}, {}
        self.calls, self.broken = [], []
        self.intercept = lambda call, serve: serve()
        self._numbers, self._ids = itertools.count(1), itertools.count(1)
        self._lock, self._closed_until = threading.Lock(), 0
        self.git_dir = folder / "github.git"
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.git_dir], check=True)
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                with suppress(ConnectionError):
                    outer._respond(self)

            do_GET = do_POST = do_PATCH = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/api/v3"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def settings(self, **more):
        """The `[github]` table that leads here."""
        return {"api_url": self.url, "repository": self.name, **more}

    def host(self, repo):
        """Become the repository's `origin`."""
        repo.git("remote", "add", "origin", str(self.git_dir))
        repo.git("push", "-q", "origin", "main")

    def git(self, *args):
        done = subprocess.run(["git", *args], cwd=self.git_dir, capture_output=True, text=True)
        return None if done.returncode else done.stdout.strip()

    def tip(self, branch):
        return self.git("rev-parse", "--verify", "-q", f"refs/heads/{branch}")

    def add_issue(self, title, body=None, labels=(), **more):
        number = next(self._numbers)
        self.issues[number] = self._post(body, f"issues/{number}") | {
            "number": number,
            "title": title,
            "state": "open",
            "labels": [{"name": name} for name in labels],
            **more,
        }
        return number

    def add_post(self, path, body, /, **more):
        """A comment or a review, for the list at `path`, such as `pulls/3/reviews`."""
        id = next(self._ids)
        post = self._post(body, f"{path}#{id}") | {"id": id, **more}
        self.posts.setdefault(path, []).append(post)
        return post

    def pull_from(self, branch):
        (pull,) = (pull for pull in self.pulls.values() if pull["head"]["ref"] == branch)
        return self._fresh(pull)

    def writes(self):
        return [call for call in self.calls if call.method != "GET"]

    def _post(self, body, page):
        return {
            "body": body,
            "html_url": f"{self.origin}/{self.name}/{page}",
            "user": {"login": "ada", "type": "User"},
            "author_association": "OWNER",
        }

    def _respond(self, http):
        url, raw = urlsplit(http.path), http.rfile.read(int(http.headers["Content-Length"] or 0))
        query, body = dict(parse_qsl(url.query)), json.loads(raw or "{}")
        call = Call(http.command, url.path, query, body, http.headers["Authorization"], time.time())
        self.calls.append(call)
        if not http.headers["User-Agent"] or http.headers["X-GitHub-Api-Version"] != "2022-11-28":
            self.broken.append(f"{call.path} lacks a header")
        if call.at < self._closed_until:
            self.broken.append(f"{call.path} came while it was rate limited")
        answer = self.intercept(call, lambda: self._serve(call))
        if answer is HANG_UP:
            return
        if "retry-after" in answer.headers:
            self._closed_until = time.time() + int(answer.headers["retry-after"])
        if answer.headers.get("x-ratelimit-remaining") == "0":
            self._closed_until = int(answer.headers["x-ratelimit-reset"])
        content = json.dumps(answer.body).encode()
        http.send_response(answer.status)
        for name, value in {"Content-Length": len(content), **answer.headers}.items():
            http.send_header(name, str(value))
        http.end_headers()
        http.wfile.write(content)

    def _serve(self, call):
        if call.authorization not in (None, f"Bearer {self.token}"):
            return error(401, "Bad credentials")
        found = re.fullmatch(r"/api/v3/(?:repos/([^/]+/[^/]+)|repositories/\d+)/?(.*)", call.path)
        hidden = not call.authorization and (self.private or call.method != "GET")
        if not found or hidden or found[1] not in (None, self.name, self.former_name):
            return error(404, "Not Found")
        here = f"{self.url}/repositories/{_ID}/{found[2]}".rstrip("/")
        if found[1] not in (None, self.name):
            location = f"{here}?{urlencode(call.query)}"
            return error(301 if call.method == "GET" else 307, "Moved", location=location)
        with self._lock:
            result = self._route(call, found[2])
        if isinstance(result, list):
            return self._page(result, here, call.query)
        return result if isinstance(result, Answer) else Answer(200, result)

    def _route(self, call, path):
        match call.method, *(int(part) if part.isdigit() else part for part in path.split("/")):
            case "GET", "":
                return {"id": _ID, "full_name": self.name, "archived": False}
            case "GET", "issues":
                labels = set(filter(None, call.query.get("labels", "").split(",")))
                issues = self._listed(self.issues, call.query)
                return [
                    self._issue(i) for i in issues if labels <= {n["name"] for n in i["labels"]}
                ]
            case "GET", "issues", number if number in self.issues:
                return self._issue(self.issues[number])
            case "GET", "issues" | "pulls", number, "comments" | "reviews" if number in self.issues:
                return self.posts.get(path, [])
            case "GET", "pulls":
                owner, _, branch = call.query.get("head", "").partition(":")
                pulls = map(self._fresh, self._listed(self.pulls, call.query))
                ours = self.name.startswith(f"{owner}/")
                return [p for p in pulls if not branch or (ours and p["head"]["ref"] == branch)]
            case "GET", "pulls", number if number in self.pulls:
                return self._fresh(self.pulls[number])
            case "POST", "pulls":
                return self._refusal(call.body) or self._create(**call.body)
            case "PATCH", "pulls", number if number in self.pulls:
                return self._refusal(call.body) or self._update(self.pulls[number], call.body)
        return error(404, "Not Found")

    def _listed(self, table, query):
        chosen = [i for i in table.values() if query.get("state", "open") in ("all", i["state"])]
        return chosen if query.get("direction") == "asc" else chosen[::-1]

    def _issue(self, issue):
        return issue | {"comments": len(self.posts.get(f"issues/{issue['number']}/comments", []))}

    def _fresh(self, pull):
        if pull["state"] == "open":
            pull["head"]["sha"] = self.tip(pull["head"]["ref"])
        return pull

    def _page(self, entries, url, query):
        size, page = min(int(query.get("per_page", 30)), self.page_size), int(query.get("page", 1))
        last = -(-len(entries) // size)
        pages = {"prev": page - 1} if page > 1 else {}
        pages |= {"next": page + 1, "last": last} if page < last else {}
        links = [f'<{url}?{urlencode(query | {"page": n})}>; rel="{r}"' for r, n in pages.items()]
        headers = {"link": ", ".join(links)} if links else {}
        return Answer(200, entries[(page - 1) * size : page * size], headers)

    def _refusal(self, fields):
        for name, most in (("title", 256), ("body", 65_536)):
            if len(fields.get(name, "")) > most:
                return invalid(message=f"{name} is too long (maximum is {most} characters)")
        for name in ("head", "base"):
            if name in fields and not self.tip(fields[name]):
                return invalid(field=name, code="invalid")
        return None

    def _create(self, head, base, title, body, draft=False):
        if draft and not self.drafts:
            return invalid(message="Draft pull requests are not supported in this repository.")
        if self.git("rev-list", "--count", f"{base}..{head}") == "0":
            return invalid(message=f"No commits between {base} and {head}")
        for pull in self.pulls.values():
            if (pull["state"], pull["head"]["ref"], pull["base"]["ref"]) == ("open", head, base):
                return invalid(message=f"A pull request already exists for acme:{head}.")
        number = self.add_issue(title, body, pull_request={})
        self.pulls[number] = self._post(body, f"pull/{number}") | {
            "number": number,
            "title": title,
            "state": "open",
            "draft": draft,
            "merged_at": None,
            "head": {"ref": head},
            "base": {"ref": base, "sha": self.tip(base)},
        }
        return Answer(201, self._fresh(self.pulls[number]))

    def _update(self, pull, fields):
        if fields.get("state") == "open" and not self.tip(pull["head"]["ref"]):
            return invalid(message="state cannot be changed. The branch has been deleted.")
        pull |= {name: fields[name] for name in ("title", "body", "state") if name in fields}
        pull["base"]["ref"] = fields.get("base", pull["base"]["ref"])
        return self._fresh(pull)
