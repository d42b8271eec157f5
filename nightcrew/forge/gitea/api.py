"""Gitea's REST API, whose lists and refusals each have their own ways."""

from collections.abc import Iterator
from typing import TypeVar

from nightcrew.forge.errors import ForgeError, IgnoreStatus
from nightcrew.forge.gitea.payloads import Event, Review, error_message
from nightcrew.forge.rest import Dialect, RestClient

T = TypeVar("T")
Entry = TypeVar("Entry", Event, Review)
_PAGES = 100
DIALECT = Dialect(
    headers={"Accept": "application/json"},
    page_size={"limit": "50"},
    # Gitea has no rate limit of its own, but a proxy in front of it may.
    rate_limit_headers=("x-ratelimit-remaining", "x-ratelimit-reset"),
    permissions_header="x-accepted-oauth-scopes",
    error_message=error_message,
)


def each_unlinked(api: RestClient, shape: type[Entry], path: str) -> Iterator[Entry]:
    """For a list that gives no link to its next page. A short page need not be its last."""
    seen: set[int] = set()
    for page in range(1, _PAGES + 1):
        entries: type[list[Entry] | None] = list[shape] | None  # type: ignore[valid-type,assignment]
        found = api.get(entries, f"{path}?limit=50&page={page}") or []
        if not (new := [entry for entry in found if entry.id not in seen]):
            return
        seen.update(entry.id for entry in new)
        yield from new
    raise ForgeError(f"Gitea's list at {path} is over the limit of {_PAGES} pages.")


def if_shown(api: RestClient, shape: type[T], path: str) -> T | None:
    """None if it is not there, or is not for this token to see."""
    with IgnoreStatus(403, 404):
        return api.get(shape, path)
    return None
