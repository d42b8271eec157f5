"""Where a real Gitea differs from the other forges."""

from contextlib import closing

import pytest

from nightcrew.core.settings import ForgeSettings
from nightcrew.forge import rate_limit
from nightcrew.forge.errors import Invalid
from nightcrew.forge.gitea import Gitea
from nightcrew.forge.protocol import REPLY_MARK
from tests.support.cli import wait_for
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


@pytest.fixture(autouse=True)
def _no_pause_between_writes(monkeypatch):
    monkeypatch.setattr(rate_limit.RateLimit, "until_next_write", lambda _: 0)


def opened(gitea, token=None, **settings):
    env = {"GITEA_TOKEN": token} if token else gitea.env
    return closing(Gitea(ForgeSettings(**gitea.settings(**settings)), env, 0))


@pytest.fixture
def forge(gitea):
    with opened(gitea) as forge:
        yield forge


def test_labels_that_gitea_cannot_filter_by_still_select(gitea, forge):
    shared = gitea.api("POST", "/orgs/acme/labels", name="shared", color="#000000")
    plain, both = gitea.add_issue("Plain"), gitea.add_issue("Both", labels=["Night", "a,b"])
    gitea.api("POST", f"{gitea.path}/issues/{plain}/labels", labels=[shared["id"]])

    def found(*labels):
        return [issue.number for issue in forge.labelled(labels)]

    assert found("unknown") == found("Night", "unknown") == []
    assert (found("shared"), found("night", "a,b")) == ([plain], [both])
    gitea.unlabel(both, "Night")
    gitea.label(both, "Night", by=STRANGER)
    assert forge.labelling(both, "night").login == STRANGER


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
    scopes = ["read:repository", "read:organization", "read:user"]
    with opened(gitea, gitea.site.new_token("coder", "wide", scopes)) as member:
        assert writers(member) == [ADMIN, WRITER, "coder"]


def test_only_our_own_pull_requests_are_found_with_the_commit_that_they_had(gitea, forge, repo):
    first = gitea.push(BRANCH, {"a": "1\n"})
    fork = gitea.add_fork(STRANGER)
    with opened(gitea, gitea.site.new_token(STRANGER, gitea.name), fork=fork) as stranger:
        theirs = stranger.open_draft(BRANCH, "main", "Theirs", "")
        assert forge.pulls_from(BRANCH) == []
        ours = forge.open_draft(BRANCH, "main", "Ours", "")
        assert stranger.pulls_from(BRANCH) == [theirs]

    merged_as = gitea.merge(ours.number)
    gitea.delete_branch(BRANCH)
    (found,) = forge.pulls_from(BRANCH)
    assert (found.number, found.commit, found.merged_as) == (ours.number, first, merged_as)
    gitea.push(BRANCH, {"b": "2\n"})
    assert forge.pull(ours.number) == found and forge.tip("nightcrew/run") is None
    with pytest.raises(Invalid):
        forge.reopen(ours.number)


def test_threads_on_one_line_stay_apart_and_a_reply_is_made_once(gitea, forge):
    gitea.push(BRANCH, {"a": "1\n2\n"})
    number = forge.open_draft(BRANCH, "main", "Ours", "").number
    reviews = f"{gitea.path}/pulls/{number}/reviews"

    def leave_unsent(body):
        form = {"origin": "diff", "side": "proposed", "path": "a", "line": 2, "content": body}
        gitea.site.submit(f"/{gitea.name}/pulls/{number}/files/reviews/comments", OURS, **form)

    def lines():
        return [c for c in forge.pull_comments(number) if c.path]

    old = gitea.comment_on_line(number, "Old", "a", 2)
    gitea.reply(number, old, "Agreed")
    gitea.resolve(number, old)
    gitea.comment_on_line(number, "New", "a", 2)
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


def test_the_log_of_a_real_job_is_read_where_the_token_can_reach_it(gitea, forge):
    commit, run = gitea.push(BRANCH, {".gitea/workflows/ci.yml": WORKFLOW}), gitea.site.as_runner
    for result in ("RESULT_CANCELLED", "RESULT_FAILURE"):
        task = wait_for(lambda: run("FetchTask").get("task"))["id"]
        run("UpdateLog", taskId=task, rows=[{"content": f"Ends in {result}"}], noMore=True)
        run("UpdateTask", state={"id": task, "result": result})

    lint, test = forge.checks(commit)
    assert (lint.state, test.state, test.name) == ("cancelled", "failed", "CI / test (push)")
    assert "Ends in RESULT_FAILURE" in forge.log_of(test)

    gitea.make_private()
    assert forge.log_of(test) == ""
    with opened(gitea, gitea.site.new_token(ADMIN, gitea.name)) as owner:
        assert "Ends in RESULT_FAILURE" in owner.log_of(test)
