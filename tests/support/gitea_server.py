"""One new repository on a real Gitea, as a `ForgeServer`, behind a proxy that records the calls.

The repository is public and belongs to an organisation. `OURS` may push, and is no admin.
"""

import atexit
import itertools
import json
import sqlite3
import subprocess
import time
from base64 import b64encode
from contextlib import closing
from functools import cache
from urllib.parse import parse_qsl, urlsplit

from nightcrew.chaos.loopback import HANG_UP, Answer, Listener, send
from tests.support.cli import wait_for
from tests.support.forges import OURS, STRANGER, WRITER, Call, SeenPull
from tests.support.gitea_process import ADMIN, PASSWORD
from tests.support.gitea_site import ORGANISATION, GiteaSite

_VERDICTS = {"change_request": "REQUEST_CHANGES", "approval": "APPROVED", "review": "COMMENT"}
_STATES = {"pending": "pending", "passed": "success", "failed": "failure", "cancelled": "failure"}
_JOB_STATES = {"passed": 1, "failed": 2, "cancelled": 3, "pending": 6}
_numbers = itertools.count(1)


@cache
def site():
    """Each test process starts one, when it first needs it."""
    started = GiteaSite()
    atexit.register(started.close)
    return started


class GiteaServer:
    kind = "gitea"

    def __init__(self):
        self.site, short = site(), f"widgets-{next(_numbers)}"
        self.name, self.api = f"{ORGANISATION}/{short}", self.site.api
        self.path, self.address = f"/repos/{self.name}", f"{self.site.origin}/{self.name}.git"
        made = self.api("POST", f"/orgs/{ORGANISATION}/repos", name=short, default_branch="main")
        self._id, self._owner_id = made["id"], made["owner"]["id"]
        for login in (WRITER, OURS):
            self.grant(login, "write")
        self.git_dir = self.site.data / "gitea-repositories" / f"{self.name}.git"
        self.env = {"GITEA_TOKEN": self.site.new_token(OURS, short)}
        self.calls, self.broken, self._labels, self._revoked = [], [], {}, False
        self.page_size = 50
        """Gitea's limit is for the whole server, so the proxy asks for smaller pages."""
        self.intercept = lambda call, serve: serve()
        self._proxy = Listener(self._respond)
        self.origin, self.url = self._proxy.origin, f"{self._proxy.origin}/api/v1"

    def close(self):
        self._proxy.close()

    def settings(self, **more):
        return {"api_url": self.url, "repository": self.name, **more}

    def writes(self):
        return [call for call in self.calls if call.method != "GET"]

    def revoke_token(self):
        self._revoked = True

    def restore_token(self):
        self._revoked = False

    def _respond(self, http):
        url, raw = urlsplit(http.path), http.rfile.read(int(http.headers["Content-Length"] or 0))
        query, body = dict(parse_qsl(url.query)), json.loads(raw or "{}")
        call = Call(http.command, url.path, query, body, http.headers["Authorization"], time.time())
        self.calls.append(call)

        def serve():
            sent = {name: http.headers[name] for name in ("Authorization", "Content-Type")}
            sent |= {"Authorization": f"Bearer {'0' * 40}"} if self._revoked else {}
            sent = {name: value for name, value in sent.items() if value}
            path = http.path.replace("limit=50", f"limit={self.page_size}")
            real = self.site.http.request(call.method, path, content=raw, headers=sent)
            headers = {
                name: real.headers[name].replace(self.site.origin, self.origin)
                for name in ("link", "location")
                if name in real.headers
            }
            return Answer(real.status_code, real.content, headers)

        if (answer := self.intercept(call, serve)) is not HANG_UP:
            send(http, answer)

    # --- Git

    def host(self, repo):
        repo.git("remote", "add", "origin", self.address)
        repo.git("config", f"http.{self.site.origin}.extraHeader", self.authorization(OURS))
        repo.git("push", "-q", "origin", "main")
        wait_for(lambda: not self.api("GET", self.path)["empty"])

    @staticmethod
    def authorization(login):
        return f"Authorization: Basic {b64encode(f'{login}:{PASSWORD}'.encode()).decode()}"

    def git(self, *args, fork=None):
        """A ref that this moves is moved behind Gitea's back. Use `push` and `delete_branch`."""
        folder = self.git_dir.parents[1] / f"{fork or self.name}.git"
        done = subprocess.run(["git", *args], cwd=folder, capture_output=True, text=True)
        return None if done.returncode else done.stdout.strip()

    def tip(self, branch, fork=None):
        return self.git("rev-parse", "--verify", "-q", f"refs/heads/{branch}", fork=fork)

    def push(self, branch, files, fork=None):
        changes = [
            {"operation": "upload", "path": name, "content": b64encode(text.encode()).decode()}
            for name, text in files.items()
        ]
        name, by = (fork, fork.partition("/")[0]) if fork else (self.name, WRITER)
        start = branch if self.tip(branch, fork) else "main"
        where = {"branch": start, "new_branch": branch}
        made = self.api("POST", f"/repos/{name}/contents", by, files=changes, **where)
        return made["commit"]["sha"]

    def delete_branch(self, branch):
        self.api("DELETE", f"{self.path}/branches/{branch}", WRITER)

    def grant(self, login, permission):
        """None takes the right away."""
        method = "PUT" if permission else "DELETE"
        self.api(method, f"{self.path}/collaborators/{login}", permission=permission)

    def add_fork(self, owner=OURS):
        """Returns the fork's name."""
        return self.api("POST", f"{self.path}/forks", owner)["full_name"]

    def open_from_fork(self, fork, branch):
        owner = fork.partition("/")[0]
        fields = {"head": f"{owner}:{branch}", "base": "main", "title": "From a fork"}
        return self.api("POST", f"{self.path}/pulls", owner, **fields)["number"]

    @property
    def private(self):
        return self.api("GET", self.path)["private"]

    @private.setter
    def private(self, private):
        self.api("PATCH", self.path, private=private)

    # --- Issues

    def add_issue(self, title, body=None, labels=(), by=WRITER):
        number = self.api("POST", f"{self.path}/issues", by, title=title, body=body)["number"]
        for label in labels:
            self.label(number, label, by)
        return number

    def label(self, issue, label, by=WRITER):
        if label not in self._labels:
            made = self.api("POST", f"{self.path}/labels", name=label, color="#000000")
            self._labels[label] = made["id"]
        if by == STRANGER:
            self.grant(by, "write")
        self.api("POST", f"{self.path}/issues/{issue}/labels", by, labels=[self._labels[label]])
        if by == STRANGER:
            self.grant(by, None)

    def unlabel(self, issue, label):
        self.api("DELETE", f"{self.path}/issues/{issue}/labels/{self._labels[label]}", WRITER)

    def comment(self, pull, body, by=WRITER):
        return self.api("POST", f"{self.path}/issues/{pull}/comments", by, body=body)["id"]

    comment_on_issue = comment

    def edit_comment(self, comment, body):
        path = f"{self.path}/issues/comments/{comment}"
        before = self.api("GET", path)["updated_at"]
        # Gitea counts whole seconds.
        wait_for(lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) > before)
        self.api("PATCH", path, ADMIN, body=body)

    def close_issue(self, issue):
        self.api("PATCH", f"{self.path}/issues/{issue}", WRITER, state="closed")

    # --- Pull requests

    def pulls_of(self, branch):
        return [
            SeenPull(
                number=pull["number"],
                title=pull["title"].removeprefix("WIP: "),
                body=pull["body"],
                base=pull["base"]["ref"],
                draft=pull["draft"],
                state="merged" if pull["merged"] else pull["state"],
            )
            for pull in self.api("GET", f"{self.path}/pulls?state=all&sort=oldest&limit=50")
            if pull["head"]["label"] == branch
        ]

    def review(self, pull, body, verdict="change_request", by=WRITER):
        path = f"{self.path}/pulls/{pull}/reviews"
        return self.api("POST", path, by, body=body, event=_VERDICTS[verdict])["id"]

    def comment_on_line(self, pull, body, path, line, by=WRITER):
        reviews = f"{self.path}/pulls/{pull}/reviews"
        comments = [{"path": path, "new_position": line, "body": body}]
        review = self.api("POST", reviews, by, event="COMMENT", comments=comments)
        return self.api("GET", f"{reviews}/{review['id']}/comments")[0]

    def reply(self, pull, thread, body, by=WRITER):
        self.site.submit(
            f"/{self.name}/pulls/{pull}/files/reviews/comments",
            by,
            origin="timeline",
            content=body,
            side="proposed",
            line=thread["position"],
            path=thread["path"],
            reply=thread["pull_request_review_id"],
            single_review="true",
        )

    def resolve(self, pull, thread):
        form = {"origin": "timeline", "action": "Resolve", "comment_id": thread["id"]}
        self.site.submit(f"/{self.name}/issues/resolve_conversation", WRITER, **form)

    def replies(self, pull):
        posts = self.api("GET", f"{self.path}/issues/{pull}/comments")
        reviews = f"{self.path}/pulls/{pull}/reviews"
        for review in self.api("GET", reviews, WRITER):
            posts += self.api("GET", f"{reviews}/{review['id']}/comments")
        posts.sort(key=lambda post: post["id"])
        return [post["body"] for post in posts if post["user"]["login"] == OURS]

    def merge(self, pull, squash=False):
        path = f"{self.path}/pulls/{pull}"
        found = self.api("GET", path)
        self.api("PATCH", path, WRITER, title=found["title"].removeprefix("WIP: "))
        head = found["head"]["sha"]
        wait_for(lambda: self.git("rev-parse", f"refs/pull/{pull}/head") == head)

        def merged():
            style = "squash" if squash else "merge"
            answer = self.site.attempt("POST", f"{path}/merge", WRITER, Do=style)
            assert answer.is_success or "try again later" in answer.text, answer.text
            return answer.is_success

        wait_for(merged, 30)
        return self.tip(found["base"]["ref"])

    def close_pull(self, pull):
        self.api("PATCH", f"{self.path}/pulls/{pull}", WRITER, state="closed")

    # --- Checks

    def set_status(self, commit, name, state, description="", url=""):
        description = "Has been cancelled" if state == "cancelled" else description
        status = {"context": name, "state": _STATES[state], "description": description}
        self.api("POST", f"{self.path}/statuses/{commit}", WRITER, **status, target_url=url)

    def run_job(self, commit, name, state, log=""):
        """Actions runs only a workflow that is in the commit, so this stores what it would."""
        id, ran = 1_000 + next(_numbers), {"status": _JOB_STATES[state], "commit_sha": commit}
        ran |= {"id": id, "repo_id": self._id, "owner_id": self._owner_id}
        (self.site.data / "actions_log" / f"{id}.log").write_text(log)
        rows = {
            "action_run": {"index": id, "trigger_user_id": 1, "ref": "refs/heads/main"},
            "action_run_job": {"run_id": id, "task_id": id, "name": name},
            "action_task": {"job_id": id, "log_filename": f"{id}.log", "log_in_storage": 1},
        }
        with closing(sqlite3.connect(self.site.data / "gitea.db", timeout=30)) as db, db:
            for table, own in rows.items():
                row = ran | own
                columns, marks = ",".join(f'"{c}"' for c in row), ",".join("?" * len(row))
                db.execute(f"INSERT INTO {table} ({columns}) VALUES ({marks})", [*row.values()])
        self.set_status(commit, name, state, url=f"/{self.name}/actions/runs/{id}/jobs/0")
