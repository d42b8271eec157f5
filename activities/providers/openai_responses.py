"""OpenAI's Responses API."""

from functools import lru_cache

from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.providers.openai import OpenAIProvider

from activities.providers import Completion, CompletionRequest
from activities.providers.openai_client import openai_client
from activities.providers.streaming import stream


@lru_cache(32)
def _model(name: str, endpoint: str, key: str) -> OpenAIResponsesModel:
    client = openai_client(endpoint, key)
    return OpenAIResponsesModel(name, provider=OpenAIProvider(openai_client=client))


async def complete(request: CompletionRequest) -> Completion:
    model = _model(request.model.model, request.model.endpoint, request.key)
    # The journal holds the conversation, so no request may depend on what the provider stored.
    settings = OpenAIResponsesModelSettings(
        cache=True,
        openai_store=False,
        openai_prompt_cache_key=request.cache_key,
        openai_prompt_cache_diagnostics=False,  # They name the last response. Gateways refuse that.
    )
    return await stream(model, request, settings)
