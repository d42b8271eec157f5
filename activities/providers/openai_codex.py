"""A ChatGPT subscription: the Responses API of the Codex backend, with nightcrew's own sign-in."""

import asyncio
import time
from dataclasses import asdict
from functools import lru_cache

import httpx2
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.openai import OpenAIResponsesModelSettings
from pydantic_ai.models.openai_codex import OpenAICodexModel
from pydantic_ai.providers.openai_codex import (
    CredentialsRefreshError,
    OpenAICodexCredentials,
    OpenAICodexProvider,
)

from activities.providers import CallFailed, Completion, CompletionRequest
from activities.providers.conversion import Dialect
from activities.providers.exchange import new_http_client
from activities.providers.faults import causes_of
from activities.providers.openai_client import openai_client
from activities.providers.streaming import NO_KEY, profile_of, stream
from nightcrew.core.errors import Missing
from nightcrew.core.redaction import Secrets
from nightcrew.core.state.pins import Model
from nightcrew.host import chatgpt_login
from nightcrew.host.chatgpt_login import SIGN_IN, Login
from nightcrew.host.home import Home
from nightcrew.host.http_bodies import limited_client

_DIALECT = Dialect(
    thinking_needs_sequel=True, opens_at_once=True, hides_thinking=True, takes_instructions=True
)
_NOBODY = Login(access_token=NO_KEY, refresh_token=NO_KEY, account_id=NO_KEY)
_REFRESH_TIMEOUT = 30


class _SharedLogin(OpenAICodexProvider):
    """The library says when to refresh. One worker does it, and the others take its result."""

    async def _refresh_grant(
        self, credentials: OpenAICodexCredentials, http_client: httpx2.AsyncClient
    ) -> OpenAICodexCredentials:
        # In a thread, so that a call that is cut short still saves the new tokens.
        return await asyncio.to_thread(lambda: asyncio.run(self._refresh_once(credentials)))

    async def _refresh_once(self, stale: OpenAICodexCredentials) -> OpenAICodexCredentials:
        home = Home.from_environment()
        with chatgpt_login.exclusively(home):
            stored = OpenAICodexCredentials(**dict(chatgpt_login.require(home)))
            if stored != stale:
                return stored
            # Not the model's client, which records what it sends in the journal.
            async with limited_client(timeout=_REFRESH_TIMEOUT) as client:
                try:
                    fresh = await super()._refresh_grant(stale, client)
                except httpx2.HTTPError as error:  # Or it would pass for the model's own fault.
                    raise CredentialsRefreshError(repr(error), self.name) from None
            chatgpt_login.save(home, Login(**asdict(fresh)))
            return fresh


@lru_cache(8)
def _model(model: Model, login: Login) -> OpenAICodexModel:
    http = new_http_client()
    _SharedLogin(OpenAICodexCredentials(**dict(login)), http_client=http)  # It signs for `http`.
    provider = OpenAICodexProvider(openai_client=openai_client(model.endpoint, NO_KEY, http))
    return OpenAICodexModel(model.model, provider=provider, profile=profile_of(model))


async def complete(request: CompletionRequest) -> Completion:
    try:
        login = _NOBODY if request.offline else chatgpt_login.require(Home.from_environment())
    except Missing as missing:
        raise CallFailed("account", str(missing)) from None
    settings = OpenAIResponsesModelSettings(openai_prompt_cache_key=request.cache_key)
    try:
        return await stream(_model(request.model, login), request, settings, _DIALECT)
    except CallFailed as failed:
        failed = _explained(failed)
        failed.args = (Secrets(login.secrets).redact(str(failed)),)
        raise failed from None


def _explained(failed: CallFailed) -> CallFailed:
    for cause in causes_of(failed):
        body = getattr(cause, "body", None)
        match cause, body.get("error", body) if isinstance(body, dict) else None:
            case Missing(), _:
                return CallFailed("account", str(cause))
            case CredentialsRefreshError(), _ if "grant was rejected" in str(cause):
                return CallFailed("account", f"the sign-in has expired or was revoked. {SIGN_IN}")
            case CredentialsRefreshError(), _:
                return CallFailed("outage", f"the sign-in was not refreshed. {cause}")
            case ModelHTTPError(status_code=401), _:
                return CallFailed("account", f"{failed} {SIGN_IN}")
            case _, {"type": "usage_limit_reached"} as limit:
                return CallFailed("usage_limit", str(failed), retry_after=_resets_in(limit))
            case _, {"type": "usage_not_included"}:
                return CallFailed("account", f"{failed} The plan does not include Codex.")
            case _:
                continue
    return failed


def _resets_in(limit: object) -> float | None:
    match limit:
        case {"resets_in_seconds": int(seconds) | float(seconds)}:  # This needs no true clock.
            return max(seconds, 0) + 1
        case {"resets_at": int(moment) | float(moment)}:
            return max(moment - time.time(), 0)
        case _:
            return None
