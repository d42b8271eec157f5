"""Whole tasks through each provider. `test_conformance.py` has the details of each."""

import json
from contextlib import closing

import pytest

from nightcrew.journal.store import Journal
from tests.support.cli import Repo, Scenario
from tests.support.direct import KEY
from tests.support.model_server import (
    ACCEPT,
    ONE_IN_CI,
    SUBMIT,
    ModelServer,
    Say,
    bash,
    plays,
    reject,
)
from tests.support.odd_replies import ODD
from tests.support.protocols import assert_each_request_repeats_the_one_before
from tests.support.replays import assert_replays

PASS = "let-me-through"
HEADERS = {"headers": {"X-Team": "night"}, "headers_env": {"X-Pass": "THE_PASS"}}


def finished_run(cli, folder, provider, respond, files=None):
    with closing(ModelServer()) as model:
        model.respond = respond
        scenario = Scenario(cli, Repo(folder / "repo", files), model)
        scenario.provider = provider
        scenario.result = scenario.run(
            model=model.settings(provider) | {"api_key_env": "THE_KEY"} | HEADERS,
            budget={"tokens": 10**8},
            env={"THE_KEY": KEY, "THE_PASS": PASS},
            detectors={"bad_calls": 50, "silent_turns": 50, "idle_turns": 50},
        )
    assert not model.refused
    return scenario


@pytest.fixture(scope="module", params=ONE_IN_CI)
def smooth(request, cli, tmp_path_factory):
    """A task that is rejected once and then accepted."""
    respond = plays(
        Say([("read_file", {"path": "app.py"})], text="I will look.", thinking="Where is it?"),
        bash("echo new > new.txt"),
        SUBMIT,
        bash("echo newer > new.txt"),
        SUBMIT,
        reviews=(reject("It is not new enough."), ACCEPT),
    )
    guide = "CLAUDE.md" if request.param == "anthropic" else "AGENTS.md"
    files = {"app.py": "VALUE = 1\n", guide: "Indent with three spaces.\n"}
    return finished_run(cli, tmp_path_factory.mktemp("smooth"), request.param, respond, files)


def test_completes_a_task(smooth):
    assert smooth.delivered("new.txt") == "newer\n"
    assert "VALUE = 1" in smooth.model.of("coder")[1].results[0]


def test_the_journal_holds_the_exact_bytes_of_each_request(smooth):
    with closing(Journal(smooth.cli.home / "journal.db")) as journal:
        journalled = [journal.blob(sent["request"]) for sent in smooth.events("model.sent")]

    assert journalled == [request.body for request in smooth.model.requests]


def test_the_key_and_a_secret_header_are_sent_and_not_journalled(smooth):
    for request in smooth.model.requests:
        assert KEY in " ".join(request.headers.values())
        assert (request.headers["x-pass"], request.headers["x-team"]) == (PASS, "night")
    stored = json.dumps(smooth.events()) + repr([r.body for r in smooth.model.requests])
    assert KEY not in stored and PASS not in stored


def test_the_bill_is_the_servers_count(smooth):
    counts = [request.input_tokens + ModelServer.OUTPUT_TOKENS for request in smooth.model.requests]
    replies = [event["spend"].get("usd", 0) for event in smooth.events("model.replied")]

    assert smooth.result["spent"]["tokens"] == sum(counts)
    assert smooth.result["spent"]["usd"] == (
        None if smooth.provider == "openai-chat" else pytest.approx(sum(replies))
    )


@pytest.mark.slow
def test_the_run_replays(smooth):
    assert_replays(smooth.cli, smooth.id)


def test_each_request_repeats_the_one_before(smooth):
    assert_each_request_repeats_the_one_before(smooth.model.of("coder"))


def test_the_repositorys_instructions_reach_both_roles(smooth):
    assert {request.role for request in smooth.model.requests} == {"coder", "reviewer"}
    assert all("Indent with three spaces." in request.system for request in smooth.model.requests)


def test_each_review_starts_with_a_fresh_context(smooth):
    first, second = smooth.model.of("reviewer")

    assert "+new\n" in first.text and "+newer\n" in second.text
    for review in (first, second):
        assert (len(review.messages), review.brief) == (1, "job")
        for hearsay in (b"I will look.", b"Where is it?", b"It is not new enough."):
            assert hearsay not in review.body


@pytest.fixture(scope="module", params=[p for p in ONE_IN_CI if p.values != ("google",)])
def awkward(request, cli, tmp_path_factory):
    """A task whose model gives every kind of awkward reply."""
    respond = plays(*ODD.values(), SUBMIT, reviews=(reject("Again."), ACCEPT))
    return finished_run(cli, tmp_path_factory.mktemp("awkward"), request.param, respond)


def told(scenario, reply):
    """What the model was sent in answer to one of the awkward replies."""
    turn = list(ODD).index(reply)
    before, after = scenario.model.of("coder")[turn : turn + 2]
    return after.messages[len(before.messages) + 1 :]


def test_a_call_that_cannot_run_is_told_its_real_cause(awkward):
    causes = {
        "broken JSON": "not valid JSON",
        "not an object": "must be a JSON object",
        "not a number": "start",
        "nested deep": "bash",
        "unknown tool": "Unknown tool `run shell!`",
        "wrong type": "command",
    }
    for reply, cause in causes.items():
        [(kind, text)] = told(awkward, reply)
        assert kind == "result" and cause in text and "Nothing was run" in text, reply


def test_a_reply_with_no_call_gets_a_nudge(awkward):
    for reply in ("empty", "blank", "only thinking", "prose"):
        [(kind, text)] = told(awkward, reply)
        assert kind == "user" and "called no tool" in text, reply


def test_a_reply_that_was_cut_off_is_told_so(awkward):
    answers = [said for reply in ODD if "cut off" in reply for said in told(awkward, reply)]

    assert [kind for kind, _ in answers] == ["result", "result", "user", "user"]
    assert all("cut off" in text for _, text in answers)


def test_only_sound_calls_run_and_they_run_in_order(awkward):
    assert awkward.delivered("log").split() == ["one", "two", "three", "four", "late"]
    results = [text for kind, text in told(awkward, "several") if kind == "result"]
    assert ["Held back" in text for text in results] == [False, True, False]


def test_awkward_replies_leave_the_cached_prefix_alone(awkward):
    assert_each_request_repeats_the_one_before(awkward.model.of("coder"))


def test_text_that_utf8_cannot_hold_is_cleaned(awkward):
    assert awkward.delivered("odd.txt") == "a\ufffdb \U0001f600"
    assert awkward.delivered("pair.txt") == "\U0001f600"
    assert "\ufffd text" in awkward.model.of("coder")[-1].text


def test_a_price_in_the_settings_overrides_the_published_one(scenario, model):
    price = {"input": 100.0, "cache_read": 100.0, "output": 0.0}

    status = scenario.run(model=model.settings("anthropic", price=price))

    counted = sum(request.input_tokens for request in model.requests)
    assert status["spent"]["usd"] == pytest.approx(counted * 100 / 1e6)
