"""One project of a GitLab on loopback: a bare git repository, and the REST API over it.

It follows GitLab's REST docs, and notes in `broken` each request that goes against them, or that
would run a quick action.
"""

import itertools
import re
from urllib.parse import unquote, urlencode

from nightcrew.chaos.loopback import Answer
from tests.support.forge_stand_in import StandIn, now
from tests.support.forges import OURS, STRANGER, WRITER, SeenPull, error

_ID = 278964
_USERS = {WRITER: 1, STRANGER: 2, OURS: 3}
_STATUSES = {"passed": "success", "cancelled": "canceled", "pending": "running"}
_NOT_FOUND = error(404, "404 Not found")


def _user(name):
    return {"id": _USERS.get(name, 99), "username": name, "state": "active"}


class GitLabServer(StandIn):
    kind, api_path, token_env = "gitlab", "/api/v4", "GITLAB_TOKEN"
    rate_limit_prefix = "ratelimit"

    def __init__(self, folder):
        super().__init__(folder, "acme/tools/widgets")
        self.issues, self.requests, self.pipelines, self.statuses = {}, {}, [], []
        self.members = {STRANGER: {"access_level": 20}}
        """Those who are not `writers`."""
        self._lists = {}
        self._issue_numbers, self._request_numbers = itertools.count(1), itertools.count(1)

    def add_issue(self, title, body=None, labels=(), by=WRITER):
        iid = next(self._issue_numbers)
        self.issues[iid] = {
            "iid": iid,
            "web_url": f"{self.origin}/{self.name}/-/work_items/{iid}",
            "title": title,
            "description": body,
            "state": "opened",
            "author": _user(by),
            "labels": [],
            "user_notes_count": 0,
        }
        for label in labels:
            self.label(iid, label, by)
        return iid

    def label(self, issue, label, by=WRITER):
        self.issues[issue]["labels"].append(label)
        self._note_label(issue, "add", label, by)

    def unlabel(self, issue, label):
        self.issues[issue]["labels"].remove(label)
        self._note_label(issue, "remove", label, WRITER)

    def comment_on_issue(self, issue, body, by=WRITER):
        self.issues[issue]["user_notes_count"] += 1
        self._list("issues", issue, "notes").append(self._note(body, by))

    def close_issue(self, issue):
        self.issues[issue]["state"] = "closed"
        self._list("issues", issue, "notes").append(self._note("closed", WRITER, system=True))

    def pulls_of(self, branch):
        return [
            SeenPull(
                number=request["iid"],
                title=request["title"].removeprefix("Draft: "),
                body=request["description"],
                base=request["target_branch"],
                draft=request["title"].startswith("Draft: "),
                state=request["state"].replace("opened", "open"),
            )
            for request in self.requests.values()
            if request["source_branch"] == branch
        ]

    def open_from_fork(self, fork, branch):
        return self._create(self._id_of(fork), branch, "main", "Theirs", "", _ID).body["iid"]

    def comment(self, pull, body, by=WRITER, **more):
        return self._discuss(pull, self._note(body, by, **more))["notes"][0]

    def edit_comment(self, comment, body):
        comment.update(body=body, updated_at=now())

    def review(self, pull, body, verdict="change_request", by=WRITER):
        state = {"change_request": "requested_changes", "approval": "approved"}.get(verdict)
        reviewers = self._list("merge_requests", pull, "reviewers")
        reviewers[:] = [reviewer for reviewer in reviewers if reviewer["user"] != _user(by)]
        reviewers.append({"user": _user(by), "state": state or "reviewed"})
        if body:
            self.comment(pull, body, by)
        self.comment(pull, "left review comments", by, system=True)

    def comment_on_line(self, pull, body, path, line, by=WRITER):
        position = {"new_path": path, "old_path": path, "new_line": line, "old_line": None}
        return self._discuss(pull, self._note(body, by, position=position, resolved=False))

    def reply(self, pull, thread, body, by=WRITER):
        first = thread["notes"][0]
        shared = {name: first[name] for name in ("position", "resolved") if name in first}
        thread["notes"].append(self._note(body, by, **shared))
        return thread["notes"][-1]

    def resolve(self, pull, thread):
        for note in thread["notes"]:
            note.update(resolved=True, updated_at=now())

    def replies(self, pull):
        notes = [n for d in self._list("merge_requests", pull, "discussions") for n in d["notes"]]
        ours = [note for note in notes if note["author"] == _user(OURS)]
        return [note["body"] for note in sorted(ours, key=lambda note: note["id"])]

    def start_pipeline(self, commit, ref="a-branch", project=None, **more):
        id = next(self._ids)
        place = {"id": id, "project_id": self._id_of(project or self.name), "sha": commit}
        pipeline = place | {"ref": ref, "status": "running", "source": "push", **more}
        self.pipelines.insert(0, pipeline | {"web_url": f"{self.origin}/-/pipelines/{id}"})
        return self.pipelines[0]

    def start_merged_results(self, pull):
        request = self._fresh(self.requests[pull])
        parents = ["-p", request["target_branch"], "-p", request["sha"]]
        trial = self.git("commit-tree", "-m", "Trial", *parents, f"{request['sha']}^{{tree}}")
        request["head_pipeline"] = self.start_pipeline(trial, f"refs/merge-requests/{pull}/merge")
        return request["head_pipeline"]

    def set_status(self, commit, name, state, description=""):
        url = f"https://ci.example.test/{next(self._ids)}"
        self._add_status(commit, name, state, "external", description=description, target_url=url)

    def run_job(self, commit, name, state, log="", **more):
        """`state` may also be one of GitLab's statuses, and `log` None if it has been erased."""
        self.logs[self._add_status(commit, name, state, "job", **more)] = log

    def trigger(self, commit, name, state):
        """A job that starts a child pipeline. Returns that."""
        child = self.start_pipeline(commit, source="parent_pipeline")
        self._add_status(commit, name, state, "bridge", downstream_pipeline=child)
        return child

    def merge(self, pull, squash=False):
        with self._lock:
            request = self._fresh(self.requests[pull])
            commit = self._merge(request["target_branch"], request["sha"], squash)
            request |= {"state": "merged", f"{'squash' if squash else 'merge'}_commit_sha": commit}
        return commit

    def close_pull(self, pull):
        self._fresh(self.requests[pull])["state"] = "closed"

    def _list(self, *path):
        return self._lists.setdefault(path, [])

    def _note(self, body, by, **more):
        note = {"id": next(self._ids), "body": body, "author": _user(by), "updated_at": now()}
        return note | {"system": False, **more}

    def _discuss(self, pull, note):
        discussion = {"id": f"{note['id']:040x}", "notes": [note]}
        self._list("merge_requests", pull, "discussions").append(discussion)
        return discussion

    def _note_label(self, issue, action, label, by):
        event = {"id": next(self._ids), "action": action, "label": {"name": label}}
        events = self._list("issues", issue, "resource_label_events")
        events.append(event | {"user": _user(by), "created_at": now()})

    def _add_status(self, commit, name, state, kind, pipeline=None, **more):
        known = self._pipelines_of(_ID, commit)
        pipeline = pipeline or (known[0] if known else self.start_pipeline(commit))
        id, key = next(self._ids), (pipeline["id"], name)
        self.statuses = [s for s in self.statuses if (s["pipeline_id"], s["name"]) != key]
        self.statuses.append(
            {"id": id, "name": name, "status": _STATUSES.get(state, state), "kind": kind}
            | {"pipeline_id": pipeline["id"], "ref": pipeline["ref"], "allow_failure": False}
            | {"project_id": pipeline["project_id"], **more}
        )
        return id

    def _pipelines_of(self, project, commit):
        found = [p for p in self.pipelines if (p["project_id"], p["sha"]) == (project, commit)]
        return [pipeline for pipeline in found if pipeline["source"] != "parent_pipeline"]

    def _projects(self):
        return dict(enumerate([self.name, *self.forks], _ID))

    def _id_of(self, name):
        return next((id for id, known in self._projects().items() if known == name), None)

    def _serve(self, call):
        if call.authorization not in (None, f"Bearer {self.token}"):
            return error(401, "401 Unauthorized")
        if not call.authorization and call.method != "GET":
            return error(401, "401 Unauthorized")
        names = call.path.removeprefix(f"{self.api_path}/").split("/")
        parts = [
            int(name) if name.isdigit() and len(name) < 40 else unquote(name) for name in names
        ]
        for text in (call.body.get("body"), call.body.get("description")):
            if re.search(r"(?m)^/\w+( |$)", (text or "").replace("\r", "")):
                self.broken.append(f"{call.path} ran a quick action")
        with self._lock:
            result = self._route(call, parts)
        if isinstance(result, list):
            return self._page(result, f"{self.origin}{call.path}", call.query, 20)
        return result if isinstance(result, Answer) else Answer(200, result)

    def _route(self, call, parts):
        match parts:
            case ["users"]:
                return [_user(name) for name in _USERS if name == call.query["username"].lower()]
            case "projects", name, *rest if name == self.former_name:
                if call.method != "GET":
                    return error(405, "Non GET methods are not allowed for moved projects")
                path = "/".join(map(str, [self.url, "projects", _ID, *rest]))
                return error(301, "Moved", location=f"{path}?{urlencode(call.query)}")
            case "projects", name, *rest if call.authorization or not self.private:
                project = self._id_of(name) or name
                if project in self._projects():
                    return self._route_project(call, project, rest)
        return error(404, "404 Project Not Found")

    def _route_project(self, call, project, parts):
        match call.method, *parts:
            case ["GET"]:
                name = self._projects()[project]
                return {
                    "id": project,
                    "path_with_namespace": name,
                    "forked_from_project": None
                    if project == _ID
                    else {"path_with_namespace": self.name},
                    "web_url": f"{self.origin}/{name}",
                }
            case "POST", "merge_requests":
                return self._create(project, **call.body)
            case "GET", "pipelines" | "jobs", *_:
                return self._route_ci(call, project, parts)
            case "GET", "repository", "commits", commit, "statuses":
                ids = {pipeline["id"] for pipeline in self._pipelines_of(project, commit)}
                found = [status for status in self.statuses if status["pipeline_id"] in ids]
                return found[::-1] if call.query.get("sort") == "desc" else found
            case _ if project != _ID:
                return _NOT_FOUND
            case "GET", "repository", "commits", commit:
                return {"id": commit, "parent_ids": self.git("rev-parse", f"{commit}^@").split()}
            case "GET", "repository", "branches", branch if tip := self.tip(branch):
                return {"name": branch, "commit": {"id": tip}}
            case "GET", "members", "all", id:
                members = self.members | {name: {"access_level": 30} for name in self.writers}
                found = [_user(name) | more for name, more in members.items() if _USERS[name] == id]
                return found[0] if found else _NOT_FOUND
            case "GET", "issues":
                labels = set(filter(None, call.query.get("labels", "").split(","))) - {"Any"}
                issues = [i for i in self.issues.values() if labels <= set(i["labels"])]
                return self._listed(issues, call.query)
            case "GET", "issues", iid if iid in self.issues:
                return self.issues[iid]
            case "GET", "issues", iid, "notes" if iid in self.issues:
                return self._listed(self._list(*parts), call.query)
            case "GET", "issues", iid, "resource_label_events" if iid in self.issues:
                return self._list(*parts)
            case "GET", "merge_requests":
                branch = call.query["source_branch"]
                found = [r for r in self.requests.values() if r["source_branch"] == branch]
                return self._listed([self._fresh(request) for request in found], call.query)
            case _, "merge_requests", iid, *rest if iid in self.requests:
                return self._route_request(call, iid, rest)
        return _NOT_FOUND

    def _route_request(self, call, iid, parts):
        match call.method, *parts:
            case ["GET"]:
                return self._fresh(self.requests[iid])
            case ["PUT"]:
                return self._update(self.requests[iid], **call.body)
            case "GET", "discussions" | "reviewers" as name:
                return self._list("merge_requests", iid, name)
            case "GET", "approvals":
                reviewers = self._list("merge_requests", iid, "reviewers")
                return {
                    "approved_by": [
                        {"user": r["user"]} for r in reviewers if r["state"] == "approved"
                    ]
                }
            case "POST", "notes":
                return Answer(201, self.comment(iid, call.body["body"], OURS))
            case "POST", "discussions", id, "notes":
                for thread in self._list("merge_requests", iid, "discussions"):
                    if thread["id"] == id:
                        return Answer(201, self.reply(iid, thread, call.body["body"], OURS))
        return _NOT_FOUND

    def _route_ci(self, call, project, parts):
        here = [status for status in self.statuses if status["project_id"] == project]
        jobs = {
            s["id"]: s
            | {"web_url": f"{self.origin}/-/jobs/{s['id']}", "failure_reason": "script_failure"}
            for s in here
            if s["kind"] == "job"
        }
        match parts:
            case ["pipelines"]:
                found = self._pipelines_of(project, call.query["sha"])
                return [pipeline | {"yaml_errors": None} for pipeline in found]
            case "pipelines", id:
                return next(pipeline for pipeline in self.pipelines if pipeline["id"] == id)
            case "pipelines", id, "bridges":
                return [s for s in here if (s["pipeline_id"], s["kind"]) == (id, "bridge")]
            case "pipelines", id, "jobs":
                wanted = (id, call.query["scope"])
                return [
                    job for job in jobs.values() if (job["pipeline_id"], job["status"]) == wanted
                ]
            case "jobs", id if id in jobs:
                return jobs[id]
            case "jobs", id, "trace" if id in jobs and self.logs[id] is not None:
                return Answer(200, self.logs[id].encode())
        return _NOT_FOUND

    def _listed(self, entries, query):
        chosen = [e for e in entries if query.get("state", "all") in ("all", e.get("state"))]
        return chosen if query.get("sort") == "asc" else chosen[::-1]

    def _fresh(self, request):
        if request["state"] == "opened":
            source = self._projects()[request["source_project_id"]]
            request["sha"] = self._head(source, request["source_branch"]) or request.get("sha")
        return request

    def _create(self, project, source_branch, target_branch, title, description, target_project_id):
        if len(title) > 255:
            return error(400, {"title": ["is too long (maximum is 255 characters)"]})
        if target_project_id != _ID or not self.tip(target_branch):
            return error(400, {"target_branch": ["does not exist"]})
        ends = {"source_project_id": project, "source_branch": source_branch}
        ends |= {"target_project_id": _ID, "target_branch": target_branch, "state": "opened"}
        for iid, request in self.requests.items():
            if ends.items() <= request.items():
                said = f"Another open merge request already exists for this source branch: !{iid}"
                return error(409, [said])
        iid = next(self._request_numbers)
        url = f"{self.origin}/{self.name}/-/merge_requests/{iid}"
        self.requests[iid] = ends | {"iid": iid, "web_url": url, "title": title}
        return Answer(201, self._update(self.requests[iid], description=description))

    def _update(self, request, state_event=None, **fields):
        if not (state_event or fields):
            return Answer(400, {"error": "at least one parameter must be provided"})
        if state_event == "reopen" and request["state"] == "closed":
            request["state"] = "opened"
        request |= fields
        return self._fresh(request)
