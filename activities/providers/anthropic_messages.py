"""Anthropic's Messages API."""

from functools import lru_cache

from anthropic import AsyncAnthropic
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from activities.providers import Answer, Question
from activities.providers.shortcut import take_shortcut
from activities.providers.streaming import NO_KEY, http_client, stream


@lru_cache(32)
def _model(name: str, endpoint: str, key: str) -> AnthropicModel:
    client = AsyncAnthropic(
        api_key=key or NO_KEY,
        base_url=endpoint.removesuffix("/v1"),  # The SDK adds it.
        max_retries=0,
        http_client=http_client(),
    )
    take_shortcut(client.beta.messages, "messages")
    return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))


async def ask(question: Question) -> Answer:
    model = _model(question.model.model, question.model.endpoint, question.key)
    return await stream(model, question, {"cache": True})
