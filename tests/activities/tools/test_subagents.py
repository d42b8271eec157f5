"""A sub-agent answers one question, changes nothing, and is bounded by depth and by the budget."""

from itertools import count

from tests.support.cli import tasks
from tests.support.model_server import ACCEPT, SUBMIT, Say, bash, call, plays
from tests.support.replays import assert_replays


def question(request):
    return request.messages[0][1].partition("<question>\n")[2].partition("\n")[0]


def test_answers_come_back_as_the_results_of_their_calls(scenario, model):
    asks = [("delegate", {"question": name}) for name in ("what", "deep", "stuck")]
    coder = plays(Say([("bash", {"command": "echo mine > new.txt"}), *asks]), SUBMIT)

    def respond(request):
        if request.role != "subagent":
            return coder(request)
        first = {"deep": call("delegate", question="what"), "stuck": bash("true")}
        if request.turn == 0 or question(request) == "stuck":
            return first.get(question(request), bash("cat new.txt; echo theirs > new.txt"))
        return call("answer", text=f"{question(request)}: {request.results[0].splitlines()[0]}")

    model.respond = respond
    status = scenario.run(
        model=model.settings("anthropic"),
        limits={"spawn_depth": 2},
        detectors={"grace": 1},
        env={"ANTHROPIC_API_KEY": "key"},
    )

    assert model.of("coder")[1].results[1:] == [
        "what: mine",
        "deep: what: mine",
        "The sub-agent stopped without an answer.",
    ]
    assert scenario.delivered("new.txt") == "mine\n"
    opened = [request for request in model.of("subagent", "job") if request.turn == 0]
    assert [(question(r), r.tools[2:], len(r.messages)) for r in opened] == [
        ("what", ["answer", "delegate"], 1),
        ("deep", ["answer", "delegate"], 1),
        ("what", ["answer"], 1),
        ("stuck", ["answer", "delegate"], 1),
    ]
    assert status["tasks"][0]["spent"]["turns"] == len(model.requests)
    assert "A sub-agent stalled" in scenario.report()
    assert_replays(scenario.cli, scenario.id)
    assert "what" in scenario.cli("context", scenario.id, "job@2").stdout
    fork = scenario.cli.json("fork", scenario.id, "job@2", "--id", f"{scenario.id}-fork")
    assert scenario.cli.json("wait", fork["id"])["tasks"][0]["status"] == "done"


def test_delegating_without_end_stops_at_the_depth_cap_and_the_budget(scenario, model):
    numbers = count()
    model.respond = lambda request: (
        ACCEPT if request.role == "reviewer" else call("delegate", question=f"{next(numbers)}")
    )

    status = scenario.run(
        code=3, tasks=tasks("job"), limits={"spawn_depth": 2}, budget={"task": {"turns": 10}}
    )

    assert [request["kind"] for request in status["requests"]] == ["budget"]
    assert len(model.requests) == 10
    assert {event["depth"] for event in scenario.events("subagent.asked")} == {1, 2}
    assert any("Unknown tool `delegate`" in request.text for request in model.of("subagent"))
