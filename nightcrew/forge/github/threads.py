"""Which review threads are resolved. GitHub says so only in GraphQL, where no request is free."""

import time
from collections.abc import Sequence

from pydantic import AliasPath, BaseModel, Field

from nightcrew.forge.cache import Cache
from nightcrew.forge.errors import Denied, Outage
from nightcrew.forge.github.payloads import LineComment
from nightcrew.forge.rest import RestClient

TRUSTED_FOR = 30 * 60
_PAGES = 20
_QUERY = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } }
      }
    }
  }
}
"""
_KNOWN = Cache[tuple[int, float, frozenset[int]]](room=4_000_000)


def resolved_threads(
    api: RestClient, repository: str, number: int, comments: Sequence[LineComment]
) -> frozenset[int]:
    """The ids of their first comments. It asks again when a comment changes, or after a while."""
    if not comments:
        return frozenset()
    key, seen = (api.identity, repository, number), hash(tuple((c.id, c.body) for c in comments))
    match _KNOWN.get(key):
        case (then, until, resolved) if then == seen and time.monotonic() < until:
            return resolved
    try:
        resolved = _ask(api, repository, number)
    except Denied:  # A public repository can be read with no token, but not through GraphQL.
        resolved = frozenset()
    _KNOWN.put(key, (seen, time.monotonic() + TRUSTED_FOR, resolved), 64 * len(resolved))
    return resolved


def _ask(api: RestClient, repository: str, number: int) -> frozenset[int]:
    owner, _, name = repository.partition("/")
    resolved: set[int] = set()
    after = None
    for _page in range(_PAGES):
        variables = {"owner": owner, "name": name, "number": number, "after": after}
        # That is /graphql on github.com, and beside /api/v3 on an Enterprise Server.
        answer = api.query(_Answer, "/../graphql", {"query": _QUERY, "variables": variables})
        if not (threads := answer.threads):
            if any(error.type in ("FORBIDDEN", "INSUFFICIENT_SCOPES") for error in answer.errors):
                break
            raise Outage(f"GitHub did not say which threads of #{number} are resolved.")
        resolved |= {thread.top for thread in threads.nodes if thread.resolved and thread.top}
        if not threads.more:
            break
        after = threads.cursor
    return frozenset(resolved)


class _Thread(BaseModel):
    resolved: bool = Field(validation_alias="isResolved")
    top: int | None = Field(
        default=None, validation_alias=AliasPath("comments", "nodes", 0, "fullDatabaseId")
    )


class _Threads(BaseModel):
    nodes: list[_Thread]
    more: bool = Field(validation_alias=AliasPath("pageInfo", "hasNextPage"))
    cursor: str | None = Field(validation_alias=AliasPath("pageInfo", "endCursor"))


class _Error(BaseModel):
    type: str = ""


class _Answer(BaseModel):
    errors: list[_Error] = []
    threads: _Threads | None = Field(
        default=None,
        validation_alias=AliasPath("data", "repository", "pullRequest", "reviewThreads"),
    )
