"""Tests, a review and flags are shown only beside the files that they are about."""

from dataclasses import replace

import pytest

from nightcrew.core.state import events as e
from nightcrew.journal.attempts import Done, record_all_pending_events
from nightcrew.journal.blobs import Blob
from tests.support.reader import Reader
from tests.support.simulator import TaskDriver, shell, submission, verdict
from tests.support.site import served_without_temporal


@pytest.fixture
def site(sim):
    with served_without_temporal(sim) as client:
        yield client


def merge(job):
    job.round(revised=1, files=0)
    job.run_step()
    assert job.command("approve", request=job.task.request) is None
    job.run_step()
    assert job.task.delivery.merged


def steer(job, **files):
    """Take a done task back to its coder, on the same base unless `files` says otherwise."""
    assert job.command("steer", task=job.name, message="More.") is None
    with job.sim.write() as tx:
        record_all_pending_events(tx, job.id)
    same = {"start": job.task.files.start, "snapshot": job.task.files.snapshot}
    synced = e.Rebased(task=job.name, pack=None, tip="commit", change=None, **same | files)
    job.finish(job.begin(), Done(synced))


def test_a_steered_task_keeps_its_pass_and_its_flags_only_until_a_file_changes(sim, site):
    [job] = sim.prepared()
    submit = submission("submitted")
    job.turn(replace(submit, also=submit.also.but(summary="Do it. I changed absent.py.")))
    job.run_step()
    job.turn(verdict(0))
    job.run_step()
    reader = Reader(sim.path.parent)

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


def test_a_merged_task_that_is_steered_shows_no_pass_for_work_that_it_has_not_begun(sim, site):
    [job] = sim.prepared(deliver="merge")
    merge(job)

    steer(job, start=job.task.files.start.but(commit="merged", snapshot=job.task.files.snapshot))

    assert "tests passed" not in site.get("/runs/night/tasks/job").text


def test_an_effects_card_vouches_only_for_what_was_merged_when_it_was_asked(sim):
    [job] = sim.prepared(deliver="merge", effects=[{"name": "deploy", "run": "true"}])
    merge(job)
    with sim.write() as tx:
        [request] = record_all_pending_events(tx, job.id).open_requests
    assert job.command("add", id="later", brief="Do more.") is None
    later = TaskDriver(sim, job.id, "later")
    later.run_step()

    merge(later)

    assert "approved and merged: job." in Reader(sim.path.parent)("inbox", request.id)


def test_a_rejection_is_shown_until_the_coder_changes_the_files(sim, site):
    [job] = sim.prepared()
    job.round(revised=1, files=1)
    job.turn(shell("ls"))
    assert "tests passed review rejected" in site.get("/runs/night/tasks/job").text

    job.turn(shell("edit", snapshot="later"))

    page = site.get("/runs/night/tasks/job").text
    assert "has not been tested" in page
    assert "Mend it." not in page


def test_an_accepted_change_is_shown_without_edits_that_came_after_it(sim, site):
    [job] = sim.prepared(deliver="merge")
    submit = submission("submitted")
    with sim.write() as tx:
        change = submit.also.change.but(diff=tx.put(Blob.of("the submitted diff")))
    job.turn(replace(submit, also=submit.also.but(change=change)), shell("edit", snapshot="later"))
    job.run_step()
    job.turn(verdict(0))

    assert site.get("/runs/night/tasks/job/patch").body == "the submitted diff"
