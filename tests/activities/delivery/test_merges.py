"""An approved change lands once, on a base that passes its tests, and harms nobody's work."""

import random
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from nightcrew.workspace.git.command import GitError
from tests.support.approvals import Pushes, asked, card, coders, hook, statuses
from tests.support.cli import wait_for
from tests.support.merges import merged_tasks, park
from tests.support.processes import HeldReply

LINES = "".join(f"line {n}\n" for n in range(1, 21))


@pytest.fixture
def pushes(repo):
    return Pushes(repo.path / ".git")


@contextmanager
def on_branch(repo, branch):
    repo.git("switch", "-q", branch)
    yield
    repo.git("switch", "-q", "main")


def approve(scenario, *requests, code):
    scenario.cli("approve", *requests)
    return scenario.wait(code=code)


@pytest.mark.slow
def test_ten_tasks_two_in_conflict_end_as_a_green_base(scenario, repo, model, pushes):
    ids = ["left", "right", *(f"part{n}" for n in range(8))]
    both = "printf 'VALUE = 1\\nleft = 1\\nright = 1\\n' > app.py"
    model.respond = coders(**{id: [f"echo '{id} = 1' >> app.py", "true", both] for id in ids[:2]})
    requests = park(scenario, *ids, test="! grep -rq '^<<<<<<<' *")
    order = random.Random(4).sample(ids, len(ids))
    loser = max(ids[:2], key=order.index)
    assert loser != order[-1]
    rework = HeldReply(model, turn=2)

    scenario.cli("approve", *(requests[id] for id in order))
    wait_for(lambda: len(scenario.events("change.merged")) == 9, seconds=400)
    rework.release()
    again = asked(scenario.wait(code=3))

    assert list(again) == [loser]
    assert f"not the change that was approved in request {requests[loser]}" in card(
        scenario, again[loser]
    )
    approve(scenario, again[loser], code=0)
    told = model.of("coder", loser)[-1].text
    assert "conflict with your change in: app.py" in told
    assert "Conflict markers remain" in told
    assert repo.show("main", "app.py") == "VALUE = 1\nleft = 1\nright = 1\n"
    assert repo.files("main") == ["app.py", *(f"{id}.txt" for id in ids[2:])]
    assert merged_tasks(repo) == [*(id for id in order if id != loser), loser]
    assert pushes.to("main") < 10 and repo.git("status", "--porcelain") == ""
    assert len(model.of("reviewer")) == 11


@pytest.mark.slow
def test_a_moved_base_keeps_an_approval_only_for_the_same_green_change(
    scenario, repo, model, pushes
):
    repo.commit({"far.txt": LINES, "near.txt": LINES, "rows": "x\n" * 20})
    model.respond = coders(
        same=["sed -i 's/line 20/twenty/' far.txt"],
        differs=["sed -i 's/line 3$/three/' near.txt"],
        red=["sed -i '5a y' rows", "sed -i -e 6d -e '15a y' rows"],  # Both have one patch id.
    )
    test = "test ! -e ban || test $(sed -n 6p rows) = x"
    first = park(scenario, "same", "differs", "red", "added", test=test)
    moved = {"far.txt": f"top\n{LINES}", "near.txt": LINES.replace("line 1\n", "one\n"), "ban": ""}
    repo.commit(moved)
    with on_branch(repo, scenario.branch("added")):
        repo.commit({"mine.txt": "mine\n"})

    status = approve(scenario, *first.values(), code=3)

    assert list(statuses(status).values()) == ["done", "waiting", "waiting", "waiting"]
    assert repo.show("main", "far.txt") == f"top\n{LINES}".replace("line 20", "twenty")
    assert [e["task"] for e in scenario.events("change.tested")].count("same") == 2
    assert [len(model.of("reviewer", id)) for id in ("same", "differs")] == [1, 2]
    assert len(model.of("coder", "differs")) == 2
    assert "failed the tests" in model.of("coder", "red")[-1].text
    assert scenario.delivered("rows", "red").split().index("y") == 14
    assert pushes.to("main") == 1
    assert not set(asked(status).values()) & set(first.values())

    approve(scenario, *asked(status).values(), code=0)
    assert repo.show("main", "near.txt").startswith("one\nline 2\nthree\n")
    assert repo.show("main", "rows").split().index("y") == 14
    assert {"added.txt", "ban", "mine.txt"} < set(repo.files("main"))


@pytest.mark.slow
def test_a_checkout_keeps_its_work_and_an_overlap_waits_on_the_shelf(
    scenario, repo, model, tmp_path
):
    repo.commit({"staged": "0", "unstaged": "0", "out/kept": "0"})
    (repo.path / ".git/info").mkdir(exist_ok=True)
    (repo.path / ".git/info/exclude").write_text(".env\ndata\n*.log\n")
    model.respond = coders(
        edits=["echo theirs > unstaged"],
        env=["echo theirs > .env"],
        link=["mkdir data; echo theirs > data/file"],
        folder=["rm -r out; echo theirs > out"],
    )
    requests = park(scenario, "clear", "edits", "env", "link", "folder")
    mine = ["staged", "unstaged", "untracked", ".env", "out/run.log"]
    for name in mine:
        (repo.path / name).write_text("mine")
    (repo.path / "data").symlink_to(tmp_path)
    repo.git("add", "staged")
    before = repo.git("status", "--porcelain", "--ignored")

    status = approve(scenario, *requests.values(), code=1)

    assert list(statuses(status).values()) == ["done", *["shelved"] * 4]
    for task, file in zip(
        status["tasks"][1:], ["unstaged", ".env", "data", "run.log"], strict=True
    ):
        assert "is in the way" in task["reason"]
        assert file in task["reason"]
    assert (repo.path / "clear.txt").read_text() == "clear\n"
    assert repo.git("status", "--porcelain", "--ignored") == before
    assert {(repo.path / name).read_text() for name in mine} == {"mine"}
    assert (repo.path / "data").is_symlink()

    repo.git("restore", "unstaged")
    (repo.path / "out/run.log").unlink()
    for task in ("edits", "folder"):
        scenario.cli("retry", scenario.id, task)
    scenario.wait(code=1)

    for name in ("unstaged", "out"):
        assert repo.show("main", name) == (repo.path / name).read_text() == "theirs\n"
    assert repo.git("status", "--porcelain") == "M  staged\n?? untracked\n"


@pytest.mark.slow
def test_a_hook_that_refuses_shelves_a_merge_and_a_locked_index_only_delays_it(
    scenario, repo, pushes
):
    scenario.model.respond = coders(job=["echo new > new.txt; rm app.py"])
    freeze = "[ $ref != refs/heads/main ] || { echo It is Friday. >&2; exit 1; }"
    refusing = hook(repo.path / ".git", "pre-receive", freeze)
    request = park(scenario, "job", retry={"backoff": "0.5s", "attempts": 20, "per_task": 20})[
        "job"
    ]
    repo.git("rm", "-q", "--cached", "app.py")
    (repo.path / ".gitignore").write_text("app.py\n.gitignore\n")
    (mine := repo.path / "app.py").write_text("the only copy")

    [task] = approve(scenario, request, code=1)["tasks"]

    assert "It is Friday." in task["reason"]
    assert mine.read_text() == "the only copy"
    assert (pushes.to("main"), repo.git("status", "--porcelain")) == (0, "D  app.py\n")
    refusing.unlink()
    (lock := repo.path / ".git/index.lock").touch()
    scenario.cli("retry", scenario.id, "job")
    wait_for(lambda: any("index.lock" in e["error"] for e in scenario.events("step.failed")))
    lock.unlink()
    scenario.wait()
    assert (pushes.to("main"), (repo.path / "new.txt").read_text()) == (1, "new\n")
    assert (mine.read_text(), repo.git("status", "--porcelain")) == ("the only copy", "")


def test_a_merge_that_is_recorded_late_does_not_turn_the_effects_back(scenario, repo, holds):
    _, after, _ = holds
    scenario.model.respond = coders()
    effects = [{"name": "deploy", "run": "true"}]
    requests = park(scenario, "a", "b", retry={"attempts": 1}, effects=effects)
    after.close()
    scenario.cli("approve", requests["a"])
    after.reached()
    (lock := repo.path / ".git/index.lock").touch()
    after.open()
    assert statuses(scenario.wait(code=3))["a"] == "shelved"
    assert "a.txt" in repo.files("main")
    lock.unlink()
    approve(scenario, requests["b"], code=1)

    scenario.cli("retry", scenario.id, "a")
    scenario.wait(code=3)

    assert [event["task"] for event in scenario.events("change.merged")] == ["b", "a"]
    [planned] = scenario.events("effects.planned")
    assert planned["commit"] == repo.git("rev-parse", "main").strip()


def test_a_commit_made_while_a_merge_lands_leaves_the_checkout_clean(scenario, repo, holds):
    before, _, pushes = holds
    request = park(scenario, "job")["job"]
    before.close()
    scenario.cli("approve", request)
    before.reached()

    repo.commit({"mine.txt": "mine\n"})
    before.open()
    scenario.wait()

    assert repo.files("main") == ["app.py", "mine.txt", "new.txt"]
    assert repo.git("diff", "--name-only", "main~2", "main~") == "mine.txt\n"
    assert (pushes.to("main"), repo.git("status", "--porcelain")) == (1, "")


@pytest.mark.slow
def test_a_bare_repository_is_merged_into_by_its_url(scenario, repo, model, tmp_path):
    bare = tmp_path / "the origin.git"
    repo.git("clone", "-q", "--bare", ".", bare)
    pushes = Pushes(bare)
    model.respond = coders()
    scenario.configure(repo=bare.as_uri())

    approve(scenario, *park(scenario, "one", "two").values(), code=0)

    assert (pushes.to("main"), repo.files("main")) == (2, ["app.py"])
    repo.git("pull", "-q", "--ff-only", bare, "main")
    assert repo.files("main") == ["app.py", "one.txt", "two.txt"]


@pytest.mark.slow
def test_steering_a_done_branch_builds_on_what_the_person_made_of_it(scenario, repo, model, pushes):
    model.respond = coders(job=["echo 1 > new.txt", "cat mine.txt >> new.txt", "cp base.txt copy"])
    scenario.run()
    with on_branch(repo, scenario.branch()):
        repo.commit({"mine.txt": "mine\n"})
    mine = repo.git("rev-parse", scenario.branch())

    scenario.cli("steer", scenario.id, "job", "Use my file.")
    scenario.wait()

    assert scenario.delivered("new.txt") == "1\nmine\n"
    assert repo.git("rev-parse", f"{scenario.branch()}^") == mine
    assert "Use my file." in model.of("coder")[2].text

    repo.commit({"base.txt": "base\n"})
    with on_branch(repo, scenario.branch()):
        repo.git("rebase", "-q", "main")
    rebased = repo.git("rev-parse", scenario.branch())
    scenario.cli("steer", scenario.id, "job", "Copy the base's file.")
    scenario.wait()

    assert repo.files(scenario.branch()) == ["app.py", "base.txt", "copy", "mine.txt", "new.txt"]
    assert repo.git("rev-parse", f"{scenario.branch()}^") == rebased
    assert (pushes.to(scenario.branch()), pushes.to("main")) == (3, 0)


def amend_and_collect(repo, branch, *change):
    with on_branch(repo, branch):
        repo.git(*change)
        repo.git("commit", "-q", "--amend", "--allow-empty", "--no-edit")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "-q", "--prune=now")


@pytest.mark.slow
def test_what_a_person_amends_out_stays_out_once_git_has_dropped_the_old_commit(
    scenario, repo, model
):
    model.respond = coders(job=["echo 1 | tee a b c app.py", "echo 2 >> a", "echo 3 >> a"])
    scenario.run()
    amend_and_collect(repo, scenario.branch(), "rm", "-q", "b")

    scenario.cli("steer", scenario.id, "job", "Add a line.")
    scenario.wait()

    assert repo.files(scenario.branch()) == ["a", "app.py", "c"]
    amend_and_collect(repo, scenario.branch(), "restore", "-SW", "--source=main", "app.py", "c")
    scenario.cli("steer", scenario.id, "job", "Add another.")
    scenario.wait()
    assert repo.git("diff", "--name-only", "main", scenario.branch()) == "a\n"
    assert scenario.delivered("a") == "1\n2\n3\n"


@pytest.mark.slow
def test_it_stays_out_of_a_later_task_and_after_the_branch_is_merged(scenario, repo, model):
    model.respond = coders(job=["echo 1 | tee a junk", "echo 2 >> a"])
    scenario.run()
    amend_and_collect(repo, scenario.branch(), "rm", "-q", "junk")

    scenario.cli("add", scenario.id, "more", "--after", "job")
    scenario.wait()
    assert repo.files(scenario.branch("more")) == ["a", "app.py", "more.txt"]

    repo.git("merge", "-q", "--ff-only", scenario.branch())
    repo.git("branch", "-d", scenario.branch())
    scenario.cli("steer", scenario.id, "job", "Add a line.")
    scenario.wait()
    assert repo.files(scenario.branch()) == ["a", "app.py"] and scenario.delivered("a") == "1\n2\n"


@pytest.mark.slow
def test_a_commit_that_the_task_only_read_may_be_amended_and_dropped_too(scenario, repo, model):
    def respond(request):
        if request.role == "coder" and request.turn == 2:
            amend_and_collect(repo, scenario.branch(), "mv", "mine", "moved")
        return coders(job=["echo 1 > a", "echo 2 >> a"])(request)

    scenario.model.respond = respond
    scenario.run()
    with on_branch(repo, scenario.branch()):
        repo.commit({"mine": "mine\n"})

    scenario.cli("steer", scenario.id, "job", "Add a line.")
    scenario.wait()

    assert repo.files(scenario.branch()) == ["a", "app.py", "moved"]
    assert scenario.delivered("a") == "1\n2\n"


@pytest.mark.parametrize(
    "by_hand", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["by nightcrew", "by hand"]
)
@pytest.mark.slow
def test_steering_a_merged_task_asks_for_the_revision_alone(scenario, repo, model, pushes, by_hand):
    model.respond = coders(job=["echo 1 > new.txt", "echo 2 >> new.txt"])
    request = park(scenario, "job")["job"]
    repo.commit({"base.txt": "base\n"})
    if by_hand:
        repo.git("cherry-pick", scenario.branch())
    approve(scenario, request, code=0)
    with on_branch(repo, scenario.branch()):
        repo.commit({"mine.txt": "mine\n"})
    mine = repo.git("rev-parse", scenario.branch()).strip()

    scenario.cli("steer", scenario.id, "job", "Add a line.")
    again = asked(scenario.wait(code=3))["job"]

    assert "2 files, +2 -0" in card(scenario, again)
    assert repo.show("main", "new.txt") == "1\n"
    landed = repo.git("rev-parse", "main")[:10]
    assert f"An earlier version was merged into main as {landed}" in scenario.report()
    approve(scenario, again, code=0)
    assert repo.files("main") == ["app.py", "base.txt", "mine.txt", "new.txt"]
    assert repo.show("main", "new.txt") == "1\n2\n"
    assert mine in repo.git("rev-list", scenario.branch())
    assert pushes.to("main") == (1 if by_hand else 2)


@pytest.mark.slow
def test_a_merge_that_was_cut_off_is_finished_though_its_message_has_changed(scenario, model, repo):
    model.respond = coders()
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    with patch("activities.delivery.merge.update_checkouts", side_effect=GitError("No space")):
        scenario.cli("approve", request)
        scenario.wait(code=1)

    scenario.configure(commit={"signoff": True})
    scenario.cli("retry", scenario.id, "job", "--reload-config")

    scenario.wait()
    assert repo.git("status", "--porcelain") == "" and (repo.path / "job.txt").exists()
