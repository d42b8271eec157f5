"""kill -9 during a push, a merge or the opening of a pull request: each is made once."""

import threading

import pytest

from tests.support.approvals import Pushes, coders, statuses
from tests.support.cli import tasks, wait_for
from tests.support.github_server import HANG_UP
from tests.support.merges import approve_at_once, batches, merged_tasks, park
from tests.support.processes import Gate, kill, suspended, wait_until_gone
from tests.support.pull_requests import ENV, UNGATED, with_pull_requests
from tests.support.service import Service


def test_a_kill_at_any_point_of_a_merge_leaves_exactly_one(
    own_scenario, workers, cli, repo, model, holds
):
    scenario, (before, after, pushes) = own_scenario, holds
    model.respond = coders()
    points = ["intent", "act", "ghost", "outcome", "afterwards"]
    workers.start()
    requests = park(scenario, *points)

    def merges_begun():
        return [event for event in scenario.events("step.started") if event["does"] == "merge"]

    def assert_landed_once(point, code=3):
        assert statuses(scenario.wait(code=code))[point] == "done"
        merged = points.index(point) + 1
        assert pushes.to("main") == len(repo.git("rev-list", "main").split()) - 1 == merged
        assert (repo.path / f"{point}.txt").read_text() == f"{point}\n"
        assert repo.git("status", "--porcelain") == ""

    def held_at(gate, point):
        gate.close()
        scenario.cli("approve", requests[point])
        return gate.reached()

    workers.latest.suspend()
    scenario.cli("approve", requests["intent"])
    assert not merges_begun()
    workers.crash()
    assert_landed_once("intent")

    held_at(before, "act")
    kill(workers.latest, *workers.latest.children(recursive=True))
    assert pushes.to("main") == 1
    before.open()
    workers.start()
    assert_landed_once("act")

    ghost = held_at(before, "ghost")
    ghosts = workers.latest.children(recursive=True)
    workers.crash()
    before.reached(but=ghost)
    before.open()
    wait_until_gone(ghosts)
    wait_for(lambda: pushes.to("main") >= 3)
    assert_landed_once("ghost")

    held_at(after, "outcome")
    assert (pushes.to("main"), len(scenario.events("change.merged"))) == (4, 3)
    workers.crash_with_children()
    after.open()
    assert_landed_once("outcome")

    held_at(after, "afterwards")
    with suspended(server := Service(cli).server):  # So that it never learns of the outcome.
        after.open()
        wait_for(lambda: len(scenario.events("change.merged")) == 5)
        kill(workers.latest, server)
    Service(cli)
    workers.start()
    assert_landed_once("afterwards", code=0)
    assert [event["task"] for event in scenario.events("change.merged")] == points


@pytest.mark.slow
def test_kills_in_a_batchs_tests_and_around_its_push_merge_each_change_once(
    own_scenario, workers, repo, model, holds, gate
):
    scenario, (before, after, pushes) = own_scenario, holds
    model.respond = coders()
    gate.open()
    workers.start()
    requests = park(scenario, *"abc", test=gate.command, sandbox={"read": [str(gate.folder)]})
    repo.commit({"mine.txt": "mine\n"})
    for held in (gate, before, after):
        held.close()
    approve_at_once(scenario, requests)

    for held, landed in ((gate, []), (before, []), (after, ["a", "b", "c"])):
        held.reached()
        kill(workers.latest, *workers.latest.children(recursive=True))
        assert (merged_tasks(repo), scenario.events("change.merged")) == (landed, [])
        held.open()
        workers.start()
    scenario.wait()

    merged = [event["task"] for event in scenario.events("change.merged")]
    assert [merged] == [merged_tasks(repo)] == batches(scenario) == [["a", "b", "c"]]
    assert (pushes.to("main"), len(scenario.events("batch.tested"))) == (1, 1)
    assert (repo.git("status", "--porcelain"), (repo.path / "c.txt").exists()) == ("", True)


@pytest.mark.slow
def test_steering_a_task_whose_delivery_was_cut_off_builds_on_that_branch(
    own_scenario, workers, tmp_path
):
    scenario, gate = own_scenario, Gate(tmp_path / "gates", "pushed")
    pushes = Pushes(scenario.repo.path / ".git", then=f"sh -c '{gate.command}'")
    scenario.model.respond = coders(job=["echo 1 > new.txt", "echo 2 >> new.txt"])
    workers.start()
    try:
        scenario.start()
        gate.reached()
        scenario.cli("steer", scenario.id, "job", "Add a line.")
        workers.crash_with_children()
    finally:
        gate.open()
    scenario.wait()

    assert (scenario.delivered("new.txt"), pushes.to(scenario.branch())) == ("1\n2\n", 2)


def test_a_pull_request_is_opened_once_through_a_kill_and_a_lost_response(
    own_scenario, workers, github
):
    scenario, created, killed = own_scenario, threading.Event(), threading.Event()
    scenario.model.respond = coders()

    def lose_responses(call, serve):
        answer = serve()
        if call.method != "POST":
            return answer
        created.set()
        killed.wait(200)
        return HANG_UP

    github.intercept, pushes = lose_responses, Pushes(github.git_dir)
    # Given as a URL, the repository is its own remote.
    settings = with_pull_requests(github, gate=UNGATED, repo=f"file://{github.git_dir}")
    scenario.cli.env |= ENV
    workers.start()
    scenario.start(**settings, tasks=tasks("killed", "lost"), limits={"concurrency": 1})
    wait_for(created.is_set, seconds=200)
    workers.crash()
    killed.set()
    scenario.wait()

    assert [call.method for call in github.writes()] == ["POST", "POST"]
    assert [event["fault"] for event in scenario.events("step.failed")] == ["lost", "outage"]
    for id, proposed in zip(("killed", "lost"), scenario.events("change.proposed"), strict=True):
        assert proposed["pull_request"]["url"] == github.pull_from(scenario.branch(id))["html_url"]
        assert pushes.to(scenario.branch(id)) == 1
