"""Ollama, over Chat Completions.

Ollama drops the oldest messages of a conversation that outgrows its window, and says nothing. That
window is 4,096 tokens on most machines, and Chat Completions has no way to ask for another. So, as
Ollama's manual advises, calls go to a variant of the model that has the window set.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import httpx2
from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_ai.models.ollama import OllamaModel
from pydantic_ai.profiles import merge_profile
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.ollama import OllamaProvider

from activities.providers import CallFailed, Completion, CompletionRequest
from activities.providers.chat_chunks import SeparatedCalls
from activities.providers.conversion import Dialect, counted_input
from activities.providers.openai_client import NO_DEFAULTS, openai_client
from activities.providers.streaming import NO_KEY, profile_of, stream
from nightcrew.core.models.messages import Reply, Result, User, as_text
from nightcrew.core.models.providers import is_ollama_cloud
from nightcrew.core.state.pins import CONTEXT_SHARE, Model
from nightcrew.host.http_bodies import limited_client

_DIALECT = Dialect(sends_calls_whole=True)
_MOST_BYTES_PER_TOKEN = 8  # Twice what code and prose have.


@dataclass(frozen=True)
class _Served:
    name: str
    window: int


class _Shown(BaseModel):
    """The answer of `/api/show`."""

    parameters: str = ""
    remote_host: str = ""
    model_info: dict[str, JsonValue] | None = None


class _Model(OllamaModel):
    streamed_response_cls = SeparatedCalls


_served: dict[Model, _Served] = {}


@lru_cache(32)
def _model(model: Model, name: str, key: str) -> OllamaModel:
    provider = OllamaProvider(openai_client=openai_client(f"{_root(model)}/v1", key))
    profile = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True,
        openai_chat_supports_max_reasoning_effort=True,
    )
    return _Model(name, provider=provider, profile=merge_profile(profile, profile_of(model)))


def _root(model: Model) -> str:
    return model.endpoint.removesuffix("/v1")


async def complete(request: CompletionRequest) -> Completion:
    model = request.model
    local = not (request.offline or is_ollama_cloud(model.model, model.endpoint))
    if local and model not in _served and (found := await _set_window(request)):
        _served[model] = found
    served = _served.get(model) or _Served(model.model, model.context_window)
    smaller = local and served.window < model.context_window
    if smaller and request.likely_tokens > served.window * CONTEXT_SHARE:
        raise CallFailed("overflow", f"the model's window is only {served.window:,} tokens.")
    if smaller:
        output = min(model.max_output_tokens, served.window // 4)
        request = replace(request, model=model.but(max_output_tokens=output))
    try:
        library = _model(model, served.name, request.key)
        completion = await stream(library, request, {"extra_body": NO_DEFAULTS}, _DIALECT)
    except CallFailed as failed:
        if failed.fault == "account":  # The variant may have been deleted.
            _served.pop(model, None)
        raise
    if not local or model in _served:
        return completion
    _check_nothing_was_dropped(request, completion)
    what = f"Ollama would not set the window of {model.model}, which may be only 4,096 tokens."
    return replace(completion, caveat=(what, _advice(model)))


def _advice(model: Model) -> str:
    return f"Start the server with OLLAMA_CONTEXT_LENGTH={model.context_window}."


async def _set_window(request: CompletionRequest) -> _Served | None:
    """None if the server does not say what it has. The call itself then reports any fault."""
    model, name = request.model, request.model.model
    headers = httpx2.Headers({"Authorization": f"Bearer {request.key or NO_KEY}"})
    headers.update(request.headers)
    async with limited_client(
        base_url=_root(model), headers=headers, timeout=request.idle_limit
    ) as client:
        with suppress(httpx2.HTTPError, ValidationError):
            answer = (await client.post("/api/show", json={"model": name})).raise_for_status()
            shown = _Shown.model_validate_json(answer.content)
            info = shown.model_info or {}
            trained = info.get(f"{info.get('general.architecture')}.context_length")
            window = model.context_window
            window = min(window, trained) if isinstance(trained, int) and trained > 0 else window
            own = re.search(r"(?m)^num_ctx\s+(\d+)", shown.parameters)
            if shown.remote_host or (own and int(own[1]) >= window):
                return _Served(name, window)
            variant = f"{name}{'' if ':' in name.rpartition('/')[2] else ':latest'}-ctx{window}"
            recipe = {"model": variant, "from": name, "parameters": {"num_ctx": window}}
            (await client.post("/api/create", json=recipe | {"stream": False})).raise_for_status()
            return _Served(variant, window)
    return None


def _check_nothing_was_dropped(request: CompletionRequest, completion: Completion) -> None:
    """For a server whose window could not be set. Ollama counts the tokens that it kept."""
    messages, least = request.transcript.messages, 0
    answered = request.transcript.answered
    # Templates drop old thinking after a user's message, and old images are left out.
    if answered and not any(isinstance(m, Result) and m.image for m in messages):
        last, *since = messages[answered - 1 :]
        assert isinstance(last, Reply)
        counted = counted_input(last, request.model.name)
        if counted and not any(isinstance(message, User) for message in since):
            messages, least = since, counted
    least += sum(len(as_text(message)) for message in messages) // _MOST_BYTES_PER_TOKEN
    if (usage := completion.usage) and usage.input_tokens < least:
        raise CallFailed(
            "overflow",
            f"the server kept only {usage.input_tokens:,} tokens of the conversation. "
            + _advice(request.model),
            billed=True,
            usage=usage,
        )
