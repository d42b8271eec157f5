"""The registry of model providers, by the prefix of a model's name: `anthropic:claude-sonnet-5-5`.

To add one, write a module in `activities/providers` that meets `Provider`, and list it here. It is
named and not imported, since an SDK takes seconds to load and only a worker needs it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class ProviderEntry:
    module: str
    """In `activities/providers`."""
    maker: str
    """As genai-prices and OpenTelemetry know it."""
    endpoint: str
    """Unless `base_url` is set."""
    key_envs: tuple[str, ...]
    """The variables that may hold its key, unless `api_key_env` is set."""
    native: bool = True
    """Whether a model's name says what it costs and takes. Not so where any server may answer."""
    local: bool = False
    """It runs on the user's machines, for free and with no key."""
    window: int = 128_000
    """Of a model whose window is not published. On a subscription, also the most that is used."""
    subscription: str | None = None
    """Its name for people, if it is paid for by the month and reached with a login."""
    refuses: tuple[str, ...] = ()
    """The keys of `[model]` that it could only ignore."""

    def key_env(self, variables: Mapping[str, str]) -> str | None:
        """The first of its variables that is set, or else the first."""
        return min(self.key_envs, key=lambda name: not variables.get(name), default=None)


_OPENAI = ("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",))
_OF_A_SERVER = ("base_url", "api_key_env", "headers", "headers_env")
PROVIDERS = {
    "anthropic": ProviderEntry(
        "anthropic_messages", "anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",)
    ),
    "openai": ProviderEntry("openai_responses", *_OPENAI),
    "openai-responses": ProviderEntry("openai_responses", *_OPENAI),
    "openai-chat": ProviderEntry("openai_chat", *_OPENAI, native=False),
    "openrouter": ProviderEntry(
        "openrouter", "openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)
    ),
    "google": ProviderEntry(
        "gemini",
        "google",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ),
    "ollama": ProviderEntry(
        "ollama",
        "ollama",
        "http://127.0.0.1:11434",
        ("OLLAMA_API_KEY",),
        native=False,
        local=True,
        window=64_000,  # What Ollama advises for agents. The provider has the server use it.
    ),
    "claude-agent": ProviderEntry(
        "claude_agent",
        "anthropic",
        "https://claude.ai",
        (),
        window=200_000,
        subscription="Claude",
        refuses=_OF_A_SERVER,
    ),
    "openai-codex": ProviderEntry(
        "openai_codex",
        "openai",
        "https://chatgpt.com/backend-api/codex",
        (),
        window=272_000,
        subscription="ChatGPT",
        refuses=(*_OF_A_SERVER, "max_output_tokens"),
    ),
    "scripted": ProviderEntry(
        "scripted", "scripted", "scripted", (), refuses=("effort", "headers", "headers_env")
    ),
}


def is_ollama_cloud(model: str, endpoint: str) -> bool:
    """Such a model is not free, and always has its whole window."""
    hosted = f".{urlsplit(endpoint).hostname}".endswith(".ollama.com")
    return hosted or model.endswith(("-cloud", ":cloud"))


def maker_of(provider: str) -> str:
    """A run that a newer nightcrew started may name a provider that this one lacks."""
    return PROVIDERS[provider].maker if provider in PROVIDERS else provider
