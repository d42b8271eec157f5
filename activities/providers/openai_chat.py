"""Chat Completions, as OpenAI and every compatible server speak it."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic_ai.messages import ModelResponse, ThinkingPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles import merge_profile
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from activities.providers import Completion, CompletionRequest, load_provider
from activities.providers.chat_chunks import SeparatedCalls
from activities.providers.conversion import NO_SIGNATURE, Dialect
from activities.providers.openai_client import openai_client, openai_settings
from activities.providers.streaming import profile_of, stream
from nightcrew.core.state.pins import Model

_BY_OPENAI = re.compile(r"gpt-(?!oss)|chatgpt|o\d")
_OLLAMAS_PORT = 11434


class _Model(OpenAIChatModel):
    streamed_response_cls = SeparatedCalls


@lru_cache(32)
def _model(model: Model, key: str) -> OpenAIChatModel:
    client, name = openai_client(model.endpoint, key), model.model
    # Without this, a stream that stops early passes for a whole reply.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    provider: OpenAIProvider | OpenAICompatibleProvider
    if _is_openai(model):
        provider = OpenAIProvider(openai_client=client)
    else:
        # Ollama and DeepSeek ignore `max_completion_tokens`, so a reply could pass its reservation.
        # OpenAI's own models, behind a gateway, reject the older `max_tokens`.
        profile["openai_chat_supports_max_completion_tokens"] = bool(_BY_OPENAI.match(name))
        provider = OpenAICompatibleProvider("compatible", openai_client=client)
    return _Model(name, provider=provider, profile=merge_profile(profile, profile_of(model)))


def _is_openai(model: Model) -> bool:
    return urlsplit(model.endpoint).hostname == "api.openai.com"


def _add_signature(reply: ModelResponse, provider: str) -> None:
    first = reply.tool_calls[0]
    if "extra_content" not in (first.provider_details or {}):
        first.provider_name = provider
        first.provider_details = {"extra_content": {"google": {"thought_signature": NO_SIGNATURE}}}


def _add_reasoning(reply: ModelResponse, provider: str) -> None:
    if not any(isinstance(part, ThinkingPart) for part in reply.parts):
        empty = ThinkingPart("", id="reasoning_content", provider_name=provider)
        reply.parts = [empty, *reply.parts]


def _dialect(model: Model) -> Dialect:
    names = f"{model.model} {urlsplit(model.endpoint).hostname}".lower()
    if model.request_format > 1 and "gemini" in names:
        return Dialect(complete_calls=_add_signature, hides_thinking=True)
    if model.request_format > 1 and re.search("deepseek|kimi|moonshot", names):
        return Dialect(complete_calls=_add_reasoning)
    return Dialect()


async def complete(request: CompletionRequest) -> Completion:
    pinned = request.model
    if pinned.request_format > 1 and urlsplit(pinned.endpoint).port == _OLLAMAS_PORT:
        return await load_provider("ollama").complete(request)  # Or it would truncate.
    model = _model(pinned, request.key)
    settings = openai_settings(model, request)
    if pinned.request_format > 1 and _is_openai(pinned):
        settings["openai_prompt_cache_key"] = request.cache_key
    return await stream(model, request, settings, _dialect(pinned))
