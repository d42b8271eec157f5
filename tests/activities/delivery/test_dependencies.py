"""`after`: a task starts from the accepted work of those it follows, and shares their fate."""

import pytest

from tests.support.approvals import Pushes, asked, card, coders, statuses
from tests.support.cli import tasks
from tests.support.model_server import SUBMIT, bash, call, plays


def chain(**after):
    return [{"id": id, "brief": id, "after": earlier} for id, earlier in after.items()]


def holds(repo, branch, ancestor):
    return repo.git("rev-list", ancestor, f"^{branch}") == ""


def test_a_task_builds_on_those_it_follows_and_follows_their_rework(scenario, repo, model):
    pushes = Pushes(repo.path / ".git")
    model.respond = coders(
        a=["echo one > a.txt", "echo two > a.txt"], c=["cat a.txt b.txt > c.txt"]
    )
    scenario.run(tasks=chain(c=["a", "b"], a=[], b=[]), setup="ls > made-by-setup")
    a, b, c = map(scenario.branch, "abc")
    assert scenario.delivered("c.txt", "c") == "one\nb\n"
    assert holds(repo, c, a) and holds(repo, c, b)
    assert repo.git("show", "--format=", "--name-only", c) == "c.txt\n"
    assert "a.txt" not in scenario.cli("diff", scenario.id, "c").stdout

    scenario.cli("steer", scenario.id, "a", "Say two.")
    assert set(statuses(scenario.wait()).values()) == {"done"}
    assert scenario.delivered("a.txt", "c") == "two\n" and holds(repo, c, a)
    assert [len(model.of("reviewer", id)) for id in "abc"] == [2, 1, 2]
    assert (pushes.to(b), pushes.to(c)) == (1, 2)

    scenario.cli("add", scenario.id, "d", "--after", "c")
    scenario.wait()
    assert repo.files(scenario.branch("d")) == ["a.txt", "app.py", "b.txt", "c.txt", "d.txt"]

    repo.git("merge", "-q", scenario.branch("d"))
    scenario.cli("steer", scenario.id, "b", "Say more.")
    model.respond = coders(b=["", "echo more > b.txt"])
    assert [task["merged"] for task in scenario.wait()["tasks"]] == [True, False, False, True]


@pytest.mark.slow
def test_a_failure_skips_all_that_follow_and_a_retry_brings_them_back(scenario, model):
    first = plays(call("give_up", reason="Too hard."), bash("date > a.txt"), SUBMIT)
    model.respond = lambda request: (first if request.brief == "a" else coders())(request)
    status = scenario.run(code=1, tasks=chain(c=["b"], b=["a"], a=[]))
    assert statuses(status) == {"a": "shelved", "b": "skipped", "c": "skipped"}
    assert status["tasks"][1]["reason"] == "It is after a, which is shelved."
    assert not model.of("coder", "b")
    assert "Retry a first" in scenario.cli("retry", scenario.id, "b", code=2).stderr
    scenario.cli("retry", scenario.id, "a")
    scenario.wait()
    assert scenario.repo.files(scenario.branch("c")) == ["a.txt", "app.py", "b.txt", "c.txt"]


@pytest.mark.slow
def test_a_merge_is_asked_for_only_when_those_before_have_landed(scenario, repo, model):
    model.respond = coders()
    status = scenario.run(code=3, deliver="merge", tasks=chain(a=[], b=["a"]))
    assert asked(status).keys() == {"a"} and len(model.of("reviewer", "b")) == 1
    assert (status["tasks"][1]["status"], status["tasks"][1]["reason"]) == (
        "waiting",
        "It waits for a.",
    )
    repo.commit({"meanwhile.txt": "x\n"})
    scenario.cli("approve", asked(status)["a"])
    request = asked(scenario.wait(code=3))["b"]
    assert "b.txt" in card(scenario, request) and "a.txt" not in card(scenario, request)
    scenario.cli("approve", request)
    scenario.wait()
    assert repo.files("main") == ["a.txt", "app.py", "b.txt", "meanwhile.txt"]
    assert repo.git("rev-list", "--count", "main") == "4\n"
    assert len(model.of("reviewer", "b")) == 1


def test_work_behind_a_gate_does_not_leave_on_the_branch_of_a_later_task(scenario, repo, model):
    model.respond = coders()
    status = scenario.run(code=3, gate={"paths": ["a.txt"]}, tasks=chain(a=[], b=["a"]))
    assert "nightcrew" not in repo.git("branch") and len(model.of("reviewer", "b")) == 1
    scenario.cli("reject", asked(status)["a"], "--reason", "No.", "--final")
    assert statuses(scenario.wait(code=1)) == {"a": "shelved", "b": "skipped"}
    assert "nightcrew" not in repo.git("branch")
    assert "has not been approved" in scenario.cli("fork", scenario.id, "b@1", code=2).stderr


def test_a_partial_branch_lets_out_neither_gated_work_nor_a_secret(scenario, repo, model):
    (repo.path / ".env.test").write_text("API_KEY=0a1b2c3d4e5f6a7b\n")
    toil = plays(bash("cp .env.test copy; date > own.txt"), bash("date +%N"))
    model.respond = lambda request: (coders() if request.brief == "a" else toil)(request)
    status = scenario.run(
        code=3,
        gate={"paths": ["a.txt"]},
        sandbox={"copy_files": [".env.test"]},
        budget={"task": {"turns": 3}},
        tasks=chain(a=[], b=["a"], c=[]),
    )
    for task in "bc":
        scenario.cli("reject", asked(status)[task], "--reason", "No more.")
    assert "unapproved work of a" in scenario.wait(code=3)["tasks"][1]["reason"]
    assert repo.git("branch", "--list", "nightcrew/*").split() == [scenario.branch("c.partial")]
    assert repo.files(scenario.branch("c.partial")) == ["app.py", "own.txt"]


@pytest.mark.slow
def test_predecessors_in_conflict_shelve_the_task_until_they_are_put_in_order(scenario, model):
    model.respond = coders(a=["echo a > app.py"], b=["echo b > app.py", "echo ab > app.py"])
    status = scenario.run(code=1, tasks=[*tasks("a", "b"), *chain(c=["a", "b"])])
    assert "conflicts in app.py" in status["tasks"][2]["reason"]
    scenario.configure(tasks=chain(a=[], b=["a"], c=["a", "b"]))
    scenario.cli("retry", scenario.id, "c", "--reload-config")
    scenario.wait()
    assert scenario.delivered("app.py", "c") == "ab\n"
