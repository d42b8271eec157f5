"""Anthropic's Messages API."""

from functools import lru_cache

from anthropic import AsyncAnthropic, omit
from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
from pydantic_ai.profiles import merge_profile
from pydantic_ai.profiles.anthropic import AnthropicModelProfile
from pydantic_ai.providers.anthropic import AnthropicProvider

from activities.providers import Completion, CompletionRequest
from activities.providers.conversion import Dialect
from activities.providers.exchange import http_client
from activities.providers.streaming import NO_KEY, profile_of, stream
from nightcrew.core.state.pins import Model

_DIALECT = Dialect(plain_call_ids=True, signed_thinking_only=True, opens_at_once=True)


@lru_cache(32)
def _model(model: Model, key: str) -> AnthropicModel:
    client = AsyncAnthropic(
        api_key=key or NO_KEY,
        base_url=model.endpoint.removesuffix("/v1"),  # The SDK adds it.
        max_retries=0,
        http_client=http_client(),
    )
    provider = AnthropicProvider(anthropic_client=client)
    fitted = AnthropicModelProfile(anthropic_fits_thinking_budget_to_max_tokens=True)
    profile = merge_profile(fitted, profile_of(model))
    return AnthropicModel(model.model, provider=provider, profile=profile)


async def complete(request: CompletionRequest) -> Completion:
    settings = AnthropicModelSettings(extra_body={"tool_choice": omit})  # It would be the default.
    if request.model.request_format == 1:
        settings = AnthropicModelSettings(cache=True)
    elif ttl := request.cache_ttl:
        # One breakpoint ends what a role's tasks share, tools included. The other moves.
        settings.update({"anthropic_cache_instructions": ttl, "anthropic_cache": ttl})
    return await stream(_model(request.model, request.key), request, settings, _DIALECT)
