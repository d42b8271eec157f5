"""Sending one notification, through apprise."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

UNDELIVERED = "A notification could not be delivered."


def send(urls_env: str, variables: Mapping[str, str], title: str, body: str) -> str | None:
    """Returns what went wrong, if anything did."""
    try:
        import apprise

        _limit_responses()
        sender = apprise.Apprise()
        added = [sender.add(url) for url in variables.get(urls_env, "").split()]
        text = apprise.NotifyFormat.TEXT
        sent = any(added) and sender.notify(title=title, body=body, body_format=text)
    except Exception as failure:  # Its text could hold the URL, and so the token.
        return f"apprise failed with {type(failure).__name__}."
    if not added or not all(added):
        return f"{urls_env} is not set, or holds a URL that apprise does not know."
    return None if sent else UNDELIVERED


@cache
def _limit_responses() -> None:
    """apprise has `requests` read each response whole, and offers no way to pass it a session.

    So every response that `requests` reads in this process ends early, and keeps its status.
    """
    from requests import Response

    from nightcrew.host.http_bodies import LARGEST_MESSAGE

    whole = Response.iter_content

    def start(response: Response, *arguments: Any, **options: Any) -> Iterator[Any]:
        size = 0
        for chunk in whole(response, *arguments, **options):
            if (size := size + len(chunk)) > LARGEST_MESSAGE:
                response.close()
                return
            yield chunk

    Response.iter_content = start  # type: ignore[assignment]
