"""What the stand-ins for forges share: bare git repositories, and a REST API on loopback."""

import hashlib
import itertools
import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.forges import HANG_UP, OURS, WRITER, Answer, Call

TOKEN = "a-token-for-the-stand-in"
_IDENTITY = ["-c", "user.name=Ada", "-c", "user.email=ada@example.test"]


def now():
    return datetime.now(UTC).isoformat()


def _tip(git_dir, branch):
    """From the files, since a process for each poll would take longer than all the rest."""
    with suppress(OSError):
        return (git_dir / "refs/heads" / branch).read_text().strip()
    with suppress(OSError):
        for line in (git_dir / "packed-refs").read_text().splitlines():
            if line.endswith(f" refs/heads/{branch}"):
                return line.split()[0]
    return None


class Listener:
    """Calls `respond(http)` for each request."""

    _used: ClassVar = set()

    def __init__(self, respond):
        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def handle_any(self):
                self.close_connection = True  # Unless `send` gives it an answer.
                respond(self)

            do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = handle_any

            def log_message(self, *_):
                pass

        # The client remembers answers and rate limits by address, so no port serves twice.
        while (server := ThreadingHTTPServer(("127.0.0.1", 0), Handler)).server_port in self._used:
            server.server_close()
        self._server = server
        self._used.add(server.server_port)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self._open = True
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def _listen(self):
        while self._open:
            self._server.handle_request()

    def close(self):
        self._open = False
        with suppress(OSError):  # Wakes it, where `shutdown` would wait for a poll.
            socket.create_connection(self._server.server_address).close()
        self._thread.join()
        self._server.server_close()


def send(http, answer):
    content = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
    http.send_response(answer.status)
    for name, value in {"Content-Length": len(content), **answer.headers}.items():
        http.send_header(name, str(value))
    http.end_headers()
    if content:
        http.wfile.write(content)
    http.close_connection = False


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
        return _tip(self.git_dir, branch)

    def add_fork(self, owner=OURS):
        name = f"{owner}/widgets"
        self.forks[name] = self.git_dir.with_name(f"{self.kind}-of-{owner}.git")
        shutil.copytree(self.git_dir, self.forks[name], ignore=shutil.ignore_patterns("objects"))
        (self.forks[name] / "objects").symlink_to(self.git_dir / "objects")
        return name

    def _head(self, project, branch):
        return _tip(self.forks.get(project, self.git_dir), branch)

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
        url, raw = urlsplit(http.path), http.rfile.read(int(http.headers["Content-Length"] or 0))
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
