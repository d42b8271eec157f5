"""A worker prunes what `[retention]` says, and what stays is its owner's alone."""

import os
import stat
from contextlib import suppress

import pytest

from tests.support.cli import wait_for
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays
from tests.support.replays import assert_replays


def open_to_others(home):
    """Workspaces and mirrors hold files with git's own modes, behind a folder that is closed."""
    assert not home.stat().st_mode & 0o077
    for top in home.iterdir():
        inside = () if top.name in ("workspaces", "mirrors", "caches") else top.rglob("*")
        for path in (top, *inside):
            with suppress(FileNotFoundError):
                if path.lstat().st_mode & 0o077:
                    yield f"{stat.filemode(path.lstat().st_mode)} {path}"


@pytest.mark.slow
def test_a_run_is_pruned_by_its_setting_and_its_fork_carries_on(own_scenario, model, request):
    scenario, cli, exposed = own_scenario, own_scenario.cli, []
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))

    def respond(request):
        exposed.extend(open_to_others(cli.home))
        if request.role == "reviewer":
            return ACCEPT
        if "Go on" in request.text:
            return SUBMIT
        return call("give_up", reason="No.") if request.turn else bash("echo 1 > kept.txt")

    model.respond = respond
    budget = {"task": {"turns": 1}}
    asking = scenario.run(code=3, budget=budget, retention={"bodies": "1s"})["requests"][0]["id"]
    assert "is parked, and only a finished run" in cli("prune", scenario.id, code=2).stderr
    cli("fork", scenario.id, "job@1", "--id", "fork", "--message", "Go on")
    cli("wait", "fork", code=3)
    cli("approve", asking)
    before = scenario.wait(code=1)

    wait_for(lambda: scenario.status()["pruned"])

    before["tasks"][0] |= {"branch": f"{scenario.branch()}.partial", "next": None}
    assert scenario.status() == before | {"pruned": True}
    assert "were pruned" in scenario.report()
    assert [entry["word"] for entry in cli.json("audit", scenario.id)] == ["approve"]
    for refused in (("retry", "job"), ("steer", "job", "More"), ("fork", "job@1")):
        assert "was pruned on" in cli(refused[0], scenario.id, *refused[1:], code=2).stderr
    assert_replays(cli, "fork")
    cli("top-up", "fork", "--turns", 5)
    cli("wait", "fork")
    assert scenario.repo.show("nightcrew/fork/job", "kept.txt") == "1\n"
    assert "was pruned" in cli.json("futures", "fork")["original"]["no_diff"]
    assert not {*exposed, *open_to_others(cli.home)}


@pytest.mark.slow
def test_a_worker_that_prunes_puts_a_dropped_tasks_work_on_a_branch(scenario, repo, model):
    model.respond = plays(bash("echo mine > work"), SUBMIT)
    scenario.run(code=3, budget={"task": {"turns": 1}}, retention={"bodies": "1s"})

    scenario.cli("drop", scenario.id, "job")
    wait_for(lambda: scenario.status()["pruned"])

    assert repo.show(f"{scenario.branch()}.partial", "work") == "mine\n"
