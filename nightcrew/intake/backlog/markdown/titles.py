"""What the words of a heading, a label or a list item say about the work under it."""

import re
from enum import Enum, auto

BOX = r"(?:\[(?P<mark>[ \t]*+[xX✓✔~/-]?[ \t]*)\](?![(\[])|(?P<sign>[☐☑☒✅]))"
_LIST = "to.?dos?|backlog|tasks|tonight|plans?|roadmap|sprint"
LIST_WORD = re.compile(rf"(?i)\b(?:{_LIST})\b")
LIST_LABEL = re.compile(
    rf"(?i)(?:[\W\d_]++|(?:{_LIST}|here|are|the|my|our|open|things|list|for|please|do|fix|these"
    r"|following)(?![a-z]))++"
)
_BOX = re.compile(rf"{BOX}\s*")
_LONGEST_NAME = 100


class Role(Enum):
    UNKNOWN = auto()
    GROUP = auto()
    DONE = auto()
    LATER = auto()
    RULES = auto()
    OUT_OF_SCOPE = auto()
    NOTES = auto()
    CRITERIA = auto()
    DETAIL = auto()


class Status(Enum):
    OPEN = auto()
    TICKED = auto()
    MARKED = auto()
    """Done by a word or a sign, which is less sure than a box."""
    LATER = auto()
    UNCLEAR = auto()


_WHEN = r"(?: (?:tasks|items|so far|today|yesterday|(?:in|on|for|since|this|last) [\w.]+))?"
_NAMES = {
    Role.GROUP: "to.?do|backlog|tasks|bugs|features|chores|in progress|doing|next|tonight",
    Role.DONE: "complete|archive|(?:already |recently )?(?:done|completed|finished|shipped|archived"
    "|released|merged|fixed|resolved|closed|implemented|cancell?ed|dropped|rejected|abandoned"
    f"|obsolete|(?:won.?t|will not|not) ?(?:do|doing|fix|planned|needed)){_WHEN}",
    Role.LATER: r"(?:someday|(?:someday\W+|future\W+)?maybe(?: later)?|ideas|icebox|parked|on hold"
    f"|deferred|postponed|blocked|waiting|not (?:now|yet|tonight)){_WHEN}",
    Role.RULES: "(?:ground |general )?(?:rules?|constraints|guidelines|conventions)"
    "(?: for (?:all|every|each) tasks?)?",
    Role.OUT_OF_SCOPE: "(?:out.of.scope|not in scope|non.?goals|never"
    f"|(?:do not|don.?t)(?: do| touch)?){_WHEN}",
    Role.NOTES: "notes?|context|background|overview|introduction|(?:table of )?contents"
    "|references|links|see also|(?:open )?questions",
    Role.CRITERIA: "acceptance(?: criteria| tests)?|(?:success )?criteria|done when"
    "|definition of done",
    Role.DETAIL: "description|details|problem|goal|requirements|steps(?: to reproduce)?"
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
"""For a name that has no role, and may still mean that its items are not to be done."""

_STRUCK = re.compile(r"[*_]*(?:~~[^~]+~~|<(?:s|del)>.+</(?:s|del)>)[*_]*")
_TICK = r"(?:[✅✔✓☑]|:white_check_mark:)"
_BRACKETS = r"(?:\([^()]*\)|\[[^\[\]]*\](?![(\[]))"
_FIRST_ASIDE = re.compile(rf"[*_]*(?:{_TICK}|{_BRACKETS})")
_LAST_ASIDE = re.compile(
    rf"(?i)(?:{_TICK}[\W\d]*?(?:{_BRACKETS}|done|completed?)?|{_BRACKETS}"
    r"|\s[-\u2013\u2014]+\s[^-]*)[\s.*_]*$"
)
_DOUBT = re.compile(rf"{_TICK}|[❌✗✘🚫⛔]|^\[\W\]|^DONE\b|(?:\bDONE|[:,] [Dd]one)\W?$")
_SAID = {Role.DONE: Status.MARKED, Role.LATER: Status.LATER, Role.OUT_OF_SCOPE: Status.LATER}


def role_of(title: str) -> Role:
    names = _ROLES if len(title) <= _LONGEST_NAME else {}
    return next((role for role, name in names.items() if name.fullmatch(title)), Role.UNKNOWN)


def box_of(title: str) -> re.Match[str] | None:
    is_ornament = title.startswith("✅") and role_of(title) is not Role.UNKNOWN  # `✅ Tasks`
    return None if is_ornament else _BOX.match(title)


def has_open_box(title: str) -> bool:
    box = box_of(title)
    return bool(box and (box["mark"] or box["sign"] or "").strip() in ("", "/", "☐"))


def status_named(words: str) -> Status | None:
    return Status.MARKED if re.match(rf"[*_ ]*{_TICK}", words) else _SAID.get(role_of(words))


def status_of(title: str) -> tuple[Status, str]:
    """Also the title without its box, and without the words that gave the status."""
    box = box_of(title)
    words = title[box.end() :] if box else title
    if box and not has_open_box(title):
        return Status.TICKED, words
    if struck := _STRUCK.match(words):
        rest = words[struck.end() :]
        if re.fullmatch(rf"_?[^\w(]*+_?(?:{_BRACKETS}[\W_]*)?", rest) or status_named(rest):
            return Status.TICKED, words if "(id: " in rest else struck[0]
        return Status.UNCLEAR, words
    last = _LAST_ASIDE.search(words, max(len(words) - _LONGEST_NAME, 1))
    for aside in (last, _FIRST_ASIDE.match(words)):
        if aside and (status := status_named(aside[0])):
            return status, f"{words[: aside.start()]}{words[aside.end() :]}".strip()
    prefix = role_of(words.partition(":")[0]) if ":" in words else None
    doubt = prefix in (*_SAID, Role.RULES, Role.NOTES) or _DOUBT.search(re.sub("`.*?`", "", words))
    return Status.UNCLEAR if doubt and not box else Status.OPEN, words
