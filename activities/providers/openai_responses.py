"""OpenAI's Responses API."""

from functools import lru_cache

from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.providers.openai import OpenAIProvider

from activities.providers import Completion, CompletionRequest
from activities.providers.conversion import Dialect
from activities.providers.openai_client import openai_client, openai_settings
from activities.providers.streaming import profile_of, stream
from nightcrew.core.state.pins import Model

_DIALECT = Dialect(thinking_needs_sequel=True, opens_at_once=True, hides_thinking=True)


@lru_cache(32)
def _model(model: Model, key: str) -> OpenAIResponsesModel:
    provider = OpenAIProvider(openai_client=openai_client(model.endpoint, key))
    return OpenAIResponsesModel(model.model, provider=provider, profile=profile_of(model))


async def complete(request: CompletionRequest) -> Completion:
    model = _model(request.model, request.key)
    # The journal holds the conversation, so no request may depend on what the provider stored.
    settings = OpenAIResponsesModelSettings(
        openai_store=False,
        openai_prompt_cache_key=request.cache_key,
        openai_prompt_cache_diagnostics=False,  # They name the last response. Gateways refuse that.
    )
    return await stream(model, request, settings | openai_settings(model, request), _DIALECT)
