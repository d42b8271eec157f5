"""`[model]` and `[roles]`."""

from typing import Annotated

from pydantic import AfterValidator, field_validator

from nightcrew.core.models.providers import PROVIDERS
from nightcrew.core.settings.fields import Count, Text, Usd, Variable, check_url
from nightcrew.core.text import suggest
from nightcrew.core.values import Value

_BaseUrl = Annotated[Text, AfterValidator(lambda url: check_url(url).rstrip("/"))]


class Price(Value):
    """USD per million tokens. Cached tokens cost as much as `input` unless priced apart."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class ModelSettings(Value):
    name: Text | None = None
    base_url: _BaseUrl | None = None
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
    tester: RoleSettings | None = None
    """Even an empty table switches it on."""
    subagent: RoleSettings = RoleSettings()
