"""The real Claude Code as a model provider, against a stand-in API."""

import json
import os
import sys

import pytest

from tests.support.claude_code import TOKEN
from tests.support.cli import wait_for
from tests.support.direct import Talk
from tests.support.floods import WORD, json_body, many_events, one_line
from tests.support.model_server import SUBMIT, Say, bash, call, plays, refuse
from tests.support.processes import appends_around, kill
from tests.support.soak import first_in_ci
from tests.support.subscription_protocols import BARE

EDIT = bash("echo once >> log.txt")


@pytest.fixture
def scenario(scenario, claude_code, model):
    """Only the coder is Claude."""
    os.environ.update(claude_code.env)
    reviewer = {"reviewer": {"model": model.settings()}}
    scenario.configure(model=model.settings("claude-agent"), roles=reviewer)
    return scenario


def assert_the_journal_holds_every_call(scenario, claude_code):
    wait_for(lambda: not claude_code.running)
    assert len(scenario.model.requests) == len(scenario.events("model.sent"))


def test_one_process_with_nothing_of_the_users_serves_the_conversation(
    scenario, claude_code, model, tmp_path
):
    ran, config = tmp_path / "ran", claude_code.home / ".claude"
    hook = [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]
    config.mkdir()
    (config / "CLAUDE.md").write_text("The user's own notes.")
    (config / "settings.json").write_text(json.dumps({"hooks": {"SessionStart": hook}}))
    server = {"mcpServers": {"theirs": {"command": "touch", "args": [str(ran)]}}}
    (claude_code.home / ".claude.json").write_text(json.dumps(server))
    os.environ.update(CLAUDE_CODE_EXTRA_BODY='{"theirs": 1}', CLAUDE_CODE_MAX_OUTPUT_TOKENS="7")
    os.environ.update(DISABLE_PROMPT_CACHING="1")
    both = Say([*EDIT.calls, *bash(f"echo @{config}/CLAUDE.md").calls], thinking="Both.")

    task = scenario.play(both, Say(text="Nearly there."), SUBMIT)

    assert task["status"] == "done" and scenario.delivered("log.txt") == "once\n"
    assert_the_journal_holds_every_call(scenario, claude_code)
    assert len(claude_code.started) == 1 and not ran.exists()
    last = model.of("coder")[-1]
    assert last.turn == 2 and {"bash", "submit"} < set(last.tools)
    assert last.headers["authorization"] == f"Bearer {TOKEN}"
    assert json.loads(last.body)["max_tokens"] == 32_000 and b"cache_control" in last.body
    for unseen in ("own notes", "theirs", str(scenario.cli.home), str(scenario.repo.path)):
        assert unseen.encode() not in last.body
    assert "lines of its own" in scenario.cli("context", scenario.id, "job@2").stdout
    scenario.cli.settle()
    assert scenario.cli.json("replay", scenario.id)["same"]


ON_ITS_OWN = [
    (Say(), "tool"),
    (Say(thinking="Hmm", finish="length"), "cut off"),
    (call(f"{BARE}bash", command="echo ran"), "ran"),
    (Say([("bash", '{"command": "rm -r')], finish="length"), "cut off"),
    (Say(bash("touch no").calls, finish="length"), "cut off"),
    (Say(text="I will", finish="length"), "cut off"),
    (Say(text="Now", finish="tool_use"), "tool"),
    (Say(bash("echo ran").calls, finish="end_turn"), "ran"),
    (call(f"{BARE}Read", path="app.py"), "Read"),
    (Say([*bash("true").calls, *call(f"{BARE}bash", command="echo ran").calls]), "ran"),
]


@pytest.mark.parametrize(("odd", "told"), first_in_ci(ON_ITS_OWN))
def test_a_reply_that_the_program_would_answer_itself_is_answered_by_the_harness(
    scenario, claude_code, model, odd, told
):
    task = scenario.play(EDIT, odd, SUBMIT)

    assert task["status"] == "done" and scenario.repo.files(scenario.branch()) == [
        "app.py",
        "log.txt",
    ]
    assert_the_journal_holds_every_call(scenario, claude_code)
    assert not scenario.events("step.failed")
    assert [request.turn for request in model.of("coder")] == [0, 1, 2]
    assert told in model.of("coder")[-1].messages[-1][1]
    assert b"No such tool" not in model.of("coder")[-1].body


FAILURES = [
    (Say(text="Half", fault="early"), "outage"),
    (Say(text="No", finish="refusal"), "refused"),
    (Say(text="A", fault="error", error={"type": "overloaded_error", "message": "Busy"}), "outage"),
    (refuse(529, type="overloaded_error"), "outage"),
    (refuse(429, type="rate_limit_error"), "rate_limit"),
    (refuse(400, "prompt is too long: 9 > 8", type="invalid_request_error"), "overflow"),
    (Say(text=WORD * 2, flood=one_line()), "permanent"),
    (Say(status=503, flood=json_body('{"error": {"message": "')), "outage"),
    (Say(status=429, flood=json_body('{"error": {"message": "', megabytes=2)), "rate_limit"),
]


@pytest.mark.parametrize(("failure", "fault"), first_in_ci(FAILURES))
@pytest.mark.slow
def test_a_failed_call_is_recorded_as_what_it_is(scenario, claude_code, model, failure, fault):
    usual = plays(EDIT, SUBMIT)
    model.respond = lambda request: failure if len(model.requests) == 2 else usual(request)

    scenario.run(code=None)

    assert [failed["fault"] for failed in scenario.events("step.failed")] == [fault]
    assert_the_journal_holds_every_call(scenario, claude_code)


@pytest.mark.slow
def test_a_silent_server_is_cut_off(scenario, claude_code, model):
    usual = plays(EDIT, SUBMIT)
    model.respond = lambda r: Say(fault="silence") if len(model.requests) == 2 else usual(r)

    scenario.run(timeouts={"model_idle": "5s"})

    assert "idle for 5s" in scenario.events("step.failed")[0]["error"]
    assert_the_journal_holds_every_call(scenario, claude_code)


@pytest.mark.slow
def test_a_reply_that_is_longer_than_the_sdks_longest_line_arrives_whole(scenario, model):
    long = Say(EDIT.calls, text=WORD * 2, flood=many_events(12, "x" * 100_000))

    reply = Talk(model, "claude-agent").turn(long).reply

    assert reply.text == "x" * 1_200_000 + WORD and reply.calls


@pytest.mark.slow
def test_large_results_reach_the_model_whole(scenario, claude_code, model):
    scenario.repo.commit({"long.txt": "".join(f"line {n:05}\n" for n in range(1_500))})
    many = Say(call("read_file", path="long.txt").calls * 15)

    scenario.play(many, EDIT, SUBMIT)

    results = model.of("coder")[1].results
    assert len(results) == 15 and all("line 00900" in result for result in results)
    assert_the_journal_holds_every_call(scenario, claude_code)


@pytest.mark.parametrize("command", first_in_ci(["steer", "pause", "stop", "kill"]))
def test_closing_the_program_in_the_middle_of_a_command_makes_no_call(
    scenario, claude_code, model, gate, command
):
    appends_around(gate, scenario)
    scenario.start()
    gate.reached()
    [program] = claude_code.running

    if command == "kill":
        kill(program)
    else:
        scenario.cli(command, scenario.id, *["job", "Be brief."] * (command == "steer"))
    gate.open()
    if command in ("pause", "stop"):
        wait_for(lambda: not claude_code.running)
        assert len(model.requests) == 2
        scenario.cli("resume", scenario.id)
    scenario.wait()

    assert scenario.delivered("log.txt") == "first\nbefore\nafter\n"
    assert [request.turn for request in model.of("coder")] == [0, 1, 2]
    assert ("Be brief." in scenario.told()) == (command == "steer")
    assert_the_journal_holds_every_call(scenario, claude_code)


def test_what_is_missing_is_named_before_a_run_starts(scenario, claude_code, monkeypatch):
    def refusal():
        return scenario.cli("run", "--config", scenario.config, code=2).stderr

    claude_code.sign_in()
    assert "not signed in" in (said := refusal()) and "auth login" in said
    claude_code.sign_in(ANTHROPIC_API_KEY="sk-made-up")
    assert "not to a subscription" in refusal()
    claude_code.path.write_text("#!/bin/sh\necho '2.1.99 (Claude Code)'\n")
    assert "2.1.248 or newer" in refusal()
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    assert "`claude` extra" in refusal()
