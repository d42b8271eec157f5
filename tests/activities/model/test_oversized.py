"""What is too large is cut off as it is read, and what is only long is not."""

import asyncio
from contextlib import closing

import pytest

from nightcrew.host import http_bodies
from tests.support.direct import Talk, each_provider
from tests.support.floods import MB, WORD, Flood, filler, json_body, many_events, one_line
from tests.support.model_server import SUBMIT, ModelServer, Say, bash, one_provider_in_ci

TEXT = WORD * 2


@pytest.fixture(scope="module")
def server():
    with closing(ModelServer()) as server:
        yield server


@pytest.fixture
def talk(server, provider):
    return Talk(server, provider)


def assert_cut_off(talk, flood, what):
    failed = talk.failure(Say(SUBMIT.calls, text=TEXT, flood=flood))

    assert (failed.fault, failed.billed) == ("permanent", True)
    assert str(failed) == f"the reply was cut off, as {what} MB."
    assert flood.gzip or flood.sent < 30 * MB


@each_provider
def test_a_reply_that_is_too_large_in_one_piece_is_cut_off(talk):
    floods = [one_line(), one_line(gzip=True), json_body('{"choices": {"text": "')]

    for flood in floods:
        assert_cut_off(talk, flood, "one event is over the limit of 8")


@one_provider_in_ci
def test_a_reply_that_is_too_large_in_many_pieces_is_cut_off(talk):
    assert_cut_off(talk, many_events(500, "x" * 100_000), "its content is over the limit of 8")


def test_what_is_kept_beside_the_words_counts_too(server):
    start = b'data: {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": %d, "id": "c%d", '
    named = start + b'"function": {"name": "' + b"x" * 100_000 + b'"}}]}}]}\n\n'
    flood = Flood(lambda _: (named % (n, n) for n in range(500)))

    assert_cut_off(Talk(server, "openai-chat"), flood, "its content is over the limit of 8")


@one_provider_in_ci
def test_a_stream_that_holds_nothing_has_an_end_too(talk, monkeypatch):
    monkeypatch.setattr(http_bodies, "LARGEST_STREAM", 10 * MB)

    assert_cut_off(talk, many_events(500, "", 100_000), "the stream is over the limit of 10")


@each_provider
@pytest.mark.parametrize(
    ("tokens", "padding"), [(100, 100_000), pytest.param(128_000, 200, marks=pytest.mark.slow)]
)
def test_a_reply_is_measured_by_what_it_holds_and_not_by_its_wrapping(talk, tokens, padding):
    flood = many_events(tokens, "word", padding, gzip=True)

    reply = talk.turn(Say(SUBMIT.calls, text=TEXT, flood=flood)).reply

    assert reply.text == "word" * tokens + WORD and reply.calls
    assert flood.sent > http_bodies.LARGEST_MESSAGE


@each_provider
def test_an_error_that_is_too_large_is_known_by_its_status_and_its_start(talk):
    message = '{"error": {"message": "'
    no_credit = '{"error": {"type": "insufficient_quota", "status": "insufficient_quota", "text": "'
    errors = [
        ("outage", 503, json_body(f"{message}Down.", of="€")),
        ("rate_limit", 429, json_body(f"{message}Wait.", gzip=True)),
        ("overflow", 400, json_body(f"{message}The prompt is too long: ")),
        ("account", 429, json_body(no_credit)),
        ("account", 401, Flood(lambda _: filler(of="€"), kind="text/html")),
    ]

    for fault, status, flood in errors:
        failed = talk.failure(Say(status=status, flood=flood))

        assert (failed.fault, failed.billed) == (fault, False)
        assert str(failed).startswith(f"HTTP {status}: ") and len(str(failed)) < 1.1 * MB
        assert flood.gzip or flood.sent < 30 * MB


def test_ollama_is_called_though_it_says_too_much_of_the_model(server, monkeypatch):
    flood = json_body('{"model_info": {"licence": "')
    answer = lambda path, _: (200, flood) if path.endswith("/show") else None  # noqa: E731
    monkeypatch.setattr(server.ollama, "answer", answer)

    completion = Talk(server, "ollama", context_window=9_000).turn(SUBMIT)

    assert completion.reply.calls and "would not set the window" in completion.caveat[0]
    assert flood.sent < 30 * MB


def test_a_connection_still_serves_the_next_call():
    with closing(ModelServer()) as server:
        talk, peers = Talk(server, "openai-chat"), []

        class KeptAlive(Flood):
            def send(self, http, status, events):
                peers.append(http.client_address)
                # Left open, it would stay in the shared pool after its event loop has closed.
                last = b"Connection: close\r\n" * (len(peers) == 2)
                head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n%s\r\n" % last
                chunks = (b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, b""])
                http.wfile.write(b"".join([head, *chunks]))
                http.close_connection = len(peers) == 2

        async def twice():
            for _ in range(2):
                await talk.complete(Say(SUBMIT.calls, flood=KeptAlive(None)))

        asyncio.run(twice())

    assert peers[0] == peers[1]


def test_a_reply_that_is_cut_off_is_bought_once_and_runs_none_of_its_calls(scenario, model):
    def whole_call_then_no_end(events):
        yield from (event for event in events if b'"finish_reason": null' in event)
        yield from filler()

    price = {"input": 3.0, "output": 15.0}
    scenario.configure(model=model.settings(price=price, max_output_tokens=1_000))

    task = scenario.play(Say(bash("echo ran > ran").calls, flood=Flood(whole_call_then_no_end)))

    assert task["status"] == "shelved" and "over the limit of 8 MB" in task["reason"]
    [failed] = scenario.events("step.failed")
    assert failed["spend"]["output_tokens"] == 1_000 and failed["spend"]["input_tokens"]
    assert len(model.requests) == 1 and not scenario.events("tool.finished")
