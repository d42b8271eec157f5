"""Keeping text that a model or a stranger wrote from acting on a forge."""

import re

_MENTION = re.compile(r"(?i)((?<![a-z0-9])@|&#0*64;|&#x0*40;|&commat;)(?=[.\\-]*\w)")
_VERB = r"(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|(?:implement|reopen)(?:s|ed|ing)?)"
_ISSUE = (
    r"[\w./\\-]*[#!]\d|G[HL]-\d|(?:issue|work\\?_item):"
    r"|https?://\S+/(?:issues(?:/incident)?|pulls?|work\\?_items)/\d"
)
# GitLab acts on "fixes issue #1" too. No forge acts on "fixes the issue #1".
_CLOSING = re.compile(
    rf"(?i)({_VERB}[*_]*+[:\s][:\s*_]*+)(issues? +)?(?=(?:\\?[\[<])?(?:{_ISSUE}))"
)
_CLOSING_IN_JIRA = re.compile(rf"((?i:{_VERB}):?) (?= *(?:issues? +)?[A-Z][A-Z0-9_]+-\d)")
_COMMAND = re.compile(r"(?m)^([ \t]*)(?=/[\w-]+(?:\s|$))")


def defused(text: str) -> str:
    """`text`, such that it mentions nobody, closes or reopens no issue and gives no command.

    That holds even as a commit's message.
    """
    text = _MENTION.sub("\\1\u200b", _without_commands(text))
    return _CLOSING.sub(lambda found: f"{found[1]}the {found[2] or 'issue '}", text)


def defused_for_gitlab(text: str) -> str:
    """Runs no quick action, and closes nothing in Jira. Our own `Closes #1` stays live.

    Only GitLab is sent this, since the key of a Jira issue looks just like `UTF-8`.
    """
    return _CLOSING_IN_JIRA.sub("\\1\u00a0", _without_commands(text))


def _without_commands(text: str) -> str:
    """GitLab drops each carriage return before it looks for a line such as `/merge`."""
    return _COMMAND.sub("\\1\u200b", re.sub(r"\r\n?", "\n", text))
