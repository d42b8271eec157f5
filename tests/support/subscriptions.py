"""Fixtures that lead the subscriptions to `model`. Give each one's `env` to the worker."""

import time
from contextlib import closing
from functools import partial

import pytest

from tests.support.chatgpt import ChatGpt
from tests.support.claude_code import ClaudeCode
from tests.support.model_server import refuse


@pytest.fixture
def claude_code(tmp_path, model):
    with closing(ClaudeCode(tmp_path / "claude", partial(model.listen, model.handler))) as claude:
        yield claude


@pytest.fixture
def chatgpt(tmp_path, model):
    return ChatGpt(tmp_path / "chatgpt", model)


def usage_limit(request, resets):
    """The answer of whichever subscription was asked. `resets` is in whole seconds."""
    if "chatgpt-account-id" in request.headers:
        when = {"resets_at": resets, "resets_in_seconds": int(resets - time.time())}
        return refuse(429, "The usage limit has been reached", type="usage_limit_reached", **when)
    limit = {"status": "rejected", "reset": resets, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    return refuse(429, "Limit reached", headers, type="rate_limit_error")


def limited(model, resets, when=lambda request: True):
    """Until `resets()`, the model refuses the subscriptions' requests."""
    respond = model.respond

    def answer(request):
        subscribed = request.headers.keys() & {"chatgpt-account-id", "x-claude-code-session-id"}
        if subscribed and when(request) and time.time() < resets():
            return usage_limit(request, resets())
        return respond(request)

    model.respond = answer
