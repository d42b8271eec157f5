"""The page shows a pass only over the files that passed."""

import pytest

from nightcrew.views.links import run_path
from tests.support.model_server import bash, call, plays
from tests.support.reader import Reader
from tests.support.site import served_here


@pytest.mark.slow
def test_a_done_task_that_is_steered_shows_no_pass_over_its_later_files(scenario, model):
    model.respond = plays(
        bash("echo tested > a.txt"),
        call("submit", summary="Add a file."),
        bash("echo untested > b.txt"),
        call("give_up", reason="Too hard."),
    )
    scenario.run()
    path, reader = f"{run_path(scenario.id)}/tasks/job", Reader(scenario.cli.home)
    with served_here(scenario.cli.home) as site:
        before = site.get(path).text
        scenario.cli("steer", scenario.id, "job", "Add another.")
        scenario.wait(code=1)
        after, shelf = site.get(path).text, site.get("/shelf").text

    assert "untested" in reader("diff", scenario.id, "job")
    for evidence in ("tests passed", "review accepted", "Add a file."):
        assert (evidence in before, evidence in after) == (True, False)
    assert "its latest work has not been tested" in after
    assert all(f"{scenario.branch()} has an earlier version" in page for page in (after, shelf))

    fork = f"fork-of-{scenario.id}"
    scenario.cli("fork", scenario.id, "job@1", "--id", fork)
    scenario.cli("wait", fork)
    futures = reader.json("futures", fork)
    assert futures["original"]["branch"] is None
    assert futures["fork"]["branch"] == f"nightcrew/{fork}/job"
