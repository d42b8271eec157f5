"""The prefixes that a model's name may have, as in `anthropic:claude-sonnet-4-6`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hosted:
    module: str
    """In `activities/providers`."""
    maker: str
    """As genai-prices and OpenTelemetry know it."""
    endpoint: str
    key: str
    """The variable that usually holds it."""


_OPENAI = ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
HOSTED = {
    "anthropic": Hosted(
        "anthropic_messages", "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"
    ),
    "openai": Hosted("openai_responses", *_OPENAI),
    "openai-responses": Hosted("openai_responses", *_OPENAI),
    "openai-chat": Hosted("openai_chat", *_OPENAI),
}
PROVIDERS = (*HOSTED, "scripted")


def maker_of(provider: str) -> str:
    return HOSTED[provider].maker if provider in HOSTED else provider
