"""What the stand-ins for forges share: bare git repositories, and a REST API on loopback."""

import hashlib
import itertools
import json
import shutil
import subprocess
import threading
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlencode, urlsplit

from nightcrew.chaos.forge import TOKEN, tip_of
from nightcrew.chaos.loopback import HANG_UP, Answer, Listener, read_body, send
from tests.support.forges import OURS, WRITER, Call

_IDENTITY = ["-c", "user.name=Ada", "-c", "user.email=ada@example.test"]


def now():
    return datetime.now(UTC).isoformat()


class StandIn:
    """The forge-neutral half of a `ForgeServer`. A subclass has `_serve(call)`."""

    kind = api_path = token_env = rate_limit_prefix = None

    def __init__(self, folder, name):
        self.name, self.former_name, self.token = name, None, TOKEN
        self.private, self.page_size, self.writers = True, 100, {WRITER, OURS}
        self.calls, self.broken, self.forks = [], [], {}
        self.charged = 0
        """How many calls have counted against the rate limit."""
        self.logs = {}
        """By job. They are served by another host, which must not be sent the token."""
        self.intercept = lambda call, serve: serve()
        self._ids, self._lock, self._closed_until = itertools.count(1), threading.RLock(), 0
        self.git_dir = folder / f"{self.kind}.git"
        init = ["git", "init", "-q", "--bare", "--template=", "-b", "main", self.git_dir]
        subprocess.run(init, check=True)
        (self.git_dir / "hooks").mkdir()
        self._api, self._storage = Listener(self._respond), Listener(self._send_log)
        self.origin = self._api.origin
        self.url = f"{self.origin}{self.api_path}"
        self.env = {self.token_env: TOKEN}

    def close(self):
        self._api.close()
        self._storage.close()

    def settings(self, **more):
        return {"api_url": self.url, "repository": self.name, **more}

    def writes(self):
        return [c for c in self.calls if c.method != "GET" and not c.path.endswith("/graphql")]

    def revoke_token(self):
        self.token = "another-token"

    def restore_token(self):
        self.token = self.env[self.token_env]

    def host(self, repo):
        repo.git("remote", "add", "origin", str(self.git_dir))
        repo.git("push", "-q", "origin", "main")

    def git(self, *args, input=None):
        done = subprocess.run(
            ["git", *_IDENTITY, *args],
            cwd=self.git_dir,
            capture_output=True,
            text=True,
            input=input,
        )
        return None if done.returncode else done.stdout.strip()

    def tip(self, branch):
        return tip_of(self.git_dir, branch)

    def add_fork(self, owner=OURS):
        name = f"{owner}/widgets"
        self.forks[name] = self.git_dir.with_name(f"{self.kind}-of-{owner}.git")
        shutil.copytree(self.git_dir, self.forks[name], ignore=shutil.ignore_patterns("objects"))
        (self.forks[name] / "objects").symlink_to(self.git_dir / "objects")
        return name

    def _head(self, project, branch):
        return tip_of(self.forks.get(project, self.git_dir), branch)

    def push(self, branch, files, fork=None):
        parent = self._head(fork, branch) or self._head(fork, "main")
        script = f"commit refs/heads/{branch}\ncommitter Ada <ada@example.test> now\n"
        script += "data 9\nA commit\n" + (f"from {parent}\n" if parent else "")
        for name, text in files.items():
            script += f"M 100644 inline {name}\ndata {len(text.encode())}\n{text}\n"
        where = ["-C", str(self.forks.get(fork, self.git_dir))]
        done = self.git(*where, "fast-import", "--quiet", "--date-format=now", input=script)
        assert done is not None
        return self._head(fork, branch)

    def _merge(self, base, commit, squash):
        tree = self.git("merge-tree", "--write-tree", base, commit)
        assert tree, "it conflicts with its base"
        parents = ["-p", base] if squash else ["-p", base, "-p", commit]
        merged = self.git("commit-tree", "-m", "Merge", *parents, tree)
        self.git("update-ref", f"refs/heads/{base}", merged)
        return merged

    def _respond(self, http):
        url, raw = urlsplit(http.path), read_body(http)
        query, body = dict(parse_qsl(url.query)), json.loads(raw or "{}")
        call = Call(http.command, url.path, query, body, http.headers["Authorization"], time.time())
        self.calls.append(call)
        if not self._has_its_headers(http.headers):
            self.broken.append(f"{call.path} lacks a header")
        if call.at < self._closed_until:
            self.broken.append(f"{call.path} came while it was rate limited")
        answer = self.intercept(call, lambda: self._serve(call))
        if answer is HANG_UP:
            return
        if "retry-after" in answer.headers:
            self._closed_until = time.time() + int(answer.headers["retry-after"])
        if answer.headers.get(f"{self.rate_limit_prefix}-remaining") == "0":
            self._closed_until = int(answer.headers[f"{self.rate_limit_prefix}-reset"])
        if call.method == "GET" and answer.status == 200:
            # A client can tell that a page is full only if it has the size that was asked for.
            shown = answer.body, answer.headers.get("link") if self.page_size < 100 else None
            etag = f'W/"{hashlib.sha256(repr(shown).encode()).hexdigest()}"'
            answer = Answer(200, answer.body, answer.headers | {"etag": etag})
            if http.headers["If-None-Match"] == etag:
                answer = Answer(304, b"", {"etag": etag})
        self.charged += self._is_charged(call, answer)
        send(http, answer)

    def _has_its_headers(self, headers):
        return bool(headers["User-Agent"])

    def _is_charged(self, call, answer):
        return True

    def _redirect_to_log(self, job):
        return Answer(302, b"", {"location": f"{self._storage.origin}/{job}?signature=x"})

    def _send_log(self, http):
        if http.headers["Authorization"] or http.headers["Cookie"]:
            self.broken.append("a credential was sent to the host that keeps the logs")
        log = self.logs.get(int(urlsplit(http.path).path[1:]))
        send(http, Answer(404) if log is None else Answer(200, log.encode()))

    def _page(self, entries, url, query, default_size, key=None):
        size = min(int(query.get("per_page", default_size)), self.page_size)
        page, last = int(query.get("page", 1)), -(-len(entries) // size)
        pages = {"prev": page - 1} if page > 1 else {}
        pages |= {"next": page + 1, "last": last} if page < last else {}
        links = [f'<{url}?{urlencode(query | {"page": n})}>; rel="{r}"' for r, n in pages.items()]
        shown = entries[(page - 1) * size : page * size]
        body = {"total_count": len(entries), key: shown} if key else shown
        return Answer(200, body, {"link": ", ".join(links)} if links else {})
