"""What is particular to GitLab: pipelines, notes, members and quick actions."""

import time

import pytest

from nightcrew.chaos.loopback import Answer
from nightcrew.core.ci_logs import failing_part
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.state.evidence import PullRequest
from nightcrew.core.state.pins import Backlog
from nightcrew.core.state.task import Delivery
from nightcrew.core.text import decode_output
from nightcrew.forge.errors import Denied, ForgeError, Invalid, RateLimited
from nightcrew.intake.backlog.issues import read_issues
from nightcrew.views.report.pull_request import _links
from tests.support.forge_clients import client, open_pull, states
from tests.support.forges import STRANGER, error

COMMIT = "c" * 40


@pytest.fixture
def forge(gitlab):
    with client(gitlab) as forge:
        yield forge


@pytest.fixture
def pull(gitlab, forge):
    return open_pull(gitlab, forge)


def test_each_status_has_its_state(gitlab, forge):
    expected = {
        ("failed", True): "passed",
        ("manual", True): "passed",
        ("skipped", False): "passed",
        ("manual", False): "pending",
        ("running", True): "pending",
        ("created", False): "pending",
        ("canceling", False): "cancelled",
    }
    for status, may_fail in expected:
        gitlab.run_job(COMMIT, str((status, may_fail)), status, allow_failure=may_fail)

    assert states(forge.checks(COMMIT)) == {str(key): state for key, state in expected.items()}


def test_a_failure_is_cleared_only_by_a_later_pipeline_for_the_same_ref(gitlab, forge):
    def run(ref, state):
        gitlab.run_job(COMMIT, "test", state, pipeline=gitlab.start_pipeline(COMMIT, ref))
        return states(forge.checks(COMMIT))["test"]

    assert run("topic", "failed") == "failed"
    assert run("refs/merge-requests/1/head", "passed") == "failed"
    assert run("topic", "passed") == "passed"


def test_a_merged_results_pipeline_counts_for_the_commit_that_it_merged(gitlab, forge, pull):
    trial = gitlab.start_merged_results(pull.number)
    gitlab.run_job(trial["sha"], "test", "failed", "FAILED\n", pipeline=trial)

    (check,) = forge.checks(pull.commit, pull.number)

    assert (check.summary, forge.log_of(check)) == ("script failure", "FAILED\n")
    assert forge.checks(gitlab.push("topic", {"fix.txt": "1"}), pull.number) == []


def test_what_the_runner_prints_after_the_script_does_not_crowd_out_the_fault(gitlab, forge):
    log = (
        "section_start:1:step_script\r\x1b[0Kmake: *** Error 1\n"
        "section_end:2:step_script\r\x1b[0Ksection_start:2:after_script\r\x1b[0K"
    )
    gitlab.run_job(COMMIT, "test", "failed", log + "Stopping a container\n" * 50)

    log = decode_output(forge.log_of(*forge.checks(COMMIT)).encode())

    assert failing_part(log) == "make: *** Error 1"


def test_a_pipeline_that_ran_in_the_fork_is_read_there(gitlab):
    gitlab.push("main", {"app.py": ""})
    fork = gitlab.add_fork()
    commit = gitlab.push("topic", {"new.txt": "1"}, fork)
    pipeline = gitlab.start_pipeline(commit, project=fork)
    gitlab.run_job(commit, "test", "failed", "FAILED", pipeline=pipeline)

    with client(gitlab, fork=fork) as forge:
        pull = forge.open_draft("topic", "main", "Title", "Body")
        assert forge.log_of(*forge.checks(commit, pull.number)) == "FAILED"


def test_a_failed_trigger_has_the_log_of_the_job_that_failed_below_it(gitlab, forge):
    child = gitlab.trigger(COMMIT, "backend", "failed")
    gitlab.run_job(COMMIT, "lint", "failed", "Allowed", pipeline=child, allow_failure=True)
    gitlab.run_job(COMMIT, "test", "failed", "FAILED", pipeline=child)

    (check,) = forge.checks(COMMIT)

    assert (check.name, forge.log_of(check)) == ("backend", "FAILED")


def test_a_pipeline_that_could_not_start_is_a_failed_check(gitlab, forge):
    gitlab.start_pipeline(COMMIT, status="failed", yaml_errors="jobs:test config is invalid")

    (check,) = forge.checks(COMMIT)

    assert (check.state, check.summary) == ("failed", "jobs:test config is invalid")


def test_system_internal_and_bots_notes_are_left_out(gitlab, forge, pull):
    gitlab.comment(pull.number, "added 1 commit", system=True)
    gitlab.comment(pull.number, "The customer is Globex", internal=True)
    gitlab.comment(pull.number, "Coverage fell", "project_7_bot_0a1b")
    gitlab.comment(pull.number, "Rename it", "ghost")

    assert [(c.login, c.body) for c in forge.pull_comments(pull.number)] == [(None, "Rename it")]


def test_nothing_that_is_posted_runs_a_quick_action(gitlab, forge, pull):
    gitlab.push("other", {"other.txt": "1"})

    other = forge.open_draft("other", "main", "Title", "Closes #1\n/merge")
    forge.edit(pull.number, "/approve", None)
    forge.reply(pull.number, f"discussion-{'f' * 40}", "Done.\r\n/close")

    assert other.body == "Closes #1\n\u200b/merge" and not gitlab.broken
    assert gitlab.replies(pull.number) == ["Done.\n\u200b/close"]


@pytest.mark.parametrize("field", ["state", "membership_state"])
def test_a_developer_who_is_not_active_may_not_write(gitlab, forge, field):
    gitlab.members[STRANGER] = {"access_level": 40}
    assert forge.may_write(STRANGER)

    gitlab.members[STRANGER][field] = "awaiting"
    assert not forge.may_write(STRANGER)


def test_a_label_is_never_taken_for_a_wildcard(gitlab, forge):
    gitlab.add_issue("Bug", labels=["bug"])

    assert not list(forge.labelled(["Any"]))


def test_a_project_that_moved_can_still_be_written_to(gitlab, forge):
    gitlab.former_name, gitlab.name = gitlab.name, "globex/gadgets"

    assert [open_pull(gitlab, forge)] == forge.pulls_from("topic")
    assert forge.project(gitlab.former_name).name == "globex/gadgets"


def test_each_form_of_refusal_is_put_into_words(gitlab, forge, pull):
    gitlab.merge(pull.number)
    with pytest.raises(Invalid, match="did not reopen"):
        forge.reopen(pull.number)
    with pytest.raises(ForgeError, match="`title` is too long"):
        forge.open_draft("topic", "main", "x" * 255, "")

    scope = {"error": "insufficient_scope", "error_description": "Too weak.", "scope": "api"}
    gitlab.intercept = lambda call, serve: Answer(403, scope)
    with pytest.raises(Denied, match=r"Too weak \(one of these scopes: api\).*role Developer"):
        forge.edit(pull.number, "Body", None)

    spent = error(429, "Later", ratelimit_remaining="0", ratelimit_reset=int(time.time()) + 900)
    gitlab.intercept = lambda call, serve: spent
    with pytest.raises(RateLimited) as caught:
        forge.pull(pull.number)
    assert caught.value.seconds > 800


def test_a_description_names_issues_and_merge_requests_as_gitlab_does(gitlab, sim):
    backlog = Backlog(issues=(gitlab.add_issue("Bug"),))
    (spec,) = read_issues(ForgeSettings(**gitlab.settings()), backlog, gitlab.env)
    (driver,) = sim.start(forge=gitlab.settings())
    pull = PullRequest(number=7, url="URL", base="main")
    below = driver.task.but(delivery=Delivery(pull_request=pull))

    links = list(_links(driver.run, driver.task.but(spec=spec), [below]))

    assert links == ["Closes #1\n", "It builds on !7, to be merged first.\n"]
