"""A refusal goes to the fallback, keeps its category, and is never sent again as it was."""

from contextlib import closing

from tests.support.model_server import ACCEPT, SUBMIT, ModelServer, Say, bash, plays, reject
from tests.support.odd_replies import OVERFLOWS
from tests.support.replays import assert_replays

NO = Say(finish="refusal", category="cyber", explanation="It looks like malware.")
WRITE = bash("echo payload > new.txt; cat new.txt")


def test_the_fallback_takes_the_conversation_over(scenario, model):
    model.respond = plays(WRITE, NO)

    with closing(ModelServer()) as spare:
        spare.respond = plays(None, bash("ls"), SUBMIT)
        status = scenario.run(model=model.settings("anthropic", fallback=spare.settings()))

    assert not spare.refused
    assert [[r.turn for r in server.of("coder")] for server in (model, spare)] == [[0, 1], [1, 2]]
    assert "refused (cyber). It looks like malware." in scenario.cli("trace", scenario.id).stdout
    counts = [r.input_tokens + model.OUTPUT_TOKENS for r in model.requests + spare.requests]
    assert status["spent"]["tokens"] == sum(counts)
    assert_replays(scenario.cli, scenario.id)


def test_when_every_model_refuses_a_retry_starts_a_new_conversation(scenario, model):
    other = {"name": "anthropic:claude-haiku-4-5"}
    model.respond = plays(WRITE, SUBMIT, NO, reviews=[reject("Add a test.")])

    [task] = scenario.run(code=1, model=model.settings("anthropic", fallback=other))["tasks"]

    assert "refused (cyber). It looks like malware." in task["reason"]
    assert [b"haiku" in request.body for request in model.of("coder")[2:]] == [False, True]

    model.respond = plays(bash("echo test > test.txt"), SUBMIT, reviews=[NO, NO, ACCEPT])
    for code in (1, 1, 0):
        scenario.cli("retry", scenario.id, "job")
        scenario.wait(code=code)

    anew = model.of("coder")[4]
    assert b"haiku" not in anew.body and "payload" not in anew.text and "Add a test." in anew.text
    assert scenario.delivered("new.txt") == "payload\n"
    assert len({request.body for request in model.requests}) == len(model.requests)


def test_a_summary_that_is_refused_is_not_asked_for_again(scenario, model):
    coder = plays(WRITE, OVERFLOWS["openai"])
    model.respond = lambda request: NO if request.role == "summary" else coder(request)

    [task] = scenario.run(code=1)["tasks"]

    assert "It looks like malware." in task["reason"] and len(model.of("summary")) == 1
    assert not scenario.events("conversation.compacted")
