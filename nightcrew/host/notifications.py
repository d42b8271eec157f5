"""Sending one notification, through apprise."""

from collections.abc import Mapping

UNDELIVERED = "A notification could not be delivered."


def send(urls_env: str, variables: Mapping[str, str], title: str, body: str) -> str | None:
    """Returns what went wrong, if anything did."""
    try:
        import apprise

        sender = apprise.Apprise()
        added = [sender.add(url) for url in variables.get(urls_env, "").split()]
        text = apprise.NotifyFormat.TEXT
        sent = any(added) and sender.notify(title=title, body=body, body_format=text)
    except Exception as failure:  # Its text could hold the URL, and so the token.
        return f"apprise failed with {type(failure).__name__}."
    if not added or not all(added):
        return f"{urls_env} is not set, or holds a URL that apprise does not know."
    return None if sent else UNDELIVERED
