"""`prune` gives space back and keeps the record. What stays is its owner's alone."""

import os
import random
import stat
import time
from contextlib import suppress

import pytest

from nightcrew.core.errors import Pruned
from nightcrew.core.state import events as e
from nightcrew.journal import pruning
from nightcrew.journal.blobs import Blob
from tests.support.approvals import hook
from tests.support.cli import wait_for
from tests.support.journals import DAY, Simulator
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays
from tests.support.replays import assert_replays


def noise(seed, size=1_000):
    return random.Random(seed).randbytes(size)


def holding(sim, id, *blobs, finished=True, **settings):
    """A run whose events name these blobs."""
    sim.start(id, **settings)
    with sim.write() as tx:
        told = e.Briefed(task="job", role="coder", messages=tuple(map(tx.put, blobs)), size=1)
        tx.append(id, [told, *[e.RunFinished()] * finished])


def size_of(sim):
    return sum(path.stat().st_size for path in sim.path.parent.glob("journal.db*"))


def test_only_what_no_other_run_can_reach_is_dropped(sim):
    own, shared, base = (Blob.of(noise(n)) for n in range(3))
    delta = Blob.after(base.id, noise(2), noise(2) + b"more")
    holding(sim, "old", own, shared, base)
    holding(sim, "live", shared, delta, finished=False)

    assert pruning.dry_run(sim.journal, ["old"]).bodies == 1
    assert sim.journal.blob(own.id) == noise(0)
    assert pruning.prune(sim.journal, ["old", "live"]) == pruning.Pruning(["old"], 1, len(own.data))

    assert sim.journal.blob(shared.id) == noise(1)
    assert sim.journal.blob(delta.id) == noise(2) + b"more"
    with pytest.raises(Pruned):
        sim.journal.blob(own.id)

    with sim.write() as tx:
        tx.append("live", [e.RunFinished()])
    assert pruning.prune(sim.journal, ["live"]).bodies == 3


def test_a_body_that_was_pruned_can_be_stored_again(sim):
    holding(sim, "old", blob := Blob.of(noise(0)))
    pruning.prune(sim.journal, ["old"])

    holding(sim, "new", blob)

    assert sim.journal.blob(blob.id) == noise(0)


def test_a_run_that_comes_back_to_life_during_a_prune_is_left_whole(sim, monkeypatch):
    holding(sim, "old", blob := Blob.of(noise(0)))
    write = sim.journal.write

    def after_a_retry():
        with write() as tx:
            tx.append("old", [e.TaskRetried(task="job")])
        return write()

    monkeypatch.setattr(sim.journal, "write", after_a_retry)

    assert pruning.prune(sim.journal, ["old"]).runs == []
    assert sim.journal.blob(blob.id) == noise(0)


def test_age_counts_from_the_end_and_each_run_has_its_own_setting(sim):
    holding(sim, "kept")
    holding(sim, "brief", retention={"bodies": "2d"})
    holding(sim, "late", finished=False, retention={"bodies": "2d"})
    holding(sim, "live", finished=False, retention={"bodies": "1s"})
    sim.now += 3 * DAY
    with sim.write() as tx:
        tx.append("late", [e.RunFinished()])

    assert sorted(pruning.ended_before(sim.journal, sim.now - DAY)) == ["brief", "kept"]
    assert pruning.expired(sim.journal, sim.now) == ["brief"]
    pruning.prune(sim.journal, ["brief"])
    assert pruning.expired(sim.journal, sim.now + 2 * DAY) == ["late"]


@pytest.mark.parametrize(("count", "size"), [(3, 2**20), (2_000, 1_500)])
def test_the_files_shrink_and_hold_no_trace(sim, count, size):
    holding(sim, "old", *(Blob.of(noise(n, size)) for n in range(count)))
    assert size_of(sim) > count * size

    pruning.prune(sim.journal, ["old"])

    assert size_of(sim) < count * size / 5
    left = b"".join(path.read_bytes() for path in sim.path.parent.glob("journal.db*"))
    assert not [n for n in range(0, count, 7) if noise(n, size)[100:132] in left]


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

    before["tasks"][0]["branch"] = f"{scenario.branch()}.partial"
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


def test_prune_by_age_says_what_went(own_cli):
    own_cli.home.mkdir()
    sim = Simulator(own_cli.home / "journal.db")
    sim.now = time.time() - 3 * DAY
    holding(sim, "old", blob := Blob.of(noise(0)))
    sim.now += 2 * DAY
    holding(sim, "new")
    sim.path.chmod(0o644)

    assert "needs a unit" in own_cli("prune", "--older-than", "30", code=2).stderr
    pruned = own_cli.json("prune", "--older-than", "2d")

    sizes = {"runs": ["old"], "bodies": 1, "bytes": len(blob.data)}
    assert pruned == sizes | {"branches": [], "kept": {}}
    assert stat.S_IMODE(sim.path.stat().st_mode) == 0o600


def giving_up(request):
    """Each task runs its brief, and is shelved."""
    return plays(bash(request.brief), call("give_up", reason="No."))(request)


def test_shelved_work_is_on_a_branch_before_it_is_pruned_or_else_is_kept(scenario, repo, model):
    model.respond, cli = giving_up, scenario.cli
    briefs = {"job": "echo mine > work", "idle": "true"}
    scenario.run(code=1, tasks=[{"id": id, "brief": brief} for id, brief in briefs.items()])
    partial = f"{scenario.branch()}.partial"
    assert cli.json("prune", scenario.id, "--dry-run")["branches"] == [partial]
    assert repo.git("branch", "--list", "nightcrew/*") == ""
    refusing = hook(repo.path / ".git", "pre-receive", "echo It is Friday. >&2; exit 1")
    assert "It is Friday." in cli.json("prune", scenario.id, code=1)["kept"][scenario.id]
    assert not scenario.status()["pruned"]
    refusing.unlink()

    pruned = cli.json("prune", scenario.id)

    assert (pruned["runs"], pruned["branches"]) == ([scenario.id], [partial])
    assert repo.show(partial, "work") == "mine\n"
    assert f"work is on {partial}" in " ".join(scenario.report().split())


@pytest.mark.slow
def test_prune_by_age_keeps_a_run_whose_work_may_go_on_no_branch(own_scenario, repo, model):
    scenario, cli, model.respond = own_scenario, own_scenario.cli, giving_up
    gated = [{"id": "job", "brief": "echo mine | tee work deploy.sh"}]
    scenario.run(code=1, tasks=gated, gate={"paths": ["deploy.sh"]})
    by_age = ("prune", "--older-than", "0.001s")

    assert "deploy.sh" in cli.json(*by_age)["kept"][scenario.id]
    assert not scenario.status()["pruned"]

    assert cli.json(*by_age, "--force")["runs"] == [scenario.id]
    assert repo.files(f"{scenario.branch()}.partial") == ["app.py", "work"]


@pytest.mark.slow
def test_a_worker_that_prunes_puts_a_dropped_tasks_work_on_a_branch(scenario, repo, model):
    model.respond = plays(bash("echo mine > work"), SUBMIT)
    scenario.run(code=3, budget={"task": {"turns": 1}}, retention={"bodies": "1s"})

    scenario.cli("drop", scenario.id, "job")
    wait_for(lambda: scenario.status()["pruned"])

    assert repo.show(f"{scenario.branch()}.partial", "work") == "mine\n"
