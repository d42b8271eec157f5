"""The OpenAI SDK's client, for both of OpenAI's protocols.

The SDK walks each argument of `create` against its type, and in a long conversation that costs more
than the rest of the request. It sends `extra_body` as it is, so the large arguments go there.
The body is then written by pydantic's JSON encoder, which is several times faster than the SDK's.
"""

from functools import cached_property
from typing import Any

from httpx2 import AsyncClient
from openai import AsyncOpenAI, Omit, omit
from openai.resources import AsyncChat
from openai.resources.chat import AsyncCompletions
from openai.resources.responses import AsyncResponses
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModelSettings
from pydantic_core import PydanticSerializationError, to_json

from activities.providers import CompletionRequest
from activities.providers.exchange import http_client
from activities.providers.streaming import NO_KEY

NO_DEFAULTS = {"tool_choice": omit}
"""As `extra_body`, it leaves out what the library sends and every server assumes."""


def openai_client(endpoint: str, key: str, http: AsyncClient | None = None) -> AsyncOpenAI:
    return _Client(
        api_key=key or NO_KEY, base_url=endpoint, max_retries=0, http_client=http or http_client()
    )


def openai_settings(model: Model, request: CompletionRequest) -> OpenAIChatModelSettings:
    """OpenAI moves one cache breakpoint by itself. Another ends what a role's tasks share."""
    if request.model.request_format == 1:
        return {"cache": True}
    settings = OpenAIChatModelSettings(extra_body=NO_DEFAULTS)
    if model.profile.get("supports_cache"):
        if request.cache_ttl:
            settings["openai_cache_instructions"] = True
        else:  # With no breakpoint there is no write to pay for.
            settings["openai_prompt_cache_options"] = {"mode": "explicit"}
    return settings


def _in_extra_body(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    """An empty list stays behind for each, which keeps its place among the body's keys."""
    moved = {name: arguments[name] for name in names if arguments.get(name)}
    extra_body = moved | (arguments.get("extra_body") or {})
    return arguments | {name: [] for name in moved} | {"extra_body": extra_body}


class _Completions(AsyncCompletions):
    async def create(self, **arguments: Any) -> Any:
        return await super().create(**_in_extra_body(arguments, "messages", "tools"))


class _Responses(AsyncResponses):
    async def create(self, **arguments: Any) -> Any:
        return await super().create(**_in_extra_body(arguments, "input", "tools"))


class _Chat(AsyncChat):
    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._completions = _Completions(client)

    @property
    def completions(self) -> AsyncCompletions:
        return self._completions


class _Client(AsyncOpenAI):
    async def post(self, path: str, **arguments: Any) -> Any:
        options = dict(arguments["options"])
        body = arguments["body"] | options.pop("extra_json", {})
        try:
            content = to_json({k: v for k, v in body.items() if not isinstance(v, Omit)})
        except PydanticSerializationError:  # It is nested too deep for that encoder.
            return await super().post(path, **arguments)
        arguments.update(body=None, content=content, options=options)
        return await super().post(path, **arguments)

    @cached_property
    def chat(self) -> AsyncChat:
        return _Chat(self)

    @cached_property
    def responses(self) -> AsyncResponses:
        return _Responses(self)
