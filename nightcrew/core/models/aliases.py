"""Model names that a provider may point at another model while a run is under way."""

import re

from nightcrew.core.state.pins import Pins

_DATED = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|\d{4})\b")
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d+))?")
_FIRST_FIXED_CLAUDE = (4, 6)  # From this generation on, a name with no date is a snapshot too.
_CLAUDE_CODES = ("haiku", "sonnet", "opus", "fable")
_OPENAI = re.compile(r"(gpt-|o)\d")


def can_move(model: str) -> bool:
    name = model.rpartition("/")[2]
    if name.endswith("latest") or name in _CLAUDE_CODES:
        return True
    if _DATED.search(name):
        return False
    if claude := _CLAUDE.match(name):
        return (int(claude[1]), int(claude[2] or 0)) < _FIRST_FIXED_CLAUDE
    return bool(_OPENAI.match(name))


def alias_warnings(pins: Pins) -> list[str]:
    moving = {model.name for model in pins.all_models if not model.script and can_move(model.model)}
    return [
        f"{name} is an alias, which its provider may move to another model during the run. "
        "To prevent that, name a dated snapshot of it."
        for name in sorted(moving)
    ]
