"""One repository of a GitHub on loopback: a bare git repository, and the REST API over it.

It follows GitHub's REST docs, and notes in `broken` each request that goes against them.
"""

import itertools
import re
from urllib.parse import unquote, urlencode

from nightcrew.chaos.forge import TOKEN
from nightcrew.chaos.loopback import HANG_UP, Answer
from tests.support.forge_stand_in import StandIn, now
from tests.support.forges import OURS, STRANGER, WRITER, SeenPull, error

__all__ = ["HANG_UP", "TOKEN", "Answer", "GitHubServer", "error"]
_ID = 1296269
_VERDICTS = {"change_request": "CHANGES_REQUESTED", "approval": "APPROVED", "review": "COMMENTED"}
_CONCLUSIONS = {"passed": "success", "failed": "failure", "pending": None}


def invalid(**detail):
    errors = [{"resource": "PullRequest", "code": "custom", **detail}]
    return Answer(422, {"message": "Validation Failed", "errors": errors})


class GitHubServer(StandIn):
    kind, api_path, token_env = "github", "/api/v3", "GITHUB_TOKEN"
    rate_limit_prefix = "x-ratelimit"

    def __init__(self, folder):
        super().__init__(folder, "acme/widgets")
        self.drafts, self.is_app = True, False
        self.issues, self.pulls, self.posts = {}, {}, {}
        self.statuses, self.check_runs, self.workflow_runs = {}, [], []
        self._numbers, self._resolved = itertools.count(1), set()

    def add_issue(self, title, body=None, labels=(), by=WRITER, **more):
        number = next(self._numbers)
        fields = {"number": number, "title": title, "state": "open", "labels": [], **more}
        self.issues[number] = self._post(body, f"issues/{number}", by) | fields
        for label in labels:
            self.label(number, label, by)
        return number

    def label(self, issue, label, by=WRITER):
        self.issues[issue]["labels"].append({"name": label})
        self._note_event(issue, "labeled", label, by)

    def unlabel(self, issue, label):
        self.issues[issue]["labels"].remove({"name": label})
        self._note_event(issue, "unlabeled", label, WRITER)

    def close_issue(self, issue):
        self.issues[issue]["state"] = "closed"

    def add_post(self, path, body, /, by=WRITER, **more):
        """A comment or a review, for the list at `path`, such as `pulls/3/reviews`."""
        id, time = next(self._ids), "submitted_at" if path.endswith("reviews") else "updated_at"
        post = self._post(body, f"{path}#{id}", by) | {"id": id, time: now(), **more}
        self.posts.setdefault(path, []).append(post)
        return post

    def comment(self, pull, body, by=WRITER):
        return self.add_post(f"issues/{pull}/comments", body, by)

    comment_on_issue = comment

    def edit_comment(self, comment, body):
        comment.update(body=body, updated_at=now())

    def review(self, pull, body, verdict="change_request", by=WRITER):
        return self.add_post(f"pulls/{pull}/reviews", body, by, state=_VERDICTS[verdict])

    def comment_on_line(self, pull, body, path, line, by=WRITER, **more):
        review = self.review(pull, "", "review", by)  # Even a lone comment comes in one.
        more |= {"path": path, "original_line": line, "pull_request_review_id": review["id"]}
        return self.add_post(f"pulls/{pull}/comments", body, by, diff_hunk="@@ -1 +1 @@", **more)

    def reply(self, pull, thread, body, by=WRITER):
        place = thread["path"], thread["original_line"]
        return self.comment_on_line(pull, body, *place, by, in_reply_to_id=thread["id"])

    def resolve(self, pull, thread):
        self._resolved.add(thread["id"])

    def replies(self, pull):
        posts = [
            p for at in ("issues", "pulls") for p in self.posts.get(f"{at}/{pull}/comments", [])
        ]
        ours = [p for p in posts if p["user"] == self._user(OURS)]
        return [post["body"] for post in sorted(ours, key=lambda post: post["id"])]

    def set_status(self, commit, name, state, description=""):
        self.statuses.setdefault(commit, {})[name] = {
            "context": name,
            "state": {"passed": "success", "failed": "failure", "pending": "pending"}[state],
            "description": description or None,
            "target_url": f"https://ci.example.test/{next(self._ids)}",
        }

    def start_workflow(self, commit, workflow, event="pull_request"):
        """Returns its check suite."""
        id = next(self._ids)
        run = {"id": id, "check_suite_id": id, "workflow_id": workflow, "event": event}
        self.workflow_runs.insert(0, run | {"head_sha": commit})
        return id

    def run_job(self, commit, name, state, log="", suite=0, app="github-actions", **output):
        """`state` may also be one of GitHub's conclusions, and `log` None if it has expired."""
        id, conclusion = next(self._ids), _CONCLUSIONS.get(state, state)
        self.posts[f"check-runs/{id}/annotations"] = notes = output.pop("annotations", [])
        self.logs[id] = log
        self.check_runs.append(
            {
                "id": id,
                "head_sha": commit,
                "name": name,
                "status": "completed" if conclusion else "in_progress",
                "conclusion": conclusion,
                "html_url": f"{self.origin}/{self.name}/runs/{id}",
                "output": {"title": None, "annotations_count": len(notes), **output},
                "app": {"slug": app},
                "check_suite": {"id": suite},
            }
        )

    def pull_from(self, branch):
        (pull,) = (pull for pull in self.pulls.values() if pull["head"]["ref"] == branch)
        return self._fresh(pull)

    def pulls_of(self, branch):
        return [
            SeenPull(
                *(pull[name] for name in ("number", "title", "body")),
                base=pull["base"]["ref"],
                draft=pull["draft"],
                state="merged" if pull["merged_at"] else pull["state"],
            )
            for pull in self.pulls.values()
            if pull["head"]["ref"] == branch
        ]

    def open_from_fork(self, fork, branch):
        return self._create(branch, "main", "Theirs", "", head_repo=fork).body["number"]

    def merge(self, pull, squash=False):
        with self._lock:
            found = self._fresh(self.pulls[pull])
            commit = self._merge(found["base"]["ref"], found["head"]["sha"], squash)
            found.update(state="closed", merged_at=now(), merge_commit_sha=commit)
        return commit

    def close_pull(self, pull):
        self._fresh(self.pulls[pull])["state"] = "closed"

    def _user(self, login):
        is_bot = login == OURS and self.is_app
        return {"login": f"{login}[bot]" if is_bot else login, "type": "Bot" if is_bot else "User"}

    def _post(self, body, page, by):
        return {
            "body": body,
            "html_url": f"{self.origin}/{self.name}/{page}",
            "user": self._user(by),
            "author_association": "OWNER" if by == WRITER else "NONE",
        }

    def _note_event(self, issue, event, label, by):
        self.issues[issue]["updated_at"] = now()
        self.posts.setdefault(f"issues/{issue}/events", []).append(
            {"event": event, "label": {"name": label}, "actor": self._user(by), "created_at": now()}
        )

    def _has_its_headers(self, headers):
        return headers["User-Agent"] and headers["X-GitHub-Api-Version"] == "2022-11-28"

    def _is_charged(self, call, answer):
        return answer.status != 304 or not call.authorization

    def _serve(self, call):
        if call.authorization not in (None, f"Bearer {self.token}"):
            return error(401, "Bad credentials")
        if (call.method, call.path) == ("POST", "/api/graphql"):
            if not call.authorization:
                return error(401, "This endpoint requires you to be authenticated.")
            return self._threads(**call.body["variables"])
        found = re.fullmatch(r"/api/v3/(?:repos/([^/]+/[^/]+)|repositories/\d+)/?(.*)", call.path)
        hidden = not call.authorization and (self.private or call.method != "GET")
        if found and not hidden and found[1] in self.forks and not found[2]:
            return Answer(200, {"full_name": found[1], "parent": {"full_name": self.name}})
        if not found or hidden or found[1] not in (None, self.name, self.former_name):
            return error(404, "Not Found")
        here = f"{self.url}/repositories/{_ID}/{found[2]}".rstrip("/")
        if found[1] not in (None, self.name):
            location = f"{here}?{urlencode(call.query)}"
            return error(301 if call.method == "GET" else 307, "Moved", location=location)
        with self._lock:
            result = self._route(call, unquote(found[2]))
        if isinstance(result, list):
            return self._page(result, here, call.query, 30)
        if isinstance(result, tuple):
            return self._page(result[1], here, call.query, 30, key=result[0])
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
            case "GET", "issues" | "pulls", number, "comments" | "reviews" | "events" if (
                number in self.issues
            ):
                return self.posts.get(path, [])
            case "POST", "issues", number, "comments" if number in self.issues:
                return self._refusal(call.body) or Answer(
                    201, self.comment(number, call.body["body"], OURS)
                )
            case "POST", "pulls", number, "comments", top, "replies":
                return self._refusal(call.body) or self._reply(number, top, call.body["body"])
            case "GET", "pulls":
                owner, _, branch = call.query.get("head", "").partition(":")
                pulls = map(self._fresh, self._listed(self.pulls, call.query))
                return [
                    pull
                    for pull in pulls
                    if pull["head"]["ref"] == branch
                    and pull["head"]["repo"]["full_name"].startswith(f"{owner}/")
                ]
            case "GET", "pulls", number if number in self.pulls:
                return self._fresh(self.pulls[number])
            case "POST", "pulls":
                return self._refusal(call.body) or self._create(**call.body)
            case "PATCH", "pulls", number if number in self.pulls:
                return self._refusal(call.body) or self._update(self.pulls[number], call.body)
            case "GET", "git", "ref", "heads", *_ if tip := self.tip(path.split("/", 3)[3]):
                return {"object": {"sha": tip, "type": "commit"}}
            case "GET", "collaborators", login, "permission":
                return self._permission(login)
            case "GET", *parts:
                return self._route_checks(call, path, parts)
        return error(404, "Not Found")

    def _route_checks(self, call, path, parts):
        """A pair is a list, and the key that each of its pages holds it under."""
        match parts:
            case "commits", commit, "status":
                return "statuses", list(self.statuses.get(commit, {}).values())
            case "commits", commit, "check-runs":
                runs = [run for run in self.check_runs if run["head_sha"] == commit]
                latest = {(run["check_suite"]["id"], run["name"]): run for run in runs}
                return "check_runs", list(latest.values())[::-1]
            case "check-runs", _, "annotations" if path in self.posts:
                return self.posts[path]
            case "actions", "runs":
                commit = call.query["head_sha"]
                return "workflow_runs", [w for w in self.workflow_runs if w["head_sha"] == commit]
            case "actions", "jobs", job, "logs" if job in self.logs:
                return error(410, "Gone") if self.logs[job] is None else self._redirect_to_log(job)
        return error(404, "Not Found")

    def _listed(self, table, query):
        chosen = [i for i in table.values() if query.get("state", "open") in ("all", i["state"])]
        return chosen if query.get("direction") == "asc" else chosen[::-1]

    def _issue(self, issue):
        return issue | {"comments": len(self.posts.get(f"issues/{issue['number']}/comments", []))}

    def _head_of(self, pull):
        return self._head(pull["head"]["repo"]["full_name"], pull["head"]["ref"])

    def _fresh(self, pull):
        if pull["state"] == "open":
            pull["head"]["sha"] = self._head_of(pull)
        return pull

    def _permission(self, login):
        if login not in (WRITER, STRANGER, OURS):
            return error(404, f"{login} is not a user")
        if OURS not in self.writers:
            return error(403, "Must have push access to view collaborator permission.")
        return {"permission": "write" if login in self.writers else "read"}

    def _reply(self, number, top, body):
        for post in self.posts.get(f"pulls/{number}/comments", []):
            if post["id"] == top and not post.get("in_reply_to_id"):
                return Answer(201, self.reply(number, post, body, OURS))
        return error(404, "Parent comment not found")

    def _threads(self, number, after, **_):
        posts = self.posts.get(f"pulls/{number}/comments", [])
        tops = [post["id"] for post in posts if not post.get("in_reply_to_id")]
        end = int(after or 0) + self.page_size
        nodes = [
            {
                "isResolved": id in self._resolved,
                "comments": {"nodes": [{"fullDatabaseId": str(id)}]},
            }
            for id in tops[int(after or 0) : end]
        ]
        threads = {
            "nodes": nodes,
            "pageInfo": {"hasNextPage": end < len(tops), "endCursor": str(end)},
        }
        return Answer(200, {"data": {"repository": {"pullRequest": {"reviewThreads": threads}}}})

    def _refusal(self, fields):
        for name, most in (("title", 256), ("body", 65_536)):
            if len(fields.get(name, "")) > most:
                return invalid(message=f"{name} is too long (maximum is {most} characters)")
        if "base" in fields and not self.tip(fields["base"]):
            return invalid(field="base", code="invalid")
        return None

    def _create(self, head, base, title, body, draft=False, head_repo=None):
        owner, _, head = head.rpartition(":")
        source = head_repo or self.name
        if not (commit := self._head(source, head)) or not source.startswith(owner):
            return invalid(field="head", code="invalid")
        if draft and not self.drafts:
            return invalid(message="Draft pull requests are not supported in this repository.")
        if self.git("rev-list", "--count", f"{base}..{commit}") == "0":
            return invalid(message=f"No commits between {base} and {head}")
        for pull in self.pulls.values():
            ends = pull["head"]["repo"]["full_name"], pull["head"]["ref"], pull["base"]["ref"]
            if pull["state"] == "open" and ends == (source, head, base):
                return invalid(message=f"A pull request already exists for acme:{head}.")
        number = self.add_issue(title, body, pull_request={})
        self.pulls[number] = self._post(body, f"pull/{number}", OURS) | {
            "number": number,
            "title": title,
            "state": "open",
            "draft": draft,
            "merged_at": None,
            "merge_commit_sha": "0" * 40,
            "head": {"ref": head, "repo": {"full_name": source}},
            "base": {"ref": base, "sha": self.tip(base)},
        }
        return Answer(201, self._fresh(self.pulls[number]))

    def _update(self, pull, fields):
        if fields.get("state") == "open" and not self._head_of(pull):
            return invalid(message="state cannot be changed. The branch has been deleted.")
        pull |= {name: fields[name] for name in ("title", "body", "state") if name in fields}
        pull["base"]["ref"] = fields.get("base", pull["base"]["ref"])
        return self._fresh(pull)
