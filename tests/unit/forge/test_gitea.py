"""Where a real Gitea differs from the other forges."""

import time

import pytest

from nightcrew.forge.errors import Invalid
from nightcrew.forge.protocol import REPLY_MARK
from tests.support.cli import wait_for
from tests.support.forge_clients import client, open_pull
from tests.support.forges import OURS, STRANGER, WRITER
from tests.support.gitea_process import ADMIN

BRANCH = "nightcrew/run/job"
DONE = f"Done.\n\n{REPLY_MARK}1 -->"
WORKFLOW = """\
name: CI
on: push
jobs:
  lint: {runs-on: tests, steps: [{run: "true"}]}
  test: {runs-on: tests, steps: [{run: "true"}]}
"""


@pytest.fixture
def forge(gitea):
    with client(gitea) as forge:
        yield forge


def client_of(gitea, login, scopes=()):
    token = gitea.site.new_token(login, f"{gitea.name} again", *scopes)
    return client(gitea, {"GITEA_TOKEN": token})


def test_labels_that_gitea_cannot_filter_by_still_select(gitea, forge):
    shared = gitea.api("POST", "/orgs/acme/labels", name="shared", color="#000000")
    plain, both = gitea.add_issue("Plain"), gitea.add_issue("Both", labels=["Night", "a,b"])
    gitea.api("POST", f"{gitea.path}/issues/{plain}/labels", labels=[shared["id"]])

    def found(*labels):
        return [issue.number for issue in forge.labelled(labels)]

    assert found("unknown") == found("Night", "unknown") == []
    assert (found("shared"), found("night", "a,b")) == ([plain], [both])

    before = forge.issue(both).updated
    wait_for(lambda: time.time() > before + 1)
    gitea.unlabel(both, "Night")
    gitea.label(both, "Night")
    assert forge.issue(both).updated > before


def test_a_team_that_can_be_assigned_but_cannot_push_may_not_write(gitea, forge):
    def team(login, **units):
        gitea.site.add_account(login)
        rights = {f"repo.{unit}": right for unit, right in units.items()}
        id = gitea.api("POST", "/orgs/acme/teams", name=login, units_map=rights)["id"]
        gitea.api("PUT", f"/teams/{id}/members/{login}")
        gitea.api("PUT", f"/teams/{id}/repos/{gitea.name}")

    def writers(forge):
        everyone = [ADMIN, WRITER, STRANGER, "coder", "triager", "nobody"]
        return [login for login in everyone if forge.may_write(login)]

    gitea.grant(STRANGER, "read")
    team("coder", code="write", pulls="write")
    assert writers(forge) == [ADMIN, WRITER, "coder"]

    team("triager", code="read", issues="write", pulls="read")
    assert "triager" in [user["login"] for user in gitea.api("GET", f"{gitea.path}/assignees")]
    assert writers(forge) == []
    with client_of(gitea, "coder", ["read:organization", "read:user"]) as member:
        assert writers(member) == [ADMIN, WRITER, "coder"]


def test_a_job_has_one_name_on_a_pull_request_and_on_its_base(gitea, forge):
    commit, page = gitea.push("main", {"app.py": ""}), f"/{gitea.name}/actions/runs/1/jobs/0"
    gitea.set_status(commit, "CI / test (3.13) (pull_request)", "failed", url=page)
    gitea.set_status(commit, "CI / test (3.13) (push)", "passed", url=page)

    assert [(c.name, c.state) for c in forge.checks(commit)] == [("CI / test (3.13)", "failed")]


@pytest.mark.slow
def test_a_merged_pull_request_keeps_its_commit_whatever_becomes_of_its_branch(gitea, forge):
    ours = open_pull(gitea, forge, BRANCH)
    merged_as = gitea.merge(ours.number)
    gitea.delete_branch(BRANCH)
    (found,) = forge.pulls_from(BRANCH)
    assert (found.number, found.commit, found.merged_as) == (ours.number, ours.commit, merged_as)
    gitea.push(BRANCH, {"b": "2\n"})
    assert forge.pull(ours.number) == found and forge.tip("nightcrew/run") is None
    with pytest.raises(Invalid):
        forge.reopen(ours.number)


@pytest.mark.slow
def test_threads_on_one_line_stay_apart_and_a_reply_is_made_once(gitea, forge):
    number = open_pull(gitea, forge).number
    reviews = f"{gitea.path}/pulls/{number}/reviews"

    def leave_unsent(body):
        form = {"origin": "diff", "side": "proposed", "path": "app.py", "line": 1, "content": body}
        gitea.site.submit(f"/{gitea.name}/pulls/{number}/files/reviews/comments", OURS, **form)

    def lines():
        return [c for c in forge.pull_comments(number) if c.path]

    old = gitea.comment_on_line(number, "Old", "app.py", 1)
    gitea.reply(number, old, "Agreed")
    gitea.resolve(number, old)
    gitea.comment_on_line(number, "New", "app.py", 1)
    leave_unsent(DONE)
    forge.reply(number, lines()[-1].thread, DONE)

    threads = [(c.body, c.kind, c.resolved) for c in lines()]
    assert threads == [
        *[("Old", "line", True), ("Agreed", "reply", True)],
        *[("New", "line", False), (DONE, "reply", False)],
    ]
    leave_unsent("A draft by the person whose token it is")
    forge.reply(number, lines()[-1].thread, "In the conversation")
    assert gitea.replies(number) == [DONE, "In the conversation"]

    gitea.review(number, "First")
    gitea.api("POST", f"{reviews}/{gitea.review(number, 'Second')}/dismissals", message="No")
    verdicts = [c.body for c in forge.pull_comments(number) if c.kind == "change_request"]
    assert verdicts == ["First"]


@pytest.mark.slow
def test_the_log_of_a_real_job_is_read_where_the_token_can_reach_it(gitea, forge):
    commit, run = gitea.push("main", {".gitea/workflows/ci.yml": WORKFLOW}), gitea.site.as_runner
    for result in ("RESULT_CANCELLED", "RESULT_FAILURE"):
        task = wait_for(lambda: run("FetchTask").get("task"))["id"]
        run("UpdateLog", taskId=task, rows=[{"content": f"Ends in {result}"}], noMore=True)
        run("UpdateTask", state={"id": task, "result": result})

    lint, test = forge.checks(commit)
    assert (lint.state, test.state, test.name) == ("cancelled", "failed", "CI / test")
    assert "Ends in RESULT_FAILURE" in forge.log_of(test)

    gitea.private = True
    assert forge.log_of(test) == ""
    with client_of(gitea, ADMIN) as owner:
        assert "Ends in RESULT_FAILURE" in owner.log_of(test)
