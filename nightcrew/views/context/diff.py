"""How two calls differ in what the model saw."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Literal

from nightcrew.core.values import Value
from nightcrew.views.context.context import CallView, ContextView, MessageView

_Pair = tuple[MessageView | None, MessageView | None]


class MessageChange(Value):
    change: Literal["added", "removed", "changed"]
    label: str
    before: int | None
    after: int | None
    """The message's number in each call."""
    tokens: int
    """What it adds. Negative if it went or shrank."""
    diff: str


class ContextDiff(Value):
    before: CallView
    after: CallView
    tokens: int
    unchanged: int
    """How many messages are the same in both."""
    changes: tuple[MessageChange, ...]
    """The largest first."""


def compare(before: ContextView, after: ContextView) -> ContextDiff:
    changes = [_change(old, new) for old, new in _differing(before.messages, after.messages)]
    return ContextDiff(
        before=_without_messages(before),
        after=_without_messages(after),
        tokens=after.tokens - before.tokens,
        unchanged=len(after.messages) - sum(change.after is not None for change in changes),
        changes=tuple(sorted(changes, key=lambda change: -abs(change.tokens))),
    )


def _without_messages(view: ContextView) -> CallView:
    return CallView(**view.model_dump(exclude={"messages", "jumps"}))


def _differing(old: Sequence[MessageView], new: Sequence[MessageView]) -> Iterator[_Pair]:
    """Match messages by their text, then what is left by its label."""
    was, now = ([(m.speaker, m.text) for m in messages] for messages in (old, new))
    for how, a, b, c, d in difflib.SequenceMatcher(None, was, now).get_opcodes():
        if how == "equal":
            continue
        waiting: dict[str, list[MessageView]] = {}
        for message in old[a:b]:
            waiting.setdefault(message.label, []).append(message)
        for message in new[c:d]:
            earlier = alike.pop(0) if (alike := waiting.get(message.label)) else None
            if earlier is None or earlier.text != message.text:
                yield earlier, message
        yield from ((message, None) for left in waiting.values() for message in left)


def _change(old: MessageView | None, new: MessageView | None) -> MessageChange:
    was, now = ([] if message is None else message.text.split("\n") for message in (old, new))
    diff = list(difflib.unified_diff(was, now, lineterm="", n=2))[2:]
    named = new or old
    assert named
    return MessageChange(
        change="changed" if old and new else "added" if new else "removed",
        label=named.label,
        before=old.number if old else None,
        after=new.number if new else None,
        tokens=(new.tokens if new else 0) - (old.tokens if old else 0),
        diff="\n".join(diff),
    )
