"""Tests, a review and flags are shown only beside the files that they are about."""

from dataclasses import replace

import pytest

from nightcrew.core.state import events as e
from nightcrew.journal.attempts import Done, settle_run
from nightcrew.journal.blobs import Blob
from nightcrew.views.links import run_path
from tests.support.journals import Hand, shell, submission, verdict
from tests.support.looking import Reader
from tests.support.model_server import bash, call, plays
from tests.support.site import served_here, served_without_temporal


@pytest.fixture
def site(desk):
    with served_without_temporal(desk) as client:
        yield client


def merge(job):
    job.round(revised=1, files=0)
    job.take_step()
    assert job.say("approve", request=job.task.request) is None
    job.take_step()
    assert job.task.merged


def steer(job, **files):
    """Take a done task back to its coder, on the same base unless `files` says otherwise."""
    assert job.say("steer", task=job.name, message="More.") is None
    with job.desk.write() as tx:
        settle_run(tx, job.id)
    same = {"start": job.task.start, "snapshot": job.task.snapshot}
    synced = e.Synced(task=job.name, pack=None, tip="commit", change=None, **same | files)
    job.finish(job.begin(), Done(synced))


def test_a_steered_task_keeps_its_pass_and_its_flags_only_until_a_file_changes(desk, site):
    [job] = desk.prepared()
    submit = submission("submitted")
    job.turn(replace(submit, also=submit.also.but(summary="Do it. I changed absent.py.")))
    job.take_step()
    job.turn(verdict(0))
    job.take_step()
    reader = Reader(desk.path.parent)

    def seen():
        page, report = site.get("/runs/night/tasks/job").text, reader("report", "night")
        return {
            "pass": "tests passed review accepted" in page,
            "summary": "Do it." in page,
            "flag on the page": "The summary" in page,
            "flag in the report": "The summary" in report,
            "flag in the status": bool(reader.json("status", "night")["tasks"][0]["flags"]),
            "branch on the page": "has an earlier version" not in page,
            "branch in the report": "An earlier version is on branch" not in report,
        }

    assert job.task.status == "done"
    before = seen()
    steer(job)
    job.turn(shell("ls"))
    assert "tests passed" in site.get("/runs/night/tasks/job").text
    job.turn(shell("edit", snapshot="later"))

    assert before == dict.fromkeys(before, True)
    assert seen() == dict.fromkeys(before, False)


def test_a_merged_task_that_is_steered_shows_no_pass_for_work_that_it_has_not_begun(desk, site):
    [job] = desk.prepared(deliver="merge")
    merge(job)

    steer(job, start=job.task.start.but(commit="merged", snapshot=job.task.snapshot))

    assert "tests passed" not in site.get("/runs/night/tasks/job").text


def test_an_effects_card_vouches_only_for_what_was_merged_when_it_was_asked(desk):
    [job] = desk.prepared(deliver="merge", effects=[{"name": "deploy", "run": "true"}])
    merge(job)
    with desk.write() as tx:
        [request] = settle_run(tx, job.id).open_requests
    assert job.say("add", id="later", brief="Do more.") is None
    later = Hand(desk, job.id, "later")
    later.take_step()

    merge(later)

    assert "approved and merged: job." in Reader(desk.path.parent)("inbox", request.id)


@pytest.mark.slow
def test_a_done_task_that_is_steered_shows_no_pass_over_its_later_files(night, model):
    model.respond = plays(
        bash("echo tested > a.txt"),
        call("submit", summary="Add a file."),
        bash("echo untested > b.txt"),
        call("give_up", reason="Too hard."),
    )
    night.run()
    path, reader = f"{run_path(night.id)}/tasks/job", Reader(night.crew.home)
    with served_here(night.crew.home) as site:
        before = site.get(path).text
        night.crew("steer", night.id, "job", "Add another.")
        night.wait(code=1)
        after, shelf = site.get(path).text, site.get("/shelf").text

    assert "untested" in reader("diff", night.id, "job")
    for evidence in ("tests passed", "review accepted", "Add a file."):
        assert (evidence in before, evidence in after) == (True, False)
    assert "its latest work has not been tested" in after
    assert all(f"{night.branch()} has an earlier version" in page for page in (after, shelf))

    fork = f"fork-of-{night.id}"
    night.crew("fork", night.id, "job@1", "--id", fork)
    night.crew("wait", fork)
    futures = reader.json("futures", fork)
    assert futures["original"]["branch"] is None
    assert futures["fork"]["branch"] == f"nightcrew/{fork}/job"


def test_a_rejection_is_shown_until_the_coder_changes_the_files(desk, site):
    [job] = desk.prepared()
    job.round(revised=1, files=1)
    job.turn(shell("ls"))
    assert "tests passed review rejected" in site.get("/runs/night/tasks/job").text

    job.turn(shell("edit", snapshot="later"))

    page = site.get("/runs/night/tasks/job").text
    assert "has not been tested" in page
    assert "Mend it." not in page


def test_an_accepted_change_is_shown_without_edits_that_came_after_it(desk, site):
    [job] = desk.prepared(deliver="merge")
    submit = submission("submitted")
    with desk.write() as tx:
        change = submit.also.change.but(diff=tx.put(Blob.of("the submitted diff")))
    job.turn(replace(submit, also=submit.also.but(change=change)), shell("edit", snapshot="later"))
    job.take_step()
    job.turn(verdict(0))

    assert site.get("/runs/night/tasks/job/patch").body == "the submitted diff"
