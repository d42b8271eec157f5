"""`[model]` and `[roles]`."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, StrictBool, field_validator

from nightcrew.core.models.providers import PROVIDERS
from nightcrew.core.redaction import Secrets
from nightcrew.core.settings.fields import Count, Text, Usd, Variable, check_url
from nightcrew.core.text import suggest
from nightcrew.core.values import Value

_BaseUrl = Annotated[Text, AfterValidator(lambda url: check_url(url).rstrip("/"))]
_CREDENTIAL = re.compile(r"(?i)auth|(\b|_|api)key|token|secret|passw|cookie|credential|signature")
_FRAMING = ("host", "content-length", "content-type", "transfer-encoding")
Effort = Literal["low", "medium", "high", "max"]
OnUsageLimit = Literal["wait", "fallback", "pause"]


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", name) or name.lower() in _FRAMING:
        raise ValueError("is not a header that can be set")
    return name


def _check_public(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()) or value != value.strip():
            raise ValueError(f"{name} holds a character that no header may have")
        if value.startswith("$"):
            raise ValueError(f"{name}: no variable is filled in here. Name it in `headers_env`")
        known_shape = Secrets().redact(value) != value or re.match(r"(?i)(bearer|basic) ", value)
        if _CREDENTIAL.search(name) or known_shape:
            raise ValueError(
                f"{name} looks like a secret, and settings are stored. Put it in a variable, and "
                f'write `headers_env = {{ {name} = "VARIABLE" }}`'
            )
    return headers


_HeaderName = Annotated[str, AfterValidator(_check_header_name)]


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
    effort: Effort | None = None
    images: StrictBool | None = None
    headers: Annotated[dict[_HeaderName, Text], AfterValidator(_check_public)] | None = None
    headers_env: dict[_HeaderName, Variable] | None = None

    @field_validator("name")
    @classmethod
    def _names_a_provider(cls, name: str | None) -> str | None:
        if name is None:
            return None
        provider, _, model = name.partition(":")
        if not model.strip():
            raise ValueError('write it as provider:model, such as "anthropic:claude-sonnet-5-5"')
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
            inherited = {"base_url", "api_key_env", "headers", "headers_env", "max_output_tokens"}
        else:
            inherited = set()
        if self.base_url not in (None, parent.base_url):  # They are for one server alone.
            inherited -= {"headers", "headers_env"}
        own = {key: getattr(self, key) for key in ModelSettings.model_fields}
        gaps = {key: getattr(parent, key) for key in inherited if own[key] is None}
        return ModelSettings(**own | gaps)


class ModelChoice(ModelSettings):
    fallback: ModelSettings | None = None
    on_usage_limit: OnUsageLimit | None = None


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
