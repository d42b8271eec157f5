"""What the words of a heading, a label or a list item say about the work under it."""

import re
from enum import Enum, auto

BOX = r"(?:\[(?P<mark>[ \t]*+[xX✓✔~/-]?[ \t]*)\](?![(\[])|(?P<sign>[☐☑☒✅]))"
_BOX = re.compile(rf"{BOX}\s*")
_LONGEST_NAME = 100


class Role(Enum):
    UNKNOWN = auto()
    GROUP = auto()
    """It only says that tasks follow."""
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
    DONE = auto()
    """By a word or a sign, which is less sure than a box."""
    LATER = auto()
    UNCLEAR = auto()


def _named(names: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)[\W\d_]*(?:{names})[\W_]*")


def _qualified(names: str) -> str:
    """`Done`, but also `Already done`, `Done this week` and `Done (March)`."""
    return (
        r"(?:(?:these|the following|things|tasks|items|what|we|i|are|is|was|were|already|recently)"
        rf" )*(?:{names})(?: (?:tasks|items|work|already|so far|today|yesterday|tonight))?"
        r"(?: (?:in|on|for|by|since|as of|this|last) \w+)?[\W\d_]*?(?:\([^()]*\))?"
    )


_FINISHED = _qualified(
    r"done|completed|finished|shipped|archived|released|merged|fixed|resolved|closed|implemented"
    r"|(?:won.?t|will not|not) ?(?:do|doing|fix)|cancell?ed|dropped|rejected|declined|abandoned"
    r"|obsolete|not planned|no longer needed|not needed"
)
_CRITERIA = r"acceptance(?: criteria| tests)?|(?:success )?criteria|done when|definition of done"
_DETAIL = (
    "description|details|context|background|problem|goal|requirements|notes?"
    "|steps(?: to reproduce)?|(?:expected|actual)(?: behaviou?r)?"
)
_NAMES = {
    Role.GROUP: _named("to.?do|backlog|tasks|bugs|features|chores|in progress|doing|next|tonight"),
    Role.DONE: _named(f"{_FINISHED}|complete|archive"),
    Role.LATER: _named(
        _qualified(
            r"someday(?:\W+maybe)?|maybe(?: later)?|ideas|icebox|parked|parking lot|on hold"
            "|deferred|postponed|blocked|waiting|not (?:now|yet|tonight|for tonight)"
        )
    ),
    Role.RULES: _named(
        "(?:(?:ground|general|house|coding) )?(?:rules?|constraints|guidelines|conventions)"
        "(?: for (?:all|every|each) tasks?)?|remember|keep in mind"
    ),
    Role.OUT_OF_SCOPE: _named(
        _qualified(r"out.of.scope|not in scope|non.?goals|(?:do not|don.?t)(?: do| touch)?|never")
    ),
    Role.NOTES: _named(
        "notes?|context|background|overview|introduction|(?:table of )?contents"
        "|references|links|see also|(?:open )?questions"
    ),
    Role.CRITERIA: _named(_CRITERIA),
    Role.DETAIL: _named(_DETAIL),
}
_PART_OF_A_TASK = _named(f"{_CRITERIA}|{_DETAIL}")
_TASK_COLUMN = _named("tasks?|to.?do|title|status|done")
_LIST_WORD = r"to.?dos?|backlog|tasks|tonight|plans?|roadmap|sprint"
_MENTIONS_A_LIST = re.compile(rf"(?i)\b(?:{_LIST_WORD})\b")
_INTRODUCES_A_LIST = _named(
    r"(?:here (?:are|is) )?(?:(?:the|my|our|open|remaining|new|other|to\w+.s) )*"
    rf"(?:{_LIST_WORD}|bugs|things to (?:do|fix))(?: list| for \w+)?[\d ]*"
    "|(?:please )?(?:do|fix|implement|work on) (?:these|the following)(?: tasks| tonight)?"
)
_SPEAKS_OF_NO_WORK = re.compile(
    r"(?i)\b(?:(?<!be )(?<!get )(?<!not )(?<!when )(?<!once )(?:done|completed|finished|shipped)"
    r"|won.?t (?:do|fix|be)|(?:do not|don.?t) (?:do|start|work on)|decided against|out of scope)\b"
)

_TICKS = "✅✔✓☑"
_CODE = re.compile(r"`[^`]*`")
_STRUCK = re.compile(r"[*_]*(?:~~[^~]+~~|<(?:s|del)>.+</(?:s|del)>)[*_]*")
_IN_PASSING = re.compile(r"[^\w(]*+(?:\([^()]*\)\W*)?")
_AFTERWORD = re.compile(
    rf"(?:\((?P<round>[^()]*)\)|\[(?P<square>[^\[\]]*)\]|\s[-\u2013\u2014]+\s(?P<dash>[^-]*)"
    rf"|(?P<tick>[{_TICKS}]|:white_check_mark:)[\W\d]*?(?:\([^()]*\)|(?i:done))?)"
    r"[\s.*_\ufe0f]*$"
)
_FOREWORD = re.compile(
    rf"[*_]*(?:(?P<tick>[{_TICKS}])|\[(?P<square>[^\[\]]*)\](?![(\[])|\((?P<round>[^()]*)\)"
    r"|(?P<colon>[^:]*):)[\s:*_\ufe0f]*"
)
_UNCLEAR_SIGN = re.compile(rf"[{_TICKS}❌✗✘🚫⛔]|^\[\W\]|^DONE\b|(?:\bDONE|[:,] [Dd]one)\W?$")


def role_of(title: str) -> Role:
    if len(title) > _LONGEST_NAME:
        return Role.UNKNOWN
    return next((role for role, name in _NAMES.items() if name.fullmatch(title)), Role.UNKNOWN)


def is_part_of_a_task(title: str) -> bool:
    return bool(_PART_OF_A_TASK.fullmatch(title))


def mentions_a_list(title: str) -> bool:
    return bool(_MENTIONS_A_LIST.search(title))


def introduces_a_list(title: str) -> bool:
    is_short = len(title) <= _LONGEST_NAME
    return role_of(title) is Role.GROUP or (is_short and bool(_INTRODUCES_A_LIST.fullmatch(title)))


def speaks_of_no_work(title: str) -> bool:
    """Whether a name that has no role may still mean that its items are not to be done."""
    return role_of(title) is Role.UNKNOWN and bool(_SPEAKS_OF_NO_WORK.search(_CODE.sub("", title)))


def names_a_task_column(header: str) -> bool:
    return any(map(_TASK_COLUMN.fullmatch, header.split("|")))


def has_box(title: str) -> bool:
    return bool(_box(title))


def has_open_box(title: str) -> bool:
    box = _box(title)
    return bool(box and (box["mark"] or box["sign"] or "").strip() in ("", "/", "☐"))


def _box(title: str) -> re.Match[str] | None:
    """The tick of `✅ Done` or `✅ Tasks` is an ornament."""
    return (
        None if title.startswith("✅") and role_of(title) is not Role.UNKNOWN else _BOX.match(title)
    )


def status_of(title: str) -> tuple[Status, str]:
    """Also the title without its box, and without the words that gave the status."""
    box = _box(title)
    words = title[box.end() :] if box else title
    if box and not has_open_box(title):
        return Status.TICKED, words
    if struck := _STRUCK.match(words):
        rest = words[struck.end() :]
        if _IN_PASSING.fullmatch(rest) or status_named(rest):
            return Status.TICKED, words if "(id: " in rest else struck[0]
        return Status.UNCLEAR, words
    after = _AFTERWORD.search(words, max(len(words) - _LONGEST_NAME, 1))
    for aside in filter(None, (after, _FOREWORD.match(words))):
        # After a box, `Archive: add an export` names a part of the product.
        if (status := _said_by(aside)) and not (box and aside.lastgroup == "colon"):
            if box and status is Status.DONE and not aside["tick"]:
                return Status.UNCLEAR, words
            return status, f"{words[: aside.start()]}{words[aside.end() :]}".strip()
    is_aside = role_of(words.partition(":")[0]) in (Role.RULES, Role.NOTES) and ":" in words
    unclear = not box and (is_aside or _UNCLEAR_SIGN.search(_CODE.sub("", words)))
    return Status.UNCLEAR if unclear else Status.OPEN, words


def status_named(name: str) -> Status | None:
    statuses = {Role.DONE: Status.DONE, Role.LATER: Status.LATER, Role.OUT_OF_SCOPE: Status.LATER}
    return statuses.get(role_of(name))


def _said_by(aside: re.Match[str]) -> Status | None:
    return Status.DONE if aside["tick"] else status_named(aside[aside.lastgroup or 0])
