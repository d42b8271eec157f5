"""What is particular to GitHub in checks, threads and rights."""

import pytest

from nightcrew.chaos.loopback import Answer
from nightcrew.forge.errors import Denied, Outage
from nightcrew.forge.github import threads
from nightcrew.forge.protocol import REPLY_MARK
from tests.support.forge_clients import client, states
from tests.support.forges import OURS, STRANGER, WRITER, error

COMMIT = "c" * 40


@pytest.fixture
def forge(github):
    with client(github) as forge:
        yield forge


@pytest.fixture
def number(github):
    return github.add_issue("Pull", pull_request={})


def test_each_conclusion_has_its_state(github, forge):
    expected = dict.fromkeys(["success", "neutral", "skipped"], "passed")
    expected |= dict.fromkeys(["failure", "timed_out", "startup_failure"], "failed")
    expected |= dict.fromkeys(["cancelled", "stale"], "cancelled")
    expected |= dict.fromkeys(["action_required", "pending"], "pending")
    for conclusion in expected:
        github.run_job(COMMIT, conclusion, conclusion)

    assert states(forge.checks(COMMIT)) == expected


def test_a_failure_is_cleared_only_by_its_own_workflow_running_the_job_again(github, forge):
    def run(workflow, state):
        github.run_job(COMMIT, "test", state, suite=github.start_workflow(COMMIT, workflow))
        return states(forge.checks(COMMIT))["test"]

    assert run(1, "failed") == "failed"
    assert run(2, "passed") == "failed"
    assert run(1, "skipped") == "failed"
    assert run(1, "passed") == "passed"


def test_another_apps_check_speaks_through_its_output_and_annotations(github, forge):
    note = {"path": "app.py", "start_line": 3, "annotation_level": "failure", "message": "Unused"}
    output = {"title": "1 problem", "summary": "See below", "annotations": [note]}
    github.run_job(COMMIT, "lint", "failed", app="linter", **output)

    (check,) = forge.checks(COMMIT)

    assert check.summary == "1 problem\n\nSee below"
    assert forge.log_of(check) == "app.py:3: failure: Unused"


def test_a_log_that_has_expired_is_empty(github, forge):
    github.run_job(COMMIT, "test", "failed", log=None)
    assert forge.log_of(*forge.checks(COMMIT)) == ""

    github.intercept = lambda call, serve: (
        github._redirect_to_log(0) if call.path.endswith("/logs") else serve()
    )
    assert forge.log_of(*forge.checks(COMMIT)) == ""


def test_a_token_that_may_not_ask_is_told_what_it_needs(github, forge):
    github.writers.remove(OURS)
    with pytest.raises(Denied, match="only to an account that may push"):
        forge.may_write(WRITER)

    refusal = error(403, "Resource not accessible", x_accepted_github_permissions="checks=read")
    github.intercept = lambda call, serve: refusal
    with pytest.raises(Denied, match=r"needs checks=read.*classic"):
        forge.checks(COMMIT)


def test_an_apps_own_reply_is_kept_among_the_posts_of_bots(github, forge, number):
    github.is_app, reply = True, f"Done.\n{REPLY_MARK}1 -->\r\n"
    github.comment(number, f"{REPLY_MARK}1 -->\nCoverage fell", OURS)

    forge.reply(number, "line-404", reply)

    assert [comment.body for comment in forge.pull_comments(number)] == [reply]


def test_threads_are_asked_about_when_a_comment_changes_or_after_a_time(
    github, forge, number, monkeypatch
):
    def resolved():
        return [c.body for c in forge.pull_comments(number) if c.resolved]

    assert resolved() == [] and {call.method for call in github.calls} == {"GET"}
    github.page_size = 1
    first, second = (github.comment_on_line(number, body, "app.py", 1) for body in "ab")
    assert resolved() == []
    github.resolve(number, second)
    assert resolved() == []
    monkeypatch.setattr(threads, "TRUSTED_FOR", 0)
    github.reply(number, second, "c", STRANGER)
    assert resolved() == ["b", "c"]
    github.resolve(number, first)
    assert resolved() == ["a", "b", "c"]


def test_threads_count_as_open_without_a_token_but_not_when_github_fails(github, forge, number):
    github.private, failure = False, Answer(200, {"data": None, "errors": [{"message": "Oops"}]})
    github.resolve(number, github.comment_on_line(number, "a", "app.py", 1))

    with client(github, env={}) as anonymous:
        assert not list(anonymous.pull_comments(number))[-1].resolved
    github.intercept = lambda call, serve: failure if call.body else serve()
    with pytest.raises(Outage, match="which threads"):
        list(forge.pull_comments(number))
