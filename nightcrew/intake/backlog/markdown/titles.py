"""The role and the status that the words of a heading, a label or a list item give it."""

import re
from typing import Literal

BOX = r"(?:\[(?P<mark>[ \t]*+[xX✓✔~/-]?[ \t]*)\](?![(\[])|(?P<sign>[☐☑☒✅]))"
_LIST = "to.?dos?|backlog|tasks|tonight|plans?|roadmap|sprint"
LIST_WORD = re.compile(rf"(?i)\b(?:{_LIST})\b")
LIST_LABEL = re.compile(
    rf"(?i)(?:[\W\d_]++|(?:{_LIST}|here|are|the|my|our|open|things|list|for|please|do|fix|these"
    r"|following)(?![a-z]))++"
)
_BOX = re.compile(rf"{BOX}\s*")
_LONGEST_NAME = 100

Role = Literal["group", "done", "later", "rules", "out-of-scope", "notes", "criteria", "detail"]
Status = Literal["open", "ticked", "done", "later", "unclear"]
"""A task is "done" by a word or a sign, which is less sure than a box that is "ticked"."""

_WHEN = r"(?: (?:tasks|items|so far|today|yesterday|(?:in|on|for|since|this|last) [\w.]+))?"
_NAMES: dict[Role, str] = {
    "group": "to.?do|backlog|tasks|bugs|features|chores|in progress|doing|next|tonight",
    "done": "complete|archive|(?:already |recently )?(?:done|completed|finished|shipped|archived"
    "|released|merged|fixed|resolved|closed|implemented|cancell?ed|dropped|rejected|abandoned"
    f"|obsolete|(?:won.?t|will not|not) ?(?:do|doing|fix|planned|needed)){_WHEN}",
    "later": r"(?:someday|(?:someday\W+|future\W+)?maybe(?: later)?|ideas|icebox|parked|on hold"
    f"|deferred|postponed|blocked|waiting|not (?:now|yet|tonight)){_WHEN}",
    "rules": "(?:ground |general )?(?:rules?|constraints|guidelines|conventions)"
    "(?: for (?:all|every|each) tasks?)?",
    "out-of-scope": "(?:out.of.scope|not in scope|non.?goals|never"
    f"|(?:do not|don.?t)(?: do| touch)?){_WHEN}",
    "notes": "notes?|context|background|overview|introduction|(?:table of )?contents"
    "|references|links|see also|(?:open )?questions",
    "criteria": "acceptance(?: criteria| tests)?|(?:success )?criteria|done when"
    "|definition of done",
    "detail": "description|details|problem|goal|requirements|steps(?: to reproduce)?"
    "|(?:expected|actual)(?: behaviou?r)?",
}
_ROLES = {
    role: re.compile(rf"(?i)[\W\d_]*(?:{names})[\W\d_]*?(?:\([^()]*\)[\W_]*)?")
    for role, names in _NAMES.items()
}
SOUNDS_CLOSED = re.compile(
    r"(?i)\b(?:(?<!be )(?<!get )(?<!not )(?<!when )(?:done|completed|finished|shipped)"
    r"|cancell?ed|rejected|abandoned|obsolete|deferred|postponed"
    r"|won.?t|do not|don.?t|not (?:in|for) this|decided against|out of scope)\b"
)
"""A heading that has no role, but may still mean that its items are not to be done."""

_STRUCK = re.compile(r"[*_]*(?:~~[^~]+~~|<(?:s|del)>.+</(?:s|del)>)[*_]*")
_TICK = r"(?:[✅✔✓☑]|:white_check_mark:)"
_BRACKETS = r"(?:\([^()]*\)|\[[^\[\]]*\](?![(\[]))"
_FIRST_ANNOTATION = re.compile(rf"[*_]*(?:{_TICK}|{_BRACKETS})")
_LAST_ANNOTATION = re.compile(
    rf"(?i)(?:{_TICK}[\W\d]*?(?:{_BRACKETS}|done|completed?)?|{_BRACKETS}"
    r"|\s[-\u2013\u2014]+\s[^-]*)[\s.*_]*$"
)
_DOUBT = re.compile(rf"{_TICK}|[❌✗✘🚫⛔]|^\[\W\]|^DONE\b|(?:\bDONE|[:,] [Dd]one)\W?$")
_STATUS_OF: dict[Role | None, Status] = {"done": "done", "later": "later", "out-of-scope": "later"}


def role_of(title: str) -> Role | None:
    names = _ROLES if len(title) <= _LONGEST_NAME else {}
    return next((role for role, name in names.items() if name.fullmatch(title)), None)


def box_of(title: str) -> re.Match[str] | None:
    is_ornament = title.startswith("✅") and role_of(title)  # `✅ Tasks`
    return None if is_ornament else _BOX.match(title)


def has_open_box(title: str) -> bool:
    box = box_of(title)
    return bool(box and (box["mark"] or box["sign"] or "").strip() in ("", "/", "☐"))


def status_named(words: str) -> Status | None:
    return "done" if re.match(rf"[*_ ]*{_TICK}", words) else _STATUS_OF.get(role_of(words))


def status_of(title: str) -> tuple[Status, str]:
    """The status, and the title without its box or the words that gave the status."""
    box = box_of(title)
    words = title[box.end() :] if box else title
    if box and not has_open_box(title):
        return "ticked", words
    if struck := _STRUCK.match(words):
        rest = words[struck.end() :]
        if re.fullmatch(rf"_?[^\w(]*+_?(?:{_BRACKETS}[\W_]*)?", rest) or status_named(rest):
            return "ticked", words if "(id: " in rest else struck[0]
        return "unclear", words
    last = _LAST_ANNOTATION.search(words, max(len(words) - _LONGEST_NAME, 1))
    for annotation in (last, _FIRST_ANNOTATION.match(words)):
        if annotation and (status := status_named(annotation[0])):
            return status, f"{words[: annotation.start()]}{words[annotation.end() :]}".strip()
    prefix = role_of(words.partition(":")[0]) if ":" in words else None
    doubt = prefix in (*_STATUS_OF, "rules", "notes") or _DOUBT.search(re.sub("`.*?`", "", words))
    return "unclear" if doubt and not box else "open", words
