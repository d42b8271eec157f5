"""Anthropic's Messages API."""

from functools import lru_cache

from anthropic import AsyncAnthropic
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from activities.providers import Completion, CompletionRequest
from activities.providers.conversion import Dialect
from activities.providers.streaming import NO_KEY, http_client, stream

_DIALECT = Dialect(plain_call_ids=True, signed_thinking_only=True)


@lru_cache(32)
def _model(name: str, endpoint: str, key: str) -> AnthropicModel:
    client = AsyncAnthropic(
        api_key=key or NO_KEY,
        base_url=endpoint.removesuffix("/v1"),  # The SDK adds it.
        max_retries=0,
        http_client=http_client(),
    )
    return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))


async def complete(request: CompletionRequest) -> Completion:
    model = _model(request.model.model, request.model.endpoint, request.key)
    return await stream(model, request, {"cache": True}, _DIALECT)
