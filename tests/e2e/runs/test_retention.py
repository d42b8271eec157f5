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
from tests.support.journals import DAY, Desk
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays
from tests.support.replays import assert_replays


def noise(seed, size=1_000):
    return random.Random(seed).randbytes(size)


def holding(desk, id, *blobs, finished=True, **settings):
    """A run whose events name these blobs."""
    desk.start(id, **settings)
    with desk.write() as tx:
        told = e.Briefed(task="job", role="coder", messages=tuple(map(tx.put, blobs)), size=1)
        tx.append(id, [told, *[e.RunFinished()] * finished])


def size_of(desk):
    return sum(path.stat().st_size for path in desk.path.parent.glob("journal.db*"))


def test_only_what_no_other_run_can_reach_is_dropped(desk):
    own, shared, base = (Blob.of(noise(n)) for n in range(3))
    delta = Blob.after(base.id, noise(2), noise(2) + b"more")
    holding(desk, "old", own, shared, base)
    holding(desk, "live", shared, delta, finished=False)

    assert pruning.foresee(desk.journal, ["old"]).bodies == 1
    assert desk.journal.blob(own.id) == noise(0)
    assert pruning.prune(desk.journal, ["old", "live"]) == pruning.Pruning(
        ["old"], 1, len(own.data)
    )

    assert desk.journal.blob(shared.id) == noise(1)
    assert desk.journal.blob(delta.id) == noise(2) + b"more"
    with pytest.raises(Pruned):
        desk.journal.blob(own.id)

    with desk.write() as tx:
        tx.append("live", [e.RunFinished()])
    assert pruning.prune(desk.journal, ["live"]).bodies == 3


def test_a_body_that_was_pruned_can_be_stored_again(desk):
    holding(desk, "old", blob := Blob.of(noise(0)))
    pruning.prune(desk.journal, ["old"])

    holding(desk, "new", blob)

    assert desk.journal.blob(blob.id) == noise(0)


def test_a_run_that_comes_back_to_life_during_a_prune_is_left_whole(desk, monkeypatch):
    holding(desk, "old", blob := Blob.of(noise(0)))
    write = desk.journal.write

    def after_a_retry():
        with write() as tx:
            tx.append("old", [e.TaskRetried(task="job")])
        return write()

    monkeypatch.setattr(desk.journal, "write", after_a_retry)

    assert pruning.prune(desk.journal, ["old"]).runs == []
    assert desk.journal.blob(blob.id) == noise(0)


def test_age_counts_from_the_end_and_each_run_has_its_own_setting(desk):
    holding(desk, "kept")
    holding(desk, "brief", retention={"bodies": "2d"})
    holding(desk, "late", finished=False, retention={"bodies": "2d"})
    holding(desk, "live", finished=False, retention={"bodies": "1s"})
    desk.now += 3 * DAY
    with desk.write() as tx:
        tx.append("late", [e.RunFinished()])

    assert sorted(pruning.ended_before(desk.journal, desk.now - DAY)) == ["brief", "kept"]
    assert pruning.expired(desk.journal, desk.now) == ["brief"]
    pruning.prune(desk.journal, ["brief"])
    assert pruning.expired(desk.journal, desk.now + 2 * DAY) == ["late"]


@pytest.mark.parametrize(("count", "size"), [(3, 2**20), (2_000, 1_500)])
def test_the_files_shrink_and_hold_no_trace(desk, count, size):
    holding(desk, "old", *(Blob.of(noise(n, size)) for n in range(count)))
    assert size_of(desk) > count * size

    pruning.prune(desk.journal, ["old"])

    assert size_of(desk) < count * size / 5
    left = b"".join(path.read_bytes() for path in desk.path.parent.glob("journal.db*"))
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
def test_a_run_is_pruned_by_its_setting_and_its_fork_carries_on(own_night, model, request):
    night, crew, exposed = own_night, own_night.crew, []
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))

    def respond(request):
        exposed.extend(open_to_others(crew.home))
        if request.role == "reviewer":
            return ACCEPT
        if "Go on" in request.text:
            return SUBMIT
        return call("give_up", reason="No.") if request.turn else bash("echo 1 > kept.txt")

    model.respond = respond
    budget = {"task": {"turns": 1}}
    asking = night.run(code=3, budget=budget, retention={"bodies": "1s"})["requests"][0]["id"]
    assert "is parked, and only a finished run" in crew("prune", night.id, code=2).stderr
    crew("fork", night.id, "job@1", "--id", "fork", "--message", "Go on")
    crew("wait", "fork", code=3)
    crew("approve", asking)
    before = night.wait(code=1)

    wait_for(lambda: night.status()["pruned"])

    before["tasks"][0]["branch"] = f"{night.branch()}.partial"
    assert night.status() == before | {"pruned": True}
    assert "were pruned" in night.report()
    assert [entry["word"] for entry in crew.json("audit", night.id)] == ["approve"]
    for refused in (("retry", "job"), ("steer", "job", "More"), ("fork", "job@1")):
        assert "was pruned on" in crew(refused[0], night.id, *refused[1:], code=2).stderr
    assert_replays(crew, "fork")
    crew("top-up", "fork", "--turns", 5)
    crew("wait", "fork")
    assert night.repo.show("nightcrew/fork/job", "kept.txt") == "1\n"
    assert "was pruned" in crew.json("futures", "fork")["original"]["no_diff"]
    assert not {*exposed, *open_to_others(crew.home)}


def test_prune_by_age_says_what_went(own_crew):
    own_crew.home.mkdir()
    desk = Desk(own_crew.home / "journal.db")
    desk.now = time.time() - 3 * DAY
    holding(desk, "old", blob := Blob.of(noise(0)))
    desk.now += 2 * DAY
    holding(desk, "new")
    desk.path.chmod(0o644)

    assert "needs a unit" in own_crew("prune", "--older-than", "30", code=2).stderr
    pruned = own_crew.json("prune", "--older-than", "2d")

    sizes = {"runs": ["old"], "bodies": 1, "bytes": len(blob.data)}
    assert pruned == sizes | {"branches": [], "kept": {}}
    assert stat.S_IMODE(desk.path.stat().st_mode) == 0o600


def giving_up(request):
    """Each task runs its brief, and is shelved."""
    return plays(bash(request.brief), call("give_up", reason="No."))(request)


def test_shelved_work_is_on_a_branch_before_it_is_pruned_or_else_is_kept(night, repo, model):
    model.respond, crew = giving_up, night.crew
    briefs = {"job": "echo mine > work", "idle": "true"}
    night.run(code=1, tasks=[{"id": id, "brief": brief} for id, brief in briefs.items()])
    partial = f"{night.branch()}.partial"
    assert crew.json("prune", night.id, "--dry-run")["branches"] == [partial]
    assert repo.git("branch", "--list", "nightcrew/*") == ""
    refusing = hook(repo.path / ".git", "pre-receive", "echo It is Friday. >&2; exit 1")
    assert "It is Friday." in crew.json("prune", night.id, code=1)["kept"][night.id]
    assert not night.status()["pruned"]
    refusing.unlink()

    pruned = crew.json("prune", night.id)

    assert (pruned["runs"], pruned["branches"]) == ([night.id], [partial])
    assert repo.show(partial, "work") == "mine\n"
    assert f"work is on {partial}" in " ".join(night.report().split())


@pytest.mark.slow
def test_prune_by_age_keeps_a_run_whose_work_may_go_on_no_branch(own_night, repo, model):
    night, crew, model.respond = own_night, own_night.crew, giving_up
    gated = [{"id": "job", "brief": "echo mine | tee work deploy.sh"}]
    night.run(code=1, tasks=gated, gate={"paths": ["deploy.sh"]})
    by_age = ("prune", "--older-than", "0.001s")

    assert "deploy.sh" in crew.json(*by_age)["kept"][night.id]
    assert not night.status()["pruned"]

    assert crew.json(*by_age, "--force")["runs"] == [night.id]
    assert repo.files(f"{night.branch()}.partial") == ["app.py", "work"]


@pytest.mark.slow
def test_a_worker_that_prunes_puts_a_dropped_tasks_work_on_a_branch(night, repo, model):
    model.respond = plays(bash("echo mine > work"), SUBMIT)
    night.run(code=3, budget={"task": {"turns": 1}}, retention={"bodies": "1s"})

    night.crew("drop", night.id, "job")
    wait_for(lambda: night.status()["pruned"])

    assert repo.show(f"{night.branch()}.partial", "work") == "mine\n"
