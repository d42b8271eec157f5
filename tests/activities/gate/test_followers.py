"""What reaches a task from the one that it is after, when that one asks or answers."""

import pytest

from tests.support.approvals import asked, card, scripts, statuses
from tests.support.model_server import SUBMIT, bash, call
from tests.support.network import fetching, registry
from tests.support.replays import assert_replays

FINDING = call("answer", text="It is the cache.")


def chain(*ids):
    return [{"id": id, "brief": id, "after": ids[:n][-1:]} for n, id in enumerate(ids)]


def adds(name):
    return [bash(f"echo {name} > {name}.txt"), SUBMIT]


def test_work_that_was_rejected_and_taken_back_does_not_leave_through_a_follower(
    scenario, model, repo
):
    model.respond = scripts(a=[*adds("a"), bash("rm a.txt"), FINDING], b=adds("b"))
    status = scenario.run(code=3, gate={"paths": ["a.txt"]}, tasks=chain("a", "b"))

    scenario.cli("reject", asked(status)["a"], "--reason", "Only tell me why.")

    assert statuses(scenario.wait()) == {"a": "answered", "b": "done"}
    assert repo.files(scenario.branch("b")) == ["app.py", "b.txt"]


@pytest.mark.slow
def test_after_reaches_through_a_finding(scenario, model, repo):
    model.respond = scripts(a=adds("a"), b=[FINDING], c=adds("c"))

    scenario.run(tasks=chain("a", "b", "c"))

    assert repo.files(scenario.branch("c")) == ["a.txt", "app.py", "c.txt"]


@pytest.mark.slow
def test_a_finding_that_changes_sends_its_follower_back(scenario, model, repo):
    guess = call("ask", question="Which unit?", guess="metres")
    model.respond = scripts(
        a=[guess, call("answer", text="Use metres."), call("answer", text="Use feet.")],
        b=[bash("echo metres > unit"), SUBMIT, bash("echo feet > unit"), SUBMIT],
    )
    requests = asked(scenario.run(code=3, deliver="merge", tasks=chain("a", "b")))
    assert "Of a, which it follows: It rests on a guess" in card(scenario, requests["b"])

    scenario.cli("answer", requests["a"], "feet")
    scenario.cli("approve", asked(scenario.wait(code=3))["b"])

    scenario.wait()
    assert "Use feet." in model.of("coder", "b")[-1].text and repo.show("main", "unit") == "feet\n"
    assert_replays(scenario.cli, scenario.id)


@pytest.mark.slow
def test_a_follower_asks_for_the_registry_of_a_new_dependency(scenario, model, repo):
    host = registry(model)
    repo.commit({"requirements.txt": "\n", "fetch.sh": fetching(f"tunnel:{host}")})
    setup = "! grep -q new requirements.txt || sh fetch.sh | grep 'a package'"
    ask = call("request_host", host=host, reason="It needs a package.")
    model.respond = scripts(a=[ask, bash("echo new > requirements.txt"), SUBMIT], b=adds("b"))
    scenario.cli("approve", asked(scenario.run(code=3, setup=setup, tasks=chain("a", "b")))["a"])

    request = asked(scenario.wait(code=3))["b"]

    assert "must install what that one added" in card(scenario, request)
    scenario.cli("approve", request)
    assert statuses(scenario.wait()) == {"a": "done", "b": "done"}
    assert_replays(scenario.cli, scenario.id)
