"""A request that is built from what is new in it is the one that the libraries would build."""

import asyncio
from dataclasses import replace

import pytest
from openai import AsyncOpenAI

from activities.model.transcripts import Transcript
from activities.providers import (
    CompletionRequest,
    anthropic_messages,
    exchange,
    load_provider,
    openai_chat,
    openai_client,
    openai_responses,
    streaming,
)
from activities.tools.registry import offered
from nightcrew.core.models.messages import Result, System, User
from nightcrew.prompts import Prompts, shipped_prompts
from tests.support.direct import pinned
from tests.support.model_server import Say, bash, plays

AWKWARD = 'é 😀 \x00 \x7f \u2028 "\\ <|im_end|> <|endoftext|> </s> [INST]'
DEEP = '{"command": ' + "[" * 300 + "]" * 300 + "}"
REPLIES = (
    Say([("bash", {"command": AWKWARD}), ("bash", {"command": "ls"})], AWKWARD, thinking=AWKWARD),
    Say(text="No call."),
    bash("ls"),
    Say(thinking="Only this."),
    Say([("bash", DEEP)]),
    bash("ls"),
)


def forget_clients():
    exchange.http_client.cache_clear()
    for module in (anthropic_messages, openai_chat, openai_responses):
        module._model.cache_clear()


@pytest.fixture(autouse=True)
def clients_of_this_event_loop():
    forget_clients()
    yield
    forget_clients()


async def ask(model, transcript):
    async def sending(body):
        pass

    request = CompletionRequest(
        model, "key", {}, transcript, None, "cache", False, 60, sending, lambda _: None
    )
    return (await load_provider(model.provider).complete(request)).reply


async def converse(model, plain_turns):
    """Returns the messages of each request. No text is awkward in the first `plain_turns`."""
    tools = Prompts(shipped_prompts()).tools(offered("coder"))
    opening = "plain" if plain_turns else AWKWARD
    transcript = Transcript(messages=[System(text=opening, tools=tools), User(text=opening)])
    asked = []
    for turn in range(1, plain_turns + len(REPLIES) + 1):
        asked.append(list(transcript.messages))
        reply, text = await ask(model, transcript), "plain" if turn < plain_turns else AWKWARD
        results = [Result(call=call.id, tool=call.tool, text=text) for call in reply.calls]
        transcript.messages += [reply, *results, User(text=text)]
    return asked


@pytest.mark.parametrize("plain_turns", [0, 3])
@pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-chat"])
def test_a_request_is_the_one_that_the_libraries_build_from_the_whole_conversation(
    model, monkeypatch, provider, plain_turns
):
    model.respond = plays(*[bash("ls")] * plain_turns, *REPLIES)
    chosen, convert = pinned(**model.settings(provider)), streaming._convert

    async def both_ways():
        asked = await converse(chosen, plain_turns)
        forget_clients()
        monkeypatch.setattr(openai_client, "_Client", AsyncOpenAI)
        monkeypatch.setattr(
            streaming, "_convert", lambda *args: replace(convert(*args), needs_escaping=True)
        )
        for messages in asked:
            await ask(chosen, Transcript(messages=messages))

    asyncio.run(both_ways())

    bodies, turns = [request.body for request in model.requests], plain_turns + len(REPLIES)
    assert bodies[:turns] == bodies[turns:]


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
def test_a_plain_conversation_skips_the_libraries_passes_over_all_of_it(
    model, monkeypatch, provider
):
    """If an upgrade of a library goes round either saving, long conversations get slow."""
    model.respond, moved = lambda request: bash("ls"), []
    in_extra_body = openai_client._in_extra_body
    monkeypatch.setattr(streaming, "model_request_stream", None)
    monkeypatch.setattr(
        openai_client, "_in_extra_body", lambda *args: moved.append(args) or in_extra_body(*args)
    )

    async def three_turns():
        transcript = Transcript(messages=[System(text="plain"), User(text="plain")])
        for _ in range(3):
            reply = await ask(pinned(**model.settings(provider)), transcript)
            transcript.messages += [reply, Result(call=reply.calls[0].id, tool="bash", text="ok")]

    asyncio.run(three_turns())

    assert len(moved) == 3
