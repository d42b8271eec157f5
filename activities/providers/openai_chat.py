"""Chat Completions, as OpenAI and every compatible server speak it."""

from functools import lru_cache
from urllib.parse import urlsplit

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from activities.providers import Answer, Question
from activities.providers.openai_responses import openai_client
from activities.providers.streaming import stream


@lru_cache(32)
def _model(name: str, endpoint: str, key: str) -> OpenAIChatModel:
    client = openai_client(endpoint, key)
    # Without this, a stream that stops early passes for a whole reply.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    if urlsplit(endpoint).hostname == "api.openai.com":
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client), profile=profile)
    provider = OpenAICompatibleProvider("compatible", openai_client=client)
    return OpenAIChatModel(name, provider=provider, profile=profile)


async def ask(question: Question) -> Answer:
    model = _model(question.model.model, question.model.endpoint, question.key)
    return await stream(model, question, {"cache": True})
