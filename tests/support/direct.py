"""A conversation held with a provider directly, with no run around it."""

import asyncio
import json
from dataclasses import replace
from functools import cache

import pytest

from activities.model.transcripts import Transcript
from activities.providers import CallFailed, CompletionRequest, load_provider
from activities.tools.registry import offered
from nightcrew.core.models.messages import Result, System, User
from nightcrew.core.settings import ModelSettings
from nightcrew.intake.model_pinning import pin_model
from nightcrew.prompts import Prompts, shipped_prompts
from tests.support.model_server import PROVIDERS

KEY = "sk-for-the-test-only"
each_provider = pytest.mark.parametrize("provider", PROVIDERS)


@cache
def _tools():
    return Prompts(shipped_prompts()).tools(offered("coder"))[:2]


def pinned(variables=None, **settings):
    return pin_model(ModelSettings(**settings), [], variables or {})


class Talk:
    """`options` are fields of each `CompletionRequest`."""

    def __init__(self, server, provider, brief="Do the task.", options=None, **settings):
        self.server, self.options, self.journalled = server, options or {}, []
        self.transcript = Transcript(
            messages=[System(text="You are the coder.", tools=_tools()), User(text=brief)]
        )
        self.switch_to(provider, **settings)

    def switch_to(self, provider, **settings):
        self.model = pinned(**self.server.settings(provider, **settings))

    @property
    def request(self):
        return self.server.requests[-1]

    @property
    def body(self):
        return json.loads(self.request.body)

    async def complete(self, say):
        async def record(body):
            self.journalled.append(body)

        self.server.respond = lambda request: say
        request = CompletionRequest(
            model=self.model,
            key=KEY,
            headers=self.model.headers_in({}),
            transcript=self.transcript,
            task=None,
            cache_key="key",
            summary=False,
            idle_limit=250,
            before_send=record,
            on_progress=lambda _: None,
        )
        return await load_provider(self.model.provider).complete(replace(request, **self.options))

    def turn(self, say, result="ok", image=None):
        """The model replies, and is answered as the harness would answer it."""
        completion = asyncio.run(self.complete(say))
        reply = completion.reply
        results = [Result(call=c.id, tool=c.tool, text=result, image=image) for c in reply.calls]
        self.transcript.messages += [reply, *(results or [User(text="Call a tool.")])]
        return completion

    def failure(self, say):
        with pytest.raises(CallFailed) as failed:
            self.turn(say)
        return failed.value
