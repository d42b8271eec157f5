"""Tests, a review and flags are shown only beside the files that they are about."""

from dataclasses import replace

import pytest

from nightcrew.journal.blobs import Blob
from nightcrew.views.links import run_path
from tests.support.journals import shell, submission, verdict
from tests.support.looking import Reader
from tests.support.model_server import bash, call, plays
from tests.support.site import served_here, served_without_temporal


@pytest.fixture
def site(desk):
    with served_without_temporal(desk) as client:
        yield client


def test_a_done_task_that_is_steered_shows_no_pass_over_its_later_files(night, model):
    model.respond = plays(
        bash("echo tested > a.txt"),
        call("submit", summary="Add a file. I changed absent.py."),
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
    assert "the change below has not been tested" in after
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
