"""Each wire protocol, against a server that refuses a malformed conversation."""

import json
from contextlib import closing
from itertools import pairwise

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from nightcrew.journal.store import Journal
from tests.support.cli import Repo, Scenario
from tests.support.model_server import ACCEPT, SUBMIT, ModelServer, Say, bash, plays, reject

PROVIDERS = ["anthropic", "openai", "openai-chat"]
KEY = "sk-for-the-test-only"


def finished_run(cli, folder, provider, respond, files=None):
    with closing(ModelServer()) as model:
        model.respond = respond
        scenario = Scenario(cli, Repo(folder / "repo", files), model)
        scenario.provider = provider
        scenario.result = scenario.run(
            model=model.settings(provider) | {"api_key_env": "THE_KEY"},
            budget={"tokens": 10**8},
            env={"THE_KEY": KEY},
            detectors={"bad_calls": 50, "silent_turns": 50, "idle_turns": 50},
        )
    assert not model.refused
    return scenario


@pytest.fixture(scope="module", params=PROVIDERS)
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


def bodies(requests):
    return [json.loads(request.body) for request in requests]


def test_completes_a_task(smooth):
    assert smooth.delivered("new.txt") == "newer\n"
    assert "VALUE = 1" in smooth.model.of("coder")[1].results[0]


def test_the_journal_holds_the_exact_bytes_of_each_request(smooth):
    with closing(Journal(smooth.cli.home / "journal.db")) as journal:
        journalled = [journal.blob(sent["request"]) for sent in smooth.events("model.sent")]

    assert journalled == [request.body for request in smooth.model.requests]


def test_the_key_is_sent_and_not_journalled(smooth):
    for request in smooth.model.requests:
        assert KEY in request.headers.get("x-api-key", "") + request.headers["authorization"]
        assert KEY.encode() not in request.body
    assert KEY not in json.dumps(smooth.events())


def assert_each_request_repeats_the_one_before(scenario):
    talk = "input" if scenario.provider == "openai" else "messages"
    # DeepSeek needs an empty field on the latest turns that did not think. It holds no token.
    sent = [r.body.replace(b',"reasoning_content":""', b"") for r in scenario.model.of("coder")]
    for before, after in pairwise(map(json.loads, sent)):
        assert len(after[talk]) > len(before[talk])
        assert json.dumps(after | {talk: after[talk][: len(before[talk])]}) == json.dumps(before)


def test_each_request_repeats_the_one_before(smooth):
    assert_each_request_repeats_the_one_before(smooth)


def test_requests_ask_for_caching_in_the_way_of_their_protocol(smooth):
    coder, reviewer = (bodies(smooth.model.of(role)) for role in ("coder", "reviewer"))
    match smooth.provider:
        case "anthropic":
            for body in coder + reviewer:
                for marked in (body, body["system"][-1], body["tools"][-1]):
                    assert marked["cache_control"]["type"] == "ephemeral"
        case "openai":
            [key] = {body["prompt_cache_key"] for body in coder}
            assert key not in {body["prompt_cache_key"] for body in reviewer}
            assert {body["store"] for body in coder + reviewer} == {False}
        case "openai-chat":  # A compatible server caches by itself, and may reject a strange field.
            assert not [field for body in coder for field in body if "cache" in field]


def test_requests_hold_only_fields_that_the_sdk_declares(smooth):
    declared = {
        "anthropic": MessageCreateParamsStreaming,
        "openai": ResponseCreateParamsStreaming,
        "openai-chat": CompletionCreateParamsStreaming,
    }[smooth.provider]
    limit = "max_output_tokens" if smooth.provider == "openai" else "max_tokens"

    for body in bodies(smooth.model.requests):
        assert body.keys() <= declared.__annotations__.keys()
        assert body[limit] == 16_000


def test_thinking_is_sent_back_as_it_came(smooth):
    last = bodies(smooth.model.of("coder"))[-1]
    match smooth.provider:
        case "anthropic":
            block = last["messages"][1]["content"][0]
            assert block == {"type": "thinking", "thinking": "Where is it?", "signature": "signed"}
        case "openai":
            [item] = [item for item in last["input"] if item.get("type") == "reasoning"]
            assert item["encrypted_content"] == "signed"
            assert "reasoning.encrypted_content" in last["include"]
        case "openai-chat":
            assert last["messages"][2]["reasoning_content"] == "Where is it?"


def test_the_bill_is_the_servers_count_at_the_published_price(smooth):
    spent, counts = smooth.result["spent"], [r.input_tokens for r in smooth.model.requests]
    cached, output = sum(count // 2 for count in counts), len(counts) * ModelServer.OUTPUT_TOKENS
    prices = {"anthropic": (3, 0.3, 15), "openai": (2, 0.1, 10)}

    assert spent["tokens"] == sum(counts) + output
    if price := prices.get(smooth.provider):
        usd = (price[0] * (sum(counts) - cached) + price[1] * cached + price[2] * output) / 1e6
        assert (spent["cached_tokens"], spent["usd"]) == (cached, pytest.approx(usd))
    else:
        assert spent["usd"] is None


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


def append(word):
    return "bash", {"command": f"echo {word} >> log"}


AWKWARD = {
    "broken JSON": Say([("bash", '{"command": "echo broken >> log')]),
    "not an object": Say([("bash", '["echo list >> log"]')]),
    "not a number": Say([("read_file", '{"path": "app.py", "start": NaN, "lines": 1e999}')]),
    "nested deep": Say([("bash", '{"command": ' + "[" * 2000 + "]" * 2000 + "}")]),
    "unknown tool": Say([("run shell!", {"command": "echo unknown >> log"})]),
    "wrong type": Say([("bash", {"command": 7})]),
    "empty": Say(),
    "blank": Say(text=" \n"),
    "only thinking": Say(thinking="Hmm."),
    "prose": Say(text="All done."),
    "cut off": Say([append("whole"), ("bash", '{"command": "echo ha')], finish="length"),
    "cut off prose": Say(text="Let me explain", finish="length"),
    "cut off thinking": Say(thinking="Let me see", finish="length"),
    # The padding puts the end of the stream's first piece between the two halves.
    "split pair": Say([("write_file", '{"path":"pair.txt","content":"\ud83d\ude00"}'.ljust(62))]),
    "surrogates": Say(
        [("write_file", {"path": "odd.txt", "content": "a\ud800b \U0001f600"})],
        text="\udc00 text",
        thinking="\ud800 thought",
    ),
    "one id": Say([append("one"), append("two")], call_id="same"),
    "the id again": Say([append("three")], call_id="same"),
    "several": Say([append("four"), *SUBMIT.calls, append("late")]),
}


@pytest.fixture(scope="module", params=PROVIDERS)
def awkward(request, cli, tmp_path_factory):
    """A task whose model gives every kind of awkward reply."""
    respond = plays(*AWKWARD.values(), SUBMIT, reviews=(reject("Again."), ACCEPT))
    return finished_run(cli, tmp_path_factory.mktemp("awkward"), request.param, respond)


def told(scenario, reply):
    """What the model was sent in answer to one of the awkward replies."""
    turn = list(AWKWARD).index(reply)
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
    answers = [said for reply in AWKWARD if "cut off" in reply for said in told(awkward, reply)]

    assert [kind for kind, _ in answers] == ["result", "result", "user", "user"]
    assert all("cut off" in text for _, text in answers)


def test_only_sound_calls_run_and_they_run_in_order(awkward):
    assert awkward.delivered("log").split() == ["one", "two", "three", "four", "late"]
    results = [text for kind, text in told(awkward, "several") if kind == "result"]
    assert ["Held back" in text for text in results] == [False, True, False]


def test_text_that_utf8_cannot_hold_is_cleaned(awkward):
    assert awkward.delivered("odd.txt") == "a\ufffdb \U0001f600"
    assert awkward.delivered("pair.txt") == "\U0001f600"
    assert "\ufffd text" in awkward.model.of("coder")[-1].text


def test_awkward_replies_leave_the_cached_prefix_alone(awkward):
    assert_each_request_repeats_the_one_before(awkward)


def test_openais_own_models_behind_a_gateway_get_the_newer_output_limit(scenario, model):
    settings = model.settings(name="openai-chat:gpt-5", max_output_tokens=900)

    status = scenario.run(model=settings)

    for body in bodies(model.requests):
        assert (body.get("max_tokens"), body["max_completion_tokens"]) == (None, 900)
    assert status["spent"]["usd"] is None, "a namesake on another host has another price"


def test_a_price_in_the_settings_overrides_the_published_one(scenario, model):
    price = {"input": 100.0, "cache_read": 100.0, "output": 0.0}

    status = scenario.run(model=model.settings("anthropic", price=price))

    counted = sum(request.input_tokens for request in model.requests)
    assert status["spent"]["usd"] == pytest.approx(counted * 100 / 1e6)
