"""The acceptance criteria that a brief lists, and what a verdict says of them."""

import re

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line
from nightcrew.core.tools.arguments import Verdict

MAX_CRITERIA = 50

_LABEL = re.compile(
    r"(?i)[-#*_ ]*(acceptance( criteri(a|on)| tests)?|(success )?criteria|done when|requirements"
    r"|definition of done)[*_ ]*(:[*_ ]*(?P<inline>.*))?"
)
_ITEM = re.compile(r"(?P<indent>\s*)([-*+•]|\d+[.)])\s+(?P<box>\[[ xX]\]\s+)?(?P<text>\S.*)")


def criteria_in(brief: str) -> list[str]:
    """The items under a label such as "Acceptance criteria", or else the unticked boxes."""
    prose = re.sub(r"(?ms)^ {0,3}(```|~~~).*?(^ {0,3}\1|\Z)", "", brief)
    lines = [line.rstrip()[:2_000] for line in prose.splitlines() if line.strip()]
    found: list[str] = []
    for number, line in enumerate(lines):
        if label := _LABEL.fullmatch(line.strip()):
            below, inline = lines[number + 1 :], [label["inline"]] if label["inline"] else []
            leads_in = not inline and below and below[0].endswith(":")
            found += _items(below) or (_items(below[1:]) if leads_in else inline)
        if len(found) >= MAX_CRITERIA:
            break
    items = filter(None, map(_ITEM.fullmatch, lines))
    found = found or [item["text"] for item in items if (item["box"] or "").startswith("[ ]")]
    return list(dict.fromkeys(one_line(text, 500) for text in found[:MAX_CRITERIA]))


def _items(lines: list[str]) -> list[str]:
    """The list that these lines begin with. What is indented under an item is part of it."""
    items: list[str] = []
    depth = len(lines[0]) - len(lines[0].lstrip()) if lines else 0
    for line in lines:
        item = _ITEM.fullmatch(line)
        if item and len(item["indent"]) < depth:
            break
        if item and len(item["indent"]) == depth:
            items.append(item["text"])
        elif items and line[: depth + 1].isspace():
            items[-1] += f" {line.strip()}"
        else:
            break
    return items


def unjudged(brief: str, verdict: Verdict) -> list[int]:
    judged = {judgement.criterion for judgement in verdict.criteria}
    return [n for n in range(1, len(criteria_in(brief)) + 1) if n not in judged]


def with_criteria(brief: str, verdict: Verdict, insist: bool) -> Verdict:
    """The verdict with each criterion's text beside its number, since a brief can be rewritten."""
    if insist and (missing := unjudged(brief, verdict)):
        raise BadInput(
            f"`criteria` lacks number {', '.join(map(str, missing))}. Call `verdict` again, with "
            "an entry for each acceptance criterion."
        )
    texts = dict(enumerate(criteria_in(brief), 1))
    judged = {j.criterion: j for j in verdict.criteria}
    return verdict.but(criteria=tuple(judged[n].but(text=texts[n]) for n in texts if n in judged))
