"""OpenRouter, which passes Chat Completions on to the provider of each model."""

from dataclasses import replace
from functools import lru_cache

from pydantic_ai.messages import ModelResponse, ThinkingPart
from pydantic_ai.models.openrouter import (
    OpenRouterModel,
    OpenRouterModelSettings,
    OpenRouterStreamedResponse,
)
from pydantic_ai.profiles import merge_profile
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openrouter import OpenRouterProvider

from activities.providers import Completion, CompletionRequest
from activities.providers.chat_chunks import SeparatedCalls
from activities.providers.conversion import NO_SIGNATURE, Dialect
from activities.providers.openai_client import NO_DEFAULTS, openai_client
from activities.providers.streaming import profile_of, stream
from nightcrew.core.models.capabilities import is_claude, thinks
from nightcrew.core.state.pins import Model


class _Stream(SeparatedCalls, OpenRouterStreamedResponse):
    pass


class _Model(OpenRouterModel):
    streamed_response_cls = _Stream


@lru_cache(32)
def _model(model: Model, key: str) -> OpenRouterModel:
    provider = OpenRouterProvider(openai_client=openai_client(model.endpoint, key))
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    return _Model(model.model, provider=provider, profile=merge_profile(profile, profile_of(model)))


def _add_signature(reply: ModelResponse, provider: str) -> None:
    if not any(isinstance(part, ThinkingPart) and part.signature for part in reply.parts):
        signature = ThinkingPart(
            "",
            id=reply.tool_calls[0].tool_call_id,
            signature=NO_SIGNATURE,
            provider_name=provider,
            provider_details={"type": "reasoning.encrypted", "format": "google-gemini-v1"},
        )
        reply.parts = [signature, *reply.parts]


async def complete(request: CompletionRequest) -> Completion:
    name = request.model.model
    gemini, claude = "/gemini" in name, is_claude(name)
    settings = OpenRouterModelSettings(extra_body=NO_DEFAULTS)
    if (ttl := request.cache_ttl) and not gemini:  # It caches by itself, and bills a breakpoint.
        settings["openrouter_cache_instructions"] = settings["openrouter_cache_messages"] = ttl
    if request.model.effort and not thinks(name):  # Or a model that takes none would ignore it.
        settings["openrouter_provider"] = {"require_parameters": True}
    dialect = Dialect(
        plain_call_ids=claude,
        signed_thinking_only=claude,
        complete_calls=_add_signature if gemini else None,
    )
    # Without a session, each task could be routed to another provider, and so to another cache.
    request = replace(request, headers={"x-session-id": request.cache_key, **request.headers})
    return await stream(_model(request.model, request.key), request, settings, dialect)
