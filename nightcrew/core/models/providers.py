"""The registry of model providers, by the prefix of a model's name: `anthropic:claude-sonnet-4-6`.

To add one, write a module in `activities/providers` that meets `Provider`, and list it here. It is
named and not imported, since an SDK takes seconds to load and only a worker needs it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProviderEntry:
    module: str
    """In `activities/providers`."""
    maker: str
    """As genai-prices and OpenTelemetry know it."""
    endpoint: str
    """Unless `base_url` is set."""
    key_env: str | None
    """The variable that holds its key, unless `api_key_env` is set. None if it takes no key."""
    priced_by_url: bool = False
    """For a protocol that many servers speak, so a local model is not priced as a hosted one."""


_OPENAI = ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
PROVIDERS = {
    "anthropic": ProviderEntry(
        "anthropic_messages", "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"
    ),
    "openai": ProviderEntry("openai_responses", *_OPENAI),
    "openai-responses": ProviderEntry("openai_responses", *_OPENAI),
    "openai-chat": ProviderEntry("openai_chat", *_OPENAI, priced_by_url=True),
    "scripted": ProviderEntry("scripted", "scripted", "scripted", None),
}


def maker_of(provider: str) -> str:
    """A run that a newer nightcrew started may name a provider that this one lacks."""
    return PROVIDERS[provider].maker if provider in PROVIDERS else provider
