"""`[model]` and `[roles]`."""

from urllib.parse import urlsplit

from pydantic import field_validator

from nightcrew.core.settings.fields import Count, Text, Usd, Variable
from nightcrew.core.text import suggest
from nightcrew.core.values import Value

PROVIDERS = ("anthropic", "openai", "openai-responses", "openai-chat", "scripted")


class Price(Value):
    """USD per million tokens. Cached tokens cost as much as `input` unless priced apart."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class ModelSettings(Value):
    name: Text | None = None
    base_url: Text | None = None
    api_key_env: Variable | None = None
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    price: Price | None = None

    @field_validator("name")
    @classmethod
    def _names_a_provider(cls, name: str | None) -> str | None:
        if name is None:
            return None
        provider, _, model = name.partition(":")
        if not model.strip():
            raise ValueError('write it as provider:model, such as "anthropic:claude-sonnet-4-6"')
        if provider not in PROVIDERS:
            raise ValueError(
                f"`{provider}` is not a provider. {suggest(provider, PROVIDERS)} "
                "For any OpenAI-compatible server, use openai-chat:NAME with `base_url`"
            )
        return name

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError('must be a URL such as "http://127.0.0.1:8080/v1"')
        if parts.username or parts.password:
            raise ValueError("must not hold a credential; name one in `api_key_env`")
        return url.strip().rstrip("/")

    def over(self, parent: "ModelSettings") -> "ModelSettings":
        """These settings, with what still applies of `parent` filling the gaps."""
        if self.name in (None, parent.name):
            inherited = set(ModelSettings.model_fields)
        elif str(self.name).partition(":")[0] == str(parent.name).partition(":")[0]:
            inherited = {"base_url", "api_key_env", "max_output_tokens"}
        else:
            inherited = set()
        own = {key: getattr(self, key) for key in ModelSettings.model_fields}
        gaps = {key: getattr(parent, key) for key in inherited if own[key] is None}
        return ModelSettings(**own | gaps)


class ModelChoice(ModelSettings):
    fallback: ModelSettings | None = None


class MainModel(ModelChoice):
    name: Text


class RoleSettings(Value):
    model: ModelChoice = ModelChoice()


class Roles(Value):
    coder: RoleSettings = RoleSettings()
    reviewer: RoleSettings = RoleSettings()
