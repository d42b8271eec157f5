"""A client for a forge's REST API: paging, conditional requests, redirects, limits and errors.

It sends the token to `api_url` alone, and repeats a write only if the server did not act on it.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar
from urllib.parse import urlencode

import httpx2
from pydantic import TypeAdapter, ValidationError

from nightcrew.core.durations import format_duration
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.text import one_line
from nightcrew.core.values import digest
from nightcrew.forge.cache import Cache
from nightcrew.forge.errors import Denied, ForgeError, IgnoreStatus, Invalid, Outage, RateLimited
from nightcrew.forge.rate_limit import RateLimit
from nightcrew.forge.transport import http_client, tail, whole

T = TypeVar("T")
P = TypeVar("P")
Body = Mapping[str, object]
_REDIRECTS = 5
_PAGES = 100


@dataclass(frozen=True)
class Dialect:
    """What differs from one forge's API to the next."""

    headers: dict[str, str]
    page_size: dict[str, str]
    """The query that asks for the largest page."""
    rate_limit_headers: tuple[str, str]
    """How many requests remain, and the Unix time at which that is reset."""
    permissions_header: str | None
    """What a refused token would need."""
    error_message: Callable[[httpx2.Response], str]


@dataclass(frozen=True)
class _Answer:
    value: Any
    etag: str
    next: str | None


_RATE_LIMITS: dict[str, RateLimit] = {}
_ANSWERS = Cache[_Answer](room=32_000_000)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_parsed_url = lru_cache(maxsize=4_096)(httpx2.URL)


class RestClient:
    """What it reads is shared with later callers, and must not be changed."""

    def __init__(
        self,
        dialect: Dialect,
        settings: ForgeSettings,
        variables: Mapping[str, str],
        max_wait: float,
    ) -> None:
        self._dialect, self._forge, self._wait_left = dialect, settings.label, max_wait
        self._root, self._variable = _parsed_url(settings.api_url), settings.token_env
        self._base = settings.api_url
        self._token = variables.get(self._variable, "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):  # The library's error would quote it.
            raise Denied(f"{self._variable} holds a space or a character that no token has.")
        self.identity = digest(self._root, self._token)
        self._limit = _RATE_LIMITS.setdefault(self.identity, RateLimit())
        authorization = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        self._http = http_client(self._root)
        self._http.headers.update(dialect.headers | authorization)

    def close(self) -> None:
        self._http.close()

    def get(self, shape: type[T], path: str) -> T:
        value: T = self._read(shape, self._url(path))[0].value
        return value

    def find(self, shape: type[T], path: str) -> T | None:
        """None for a 404, which a forge also gives if the token may not see the repository."""
        with IgnoreStatus(404):
            return self.get(shape, path)
        return None

    def each(self, shape: type[T], path: str, **query: str) -> Iterator[T]:
        """Every entry of a list. A page is fetched when its first entry is needed."""
        return self.each_in(list[shape], lambda page: page, path, **query)  # type: ignore[valid-type]

    def each_in(
        self, shape: type[P], entries: Callable[[P], Sequence[T]], path: str, **query: str
    ) -> Iterator[T]:
        """The same, where each page is an object that holds its `entries`."""
        url = self._url(f"{path}?{urlencode(query | self._dialect.page_size)}")
        for page in range(1, _PAGES + 1):
            answer, unchanged = self._read(shape, url)
            yield from (found := entries(answer.value))
            if answer.next:
                url = self._same_origin(url.join(answer.next))
            elif unchanged and str(len(found)) in self._dialect.page_size.values():
                # A full page keeps its ETag when another comes to follow it.
                url = url.copy_set_param("page", page + 1)
            else:
                return
        raise ForgeError(f"{self._forge}'s list at {path} is over the limit of {_PAGES} pages.")

    def write(self, shape: type[T], method: str, path: str, body: Body) -> T:
        with self._answered():
            response = self._request(method, self._url(path), body, spaced=True)
            return self._parse(shape, whole(response))

    def query(self, shape: type[T], path: str, body: Body) -> T:
        """A POST that changes nothing."""
        with self._answered():
            return self._parse(shape, whole(self._request("POST", self._url(path), body)))

    def log(self, path: str) -> str:
        """The end of a text that may be kept on another host. Nothing, if it is gone."""
        with self._answered(), IgnoreStatus(404, 410):
            response = self._request("GET", self._url(path), may_leave=True)
            return tail(response) if response.is_success else self._stored_log(response)
        return ""

    def _stored_log(self, response: httpx2.Response) -> str:
        for _ in range(_REDIRECTS):
            url = response.url.join(response.headers["location"])
            if url.scheme != "https" and (url.scheme, url.host) != ("http", self._plain_host):
                return ""
            with http_client(url) as tokenless, tokenless.stream("GET", url) as response:
                if response.is_server_error:
                    raise Outage(f"{url.host}, which keeps {self._forge}'s logs, is failing.")
                if not response.has_redirect_location:
                    return tail(response) if response.is_success else ""
        return ""

    @property
    def _plain_host(self) -> str | None:
        return self._root.host if self._root.scheme == "http" else None

    def _read(self, shape: Any, url: httpx2.URL) -> tuple[_Answer, bool]:
        """Also says whether the answer is the one that was remembered."""
        key = (self.identity, str(url), shape)
        known = _ANSWERS.get(key)
        with self._answered():
            response = self._request("GET", url, etag=known.etag if known else None)
            if known and response.status_code == 304:
                return known, True
            response = whole(response)
        value, link = self._parse(shape, response), response.links.get("next", {})
        answer = _Answer(value, response.headers.get("etag", ""), link.get("url"))
        if answer.etag:
            _ANSWERS.put(key, answer, len(_adapter(shape).dump_json(value)))
        return answer, False

    def _url(self, path: str) -> httpx2.URL:
        return _parsed_url(f"{self._base}{path}")

    def _is_ours(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self._root.scheme, self._root.netloc)

    def _same_origin(self, url: httpx2.URL) -> httpx2.URL:
        if not self._is_ours(url):
            raise ForgeError(
                f"{self._root} points on to {url.scheme}://{url.netloc.decode()}, where the token "
                "is not sent. If that is the API's address, set `forge.api_url` to it."
            )
        return url

    def _request(
        self,
        method: str,
        url: httpx2.URL,
        body: Body | None = None,
        *,
        etag: str | None = None,
        spaced: bool = False,
        may_leave: bool = False,
    ) -> httpx2.Response:
        """A success, with its body unread; a 304; or with `may_leave`, a redirect elsewhere."""
        headers = {"If-None-Match": etag} if etag else None
        # The library would turn a redirected POST into a GET.
        for _ in range(_REDIRECTS):
            request = self._http.build_request(method, url, json=body, headers=headers)
            response = self._send_in_turn(request) if spaced else self._send(request)
            if response.is_success or (etag and response.status_code == 304):
                return response
            if not response.has_redirect_location:
                error = self._error(response)
                error.status = response.status_code
                raise error
            url = url.join(response.headers["location"])
            if may_leave and not self._is_ours(url):
                return response
            self._same_origin(url)
        raise ForgeError(f"{self._forge} redirects {url.path} again and again.")

    def _send_in_turn(self, request: httpx2.Request) -> httpx2.Response:
        with self._limit.writing:
            time.sleep(self._limit.until_next_write())
            try:
                return self._send(request)
            finally:
                self._limit.last_write = time.monotonic()

    def _send(self, request: httpx2.Request) -> httpx2.Response:
        while True:
            with self._limit.lock:
                if (wait := self._limit.blocked_until - time.time()) <= 0:
                    response = self._http.send(request, stream=True)
                    response = response if response.is_success else whole(response)
                    if not self._limit.update(response, self._dialect.rate_limit_headers):
                        return response
                    continue
            if wait > self._wait_left:
                lifts = f"is reached, and lifts in {format_duration(int(wait) + 1)}"
                hint = "" if self._token else f" Export {self._variable}."
                raise RateLimited(f"{self._forge}'s rate limit {lifts}.{hint}", wait)
            self._wait_left -= wait
            time.sleep(wait)

    @contextmanager
    def _answered(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            cause = self._masked(str(error) or type(error).__name__)
            raise Outage(f"{self._forge}, at {self._root}, did not answer: {cause}") from None

    def _parse(self, shape: type[T], response: httpx2.Response) -> T:
        try:
            value: T = _adapter(shape).validate_json(
                b"null" if response.status_code == 204 else response.content
            )
        except ValidationError:
            raise Outage(
                f"The answer from {response.url.copy_with(query=None)} is not what "
                f"{self._forge}'s API would give. Check `forge.api_url`."
            ) from None
        return value

    def _error(self, response: httpx2.Response) -> ForgeError:
        status, asked = response.status_code, f"{response.request.method} {response.url.path}"
        message = self._masked(self._dialect.error_message(response))
        said = f"{self._forge} answered {asked} with {status}: {message}."
        if status >= 500 or status == 408:
            return Outage(said)
        if status not in (401, 403, 404):
            return Invalid(said) if status in (409, 422) else ForgeError(said)
        if not self._token:
            return Denied(f"{said} If the name is right, export a token as {self._variable}.")
        if status == 401:
            return Denied(f"{said} Export a valid token as {self._variable}.")
        if status == 404:
            return Denied(f"{said} It does not exist, or {self._variable} may not see it.")
        needs = response.headers.get(self._dialect.permissions_header or "", "more rights")
        return Denied(f"{said} The token in {self._variable} needs {self._masked(needs)}.")

    def _masked(self, text: str) -> str:
        return one_line(text.replace(self._token, "****") if self._token else text, 500)
