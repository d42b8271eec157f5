"""Chat Completions, as OpenAI and every compatible server speak it."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from activities.providers import Completion, CompletionRequest
from activities.providers.openai_client import openai_client
from activities.providers.streaming import stream

_BY_OPENAI = re.compile(r"gpt-(?!oss)|chatgpt|o\d")


@lru_cache(32)
def _model(name: str, endpoint: str, key: str) -> OpenAIChatModel:
    client = openai_client(endpoint, key)
    # Without this, a stream that stops early passes for a whole reply.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    if urlsplit(endpoint).hostname == "api.openai.com":
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client), profile=profile)
    # Ollama and DeepSeek ignore `max_completion_tokens`, so a reply could pass its reservation.
    # OpenAI's own models, behind a gateway, reject the older `max_tokens`.
    profile["openai_chat_supports_max_completion_tokens"] = bool(_BY_OPENAI.match(name))
    provider = OpenAICompatibleProvider("compatible", openai_client=client)
    return OpenAIChatModel(name, provider=provider, profile=profile)


async def complete(request: CompletionRequest) -> Completion:
    model = _model(request.model.model, request.model.endpoint, request.key)
    return await stream(model, request, {"cache": True})
