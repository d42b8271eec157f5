"""OpenAI's Responses API."""

from functools import lru_cache

from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.providers.openai import OpenAIProvider

from activities.providers import Answer, Question
from activities.providers.shortcut import take_shortcut
from activities.providers.streaming import NO_KEY, http_client, stream


def openai_client(endpoint: str, key: str) -> AsyncOpenAI:
    return AsyncOpenAI(
        api_key=key or NO_KEY, base_url=endpoint, max_retries=0, http_client=http_client()
    )


@lru_cache(32)
def _model(name: str, endpoint: str, key: str) -> OpenAIResponsesModel:
    client = openai_client(endpoint, key)
    take_shortcut(client.responses, "input")
    return OpenAIResponsesModel(name, provider=OpenAIProvider(openai_client=client))


async def ask(question: Question) -> Answer:
    model = _model(question.model.model, question.model.endpoint, question.key)
    # The journal holds the conversation, so no request may depend on what the provider stored.
    settings = OpenAIResponsesModelSettings(
        cache=True,
        openai_store=False,
        openai_prompt_cache_key=question.cache_key,
        openai_prompt_cache_diagnostics=False,  # They name the last response. Gateways refuse that.
    )
    return await stream(model, question, settings)
