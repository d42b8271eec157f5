"""Google's Gemini API. It caches any repeated prefix by itself."""

from functools import lru_cache

from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from activities.providers import Completion, CompletionRequest
from activities.providers.conversion import Dialect
from activities.providers.exchange import http_client
from activities.providers.streaming import NO_KEY, profile_of, stream
from nightcrew.core.state.pins import Model

_DIALECT = Dialect(sends_calls_whole=True)


@lru_cache(32)
def _model(model: Model, key: str) -> GoogleModel:
    provider = GoogleProvider(
        api_key=key or NO_KEY,
        base_url=model.endpoint.removesuffix("/v1beta"),  # The SDK adds it.
        http_client=http_client(),
    )
    return GoogleModel(model.model, provider=provider, profile=profile_of(model))


async def complete(request: CompletionRequest) -> Completion:
    return await stream(_model(request.model, request.key), request, {"max_retries": 0}, _DIALECT)
