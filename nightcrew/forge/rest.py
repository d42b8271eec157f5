"""A client for a forge's REST API: paging, redirects, rate limits and errors.

It sends the token to `api_url` alone, and repeats a write only if the server did not act on it.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import httpx2
from pydantic import TypeAdapter, ValidationError

from nightcrew.core.durations import format_duration
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.text import one_line
from nightcrew.core.values import digest
from nightcrew.forge.errors import Denied, ForgeError, Invalid, Outage, RateLimited

T = TypeVar("T")
Body = Mapping[str, object]
_TIMEOUT = 30
_REDIRECTS = 5
_PAGES = 100
_BETWEEN_WRITES = 1.0
_FIRST_BACKOFF = 60.0
_LONGEST_BACKOFF = 3600.0


@dataclass(frozen=True)
class Dialect:
    """What differs from one forge's API to the next."""

    headers: dict[str, str]
    page_size: dict[str, str]
    """The query that asks for the largest page."""
    rate_limit_headers: tuple[str, str]
    """How many requests remain, and the Unix time at which that is reset."""
    permissions_header: str
    """What a refused token would need."""
    error_message: Callable[[httpx2.Response], str]


@dataclass
class _RateLimit:
    """What this process knows of one token's limits. A forge may ban a client that ignores them."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    blocked_until: float = 0
    refusals: int = 0
    last_write: float = 0

    def update(self, response: httpx2.Response, dialect: Dialect) -> bool:
        """Returns whether the request was refused because of a rate limit."""
        headers, now = response.headers, time.time()
        remaining, reset = dialect.rate_limit_headers
        spent = headers.get(remaining) == "0"
        hinted = spent or "retry-after" in headers
        limited = response.status_code == 429 or (
            response.status_code == 403 and (hinted or "rate limit" in response.text.lower())
        )
        waits: list[float] = []
        with suppress(KeyError, ValueError):
            waits += [int(headers["retry-after"])] if limited else []
        with suppress(KeyError, ValueError):
            waits += [int(headers[reset]) - now] if spent else []
        if limited:
            backoff = min(_FIRST_BACKOFF * 2 ** min(self.refusals, 10), _LONGEST_BACKOFF)
            waits = [1, *(waits or [backoff])]
        self.blocked_until = now + max(waits, default=0)
        self.refusals = self.refusals + 1 if limited else 0
        return limited


_RATE_LIMITS: dict[str, _RateLimit] = {}


class RestClient:
    def __init__(
        self,
        dialect: Dialect,
        settings: ForgeSettings,
        variables: Mapping[str, str],
        max_wait: float,
    ) -> None:
        self._dialect, self._forge, self._wait_left = dialect, settings.label, max_wait
        self._root, self._variable = httpx2.URL(settings.api_url), settings.token_env
        self._token = variables.get(self._variable, "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):  # The library's error would quote it.
            raise Denied(f"{self._variable} holds a space or a character that no token has.")
        self._limit = _RATE_LIMITS.setdefault(digest(self._root, self._token), _RateLimit())
        authorization = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        self._http = httpx2.Client(
            headers={"User-Agent": "nightcrew", **dialect.headers, **authorization},
            timeout=_TIMEOUT,
            trust_env=self._root.scheme == "https",  # A proxy could read plain HTTP.
        )

    def close(self) -> None:
        self._http.close()

    def get(self, shape: type[T], path: str) -> T:
        return self._parse(shape, self._request("GET", self._url(path)))

    def write(self, shape: type[T], method: str, path: str, body: Body) -> T:
        return self._parse(shape, self._request(method, self._url(path), body))

    def each(self, shape: type[T], path: str, **query: str) -> Iterator[T]:
        """Every entry of a list. A page is fetched when its first entry is needed."""
        url = self._url(path).copy_merge_params(query | self._dialect.page_size)
        for _ in range(_PAGES):
            response = self._request("GET", url)
            yield from self._parse(list[shape], response)  # type: ignore[valid-type]
            if "next" not in response.links:
                return
            url = self._same_origin(response, response.links["next"]["url"])
        raise ForgeError(f"{self._forge}'s list at {path} is over the limit of {_PAGES} pages.")

    def _url(self, path: str) -> httpx2.URL:
        return httpx2.URL(f"{self._root}{path}")

    def _same_origin(self, response: httpx2.Response, target: str) -> httpx2.URL:
        url, root = response.url.join(target), self._root
        if (url.scheme, url.netloc) != (root.scheme, root.netloc):
            raise ForgeError(
                f"{root} points on to {url.scheme}://{url.netloc.decode()}, where the token is not "
                "sent. If that is the API's address, set `forge.api_url` to it."
            )
        return url

    def _request(self, method: str, url: httpx2.URL, body: Body | None = None) -> httpx2.Response:
        # The library would turn a redirected POST into a GET.
        for _ in range(_REDIRECTS):
            with self._limit.lock:
                response = self._send(method, url, body)
            if response.is_success:
                return response
            if not response.has_redirect_location:
                raise self._error(response)
            url = self._same_origin(response, response.headers["location"])
        raise ForgeError(f"{self._forge} redirects {url.path} again and again.")

    def _send(self, method: str, url: httpx2.URL, body: Body | None) -> httpx2.Response:
        limit = self._limit
        while True:
            wait = max(limit.blocked_until - time.time(), 0)
            if wait > self._wait_left:
                lifts = f"is reached, and lifts in {format_duration(int(wait) + 1)}"
                hint = "" if self._token else f" Export {self._variable}."
                raise RateLimited(f"{self._forge}'s rate limit {lifts}.{hint}", wait)
            self._wait_left -= wait
            spacing = limit.last_write + _BETWEEN_WRITES - time.monotonic() if body else 0
            time.sleep(max(wait, spacing))
            try:
                response = self._http.request(method, url, json=body)
            except httpx2.RequestError as error:
                cause = self._masked(str(error) or type(error).__name__)
                raise Outage(f"{self._forge}, at {self._root}, did not answer: {cause}") from None
            finally:
                limit.last_write = time.monotonic() if body else limit.last_write
            if not limit.update(response, self._dialect):
                return response

    def _parse(self, shape: type[T], response: httpx2.Response) -> T:
        try:
            return TypeAdapter(shape).validate_json(response.content)
        except ValidationError:
            raise Outage(
                f"The answer from {response.url.copy_with(query=None)} is not what "
                f"{self._forge}'s API would give. Check `forge.api_url`."
            ) from None

    def _error(self, response: httpx2.Response) -> ForgeError:
        status, asked = response.status_code, f"{response.request.method} {response.url.path}"
        message = self._masked(self._dialect.error_message(response))
        said = f"{self._forge} answered {asked} with {status}: {message}."
        if status >= 500 or status == 408:
            return Outage(said)
        if status not in (401, 403, 404):
            return Invalid(said) if status == 422 else ForgeError(said)
        if not self._token:
            return Denied(f"{said} If the name is right, export a token as {self._variable}.")
        if status == 401:
            return Denied(f"{said} Export a valid token as {self._variable}.")
        if status == 404:
            return Denied(f"{said} It does not exist, or {self._variable} may not see it.")
        needs = response.headers.get(self._dialect.permissions_header, "more rights")
        return Denied(f"{said} The token in {self._variable} needs {self._masked(needs)}.")

    def _masked(self, text: str) -> str:
        return one_line(text.replace(self._token, "****") if self._token else text, 500)
