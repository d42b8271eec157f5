"""Requests to GitHub's REST API, by its rules for paging, redirects and rate limits."""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from nightcrew.core.durations import format_duration
from nightcrew.core.errors import Problem
from nightcrew.core.settings import GitHubSettings
from nightcrew.core.text import one_line
from nightcrew.core.values import digest

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "User-Agent": "nightcrew",
    "X-GitHub-Api-Version": "2022-11-28",
}
_TIMEOUT = 30
_REDIRECTS = 5
_PAGES = 100
_BETWEEN_WRITES = 1.0
_SECONDARY_WAIT = 60.0
_LONGEST_WAIT = 3600.0


class GitHubError(Problem):
    """The same request would fail in the same way."""


class Invalid(GitHubError):
    """GitHub understood the request, and will not do it."""


class Denied(GitHubError):
    """The token is missing or bad, or may not see or do this. GitHub does not always say which."""


class Outage(GitHubError):
    """There was no usable answer. What was asked may have been done all the same."""


class RateLimited(GitHubError):
    def __init__(self, seconds: float, hint: str) -> None:
        wait = format_duration(int(seconds) + 1)
        super().__init__(f"GitHub's rate limit is reached, and lifts in {wait}.{hint}")
        self.seconds = seconds


@dataclass
class _Pace:
    """What this process knows of one token's limits. GitHub bans those who press on past one."""

    turn: threading.Lock = field(default_factory=threading.Lock)
    closed_until: float = 0
    strikes: int = 0
    wrote: float = 0

    def learn(self, response: httpx2.Response) -> bool:
        """Returns whether the response is a refusal for the rate's sake."""
        headers, now = response.headers, time.time()
        spent = headers.get("x-ratelimit-remaining") == "0"
        hinted = spent or "retry-after" in headers
        limited = response.status_code == 429 or (
            response.status_code == 403 and (hinted or "rate limit" in response.text.lower())
        )
        waits: list[float] = []
        with suppress(KeyError, ValueError):
            waits += [int(headers["retry-after"])] if limited else []
        with suppress(KeyError, ValueError):
            waits += [int(headers["x-ratelimit-reset"]) - now] if spent else []
        if limited:
            unstated = min(_SECONDARY_WAIT * 2 ** min(self.strikes, 10), _LONGEST_WAIT)
            waits = [1, *(waits or [unstated])]
        self.closed_until = now + max(waits, default=0)
        self.strikes = self.strikes + 1 if limited else 0
        return limited


_PACES: dict[str, _Pace] = {}


class Client:
    """`patience` is how many seconds in all it may sleep through rate limits."""

    def __init__(
        self, settings: GitHubSettings, variables: Mapping[str, str], patience: float = 0
    ) -> None:
        self._root, self._patience = httpx2.URL(settings.api_url), patience
        self._variable = settings.token_env
        self._token = variables.get(self._variable, "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):  # The library's complaint would quote it.
            raise Denied(f"{self._variable} holds a space or a character that no token has.")
        self._pace = _PACES.setdefault(digest(self._root, self._token), _Pace())
        self._http = httpx2.Client(
            headers=_HEADERS | ({"Authorization": f"Bearer {self._token}"} if self._token else {}),
            timeout=_TIMEOUT,
            trust_env=self._root.scheme == "https",  # A proxy could read anything else.
        )

    def close(self) -> None:
        self._http.close()

    def get(self, shape: type[M], path: str) -> M:
        return self._parsed(TypeAdapter(shape), self._request("GET", self._url(path)))

    def write(self, shape: type[M], method: str, path: str, body: Mapping[str, object]) -> M:
        return self._parsed(TypeAdapter(shape), self._request(method, self._url(path), body))

    def each(self, shape: type[M], path: str, **query: str) -> Iterator[M]:
        """Every entry of a list. A page is fetched when its first entry is wanted."""
        page = TypeAdapter(list[shape])  # type: ignore[valid-type]
        url = self._url(path).copy_merge_params({**query, "per_page": "100"})
        for _ in range(_PAGES):
            response = self._request("GET", url)
            yield from self._parsed(page, response)
            if "next" not in response.links:
                return
            url = self._onward(response, response.links["next"]["url"])
        raise GitHubError(f"GitHub's list at {path} is over the limit of {_PAGES} pages.")

    def _url(self, path: str) -> httpx2.URL:
        return httpx2.URL(f"{self._root}{path}")

    def _onward(self, response: httpx2.Response, target: str) -> httpx2.URL:
        url, root = response.url.join(target), self._root
        if (url.scheme, url.netloc) != (root.scheme, root.netloc):
            raise GitHubError(
                f"{root} points on to {url.scheme}://{url.netloc.decode()}, where the token is not "
                "sent. If that is the API's address, set `github.api_url` to it."
            )
        return url

    def _request(
        self, method: str, url: httpx2.URL, body: Mapping[str, object] | None = None
    ) -> httpx2.Response:
        # The library would turn a redirected POST into a GET.
        for _ in range(_REDIRECTS):
            with self._pace.turn:
                response = self._paced(method, url, body)
            if response.is_success:
                return response
            if not response.has_redirect_location:
                raise self._refusal(response)
            url = self._onward(response, response.headers["location"])
        raise GitHubError(f"GitHub redirects {url.path} again and again.")

    def _paced(
        self, method: str, url: httpx2.URL, body: Mapping[str, object] | None
    ) -> httpx2.Response:
        pace = self._pace
        while True:
            wait = max(pace.closed_until - time.time(), 0)
            if wait > self._patience:
                raise RateLimited(wait, "" if self._token else f" Export {self._variable}.")
            self._patience -= wait
            time.sleep(max(wait, pace.wrote + _BETWEEN_WRITES - time.monotonic() if body else 0))
            try:
                response = self._http.request(method, url, json=body)
            except httpx2.RequestError as error:
                cause = self._quoted(str(error) or type(error).__name__)
                raise Outage(f"GitHub, at {self._root}, did not answer: {cause}") from None
            finally:
                pace.wrote = time.monotonic() if body else pace.wrote
            if not pace.learn(response):
                return response

    def _parsed(self, shape: TypeAdapter[T], response: httpx2.Response) -> T:
        try:
            return shape.validate_json(response.content)
        except ValidationError:
            raise Outage(
                f"The answer from {response.url.copy_with(query=None)} is not what GitHub's API "
                "would give. Check `github.api_url`."
            ) from None

    def _refusal(self, response: httpx2.Response) -> GitHubError:
        status, asked = response.status_code, f"{response.request.method} {response.url.path}"
        said = f"GitHub answered {asked} with {status}: {self._quoted(_complaint(response))}."
        if status >= 500 or status == 408:
            return Outage(said)
        if status not in (401, 403, 404):
            return Invalid(said) if status == 422 else GitHubError(said)
        if not self._token:
            return Denied(f"{said} If the name is right, export a token as {self._variable}.")
        if status == 401:
            return Denied(f"{said} Export a valid token as {self._variable}.")
        if status == 404:
            return Denied(f"{said} It does not exist, or {self._variable} may not see it.")
        needs = response.headers.get("x-accepted-github-permissions", "more rights")
        return Denied(f"{said} The token in {self._variable} needs {self._quoted(needs)}.")

    def _quoted(self, text: str) -> str:
        return one_line(text.replace(self._token, "****") if self._token else text, 500)


class _Detail(BaseModel):
    message: str = ""
    field: str = ""
    code: str = ""


class _Complaint(BaseModel):
    message: str
    errors: list[_Detail | str] = []


def _complaint(response: httpx2.Response) -> str:
    try:
        complaint = _Complaint.model_validate_json(response.content)
    except ValidationError:
        return response.reason_phrase
    details = (
        error if isinstance(error, str) else error.message or f"`{error.field}` is {error.code}"
        for error in complaint.errors
    )
    return ": ".join([complaint.message, *details]).rstrip(".")
