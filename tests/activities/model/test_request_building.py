"""A request that is built from what is new in it is the one that the libraries would build."""

import asyncio

import pytest

from activities.model.transcripts import Transcript
from activities.providers import (
    Question,
    anthropic_messages,
    load_provider,
    openai_chat,
    openai_responses,
    shortcut,
    streaming,
)
from nightcrew.core.models.messages import Result, System, User
from nightcrew.core.state.pins import Model
from nightcrew.core.tools.definitions import offered
from nightcrew.prompts import Prompts, shipped_prompts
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
    streaming.http_client.cache_clear()
    for module in (anthropic_messages, openai_chat, openai_responses):
        module._model.cache_clear()


@pytest.fixture(autouse=True)
def clients_of_this_event_loop():
    forget_clients()
    yield
    forget_clients()


def pinned(settings):
    return Model(
        name=settings["name"],
        endpoint=settings["base_url"],
        circuit="circuit",
        api_key_env=None,
        needs_key=False,
        context_window=100_000,
        max_output_tokens=2_000,
        price=None,
        price_list=None,
        script=None,
    )


async def ask(model, transcript):
    async def sending(body):
        pass

    question = Question(model, "key", transcript, None, "cache", False, 60, sending, lambda _: None)
    return (await load_provider(model.provider)(question)).reply


async def converse(model):
    """Returns the messages of each request."""
    tools = Prompts(shipped_prompts()).tools(offered("coder"))
    transcript = Transcript(messages=[System(text=AWKWARD, tools=tools), User(text=AWKWARD)])
    asked = []
    for _ in REPLIES:
        asked.append(list(transcript.messages))
        reply = await ask(model, transcript)
        results = [Result(call=call.id, tool=call.tool, text=AWKWARD) for call in reply.calls]
        transcript.messages += [reply, *results, User(text=AWKWARD)]
    return asked


@pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-chat"])
def test_the_quick_way_and_the_whole_way_send_the_same(model, monkeypatch, provider):
    model.respond, chosen = plays(*REPLIES), pinned(model.settings(provider))

    async def both_ways():
        asked = await converse(chosen)
        forget_clients()
        for module in (anthropic_messages, openai_chat, openai_responses):
            monkeypatch.setattr(module, "take_shortcut", lambda *_: None)
        for messages in asked:
            await ask(chosen, Transcript(messages=messages))

    asyncio.run(both_ways())

    bodies = [request.body for request in model.requests]
    assert bodies[: len(REPLIES)] == bodies[len(REPLIES) :]
    assert not any(shortcut._STAND_IN[0].encode() in body for body in bodies)
