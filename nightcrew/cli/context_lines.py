"""The output of `nightcrew context`: one model call's messages, or how two calls differ.

The figures come after the text, so that they are still on screen when it ends.
"""

from collections.abc import Iterator, Sequence

from nightcrew.cli.terminal import Line
from nightcrew.core.text import count, one_line
from nightcrew.views.context.context import CallView, ContextView, MessageView
from nightcrew.views.context.diff import ContextDiff, MessageChange

_LARGEST = 5
_BAR = 20
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def context_lines(view: ContextView, sizes_only: bool) -> Iterator[Line]:
    yield Line(_title(view), "bold")
    yield Line(f"{count(view.size, 'byte')}, sha256 {view.sha256}", "dim")
    settings = ", ".join(f"{key}={value}" for key, value in view.settings.items())
    yield Line(one_line(settings, 1_000), "dim")
    if str(view.model).startswith("claude-agent:"):
        yield Line("This is what Claude Code was given. It adds some lines of its own.", "dim")
    if view.error:
        yield Line(f"This attempt failed: {one_line(view.error, 500)}", "red")
    if view.attempts > 1:
        turn = f"{view.task}@{view.turn}"
        yield Line(f"The turn made {view.attempts} attempts: {turn}.1 to {turn}.{view.attempts}.")
    for message in () if sizes_only else view.messages:
        since = f", since turn {message.since}" if message.since else ""
        yield Line()
        yield Line(f"#{message.number} {message.label} ({message.tokens:,} tokens{since})", "cyan")
        # The margin keeps a message's text from being mistaken for a heading.
        yield from (Line(f"  | {line}") for line in message.text.rstrip("\r\n").split("\n"))
    largest = sorted(view.messages, key=lambda message: -message.tokens)[:_LARGEST]
    yield Line()
    yield from _sizes(view, view.messages if sizes_only else largest)
    yield Line(f"{_tokens(view)} in {count(len(view.messages), 'message')}.", "bold")
    for jump in view.jumps:
        message = view.messages[jump.message - 1]
        yield Line(
            f"▲ JUMP at {view.task}@{jump.turn}: +{jump.tokens:,} tokens, of which "
            f"{message.tokens:,} are message #{message.number}, {message.label}",
            "bold yellow",
        )


def _title(call: CallView) -> str:
    what = "summary" if call.does == "compact" else "call"
    return (
        f"{one_line(call.run, 200)} {call.checkpoint}: the {call.role}'s {what} to {call.model}, "
        f"{call.at.astimezone():%Y-%m-%d %H:%M:%S}"
    )


def _tokens(call: CallView) -> str:
    return count(call.tokens, "token") + " (estimated)" * call.estimated


def _bar(size: int, most: int) -> str:
    return f"{'█' * round(_BAR * abs(size) / max(most, 1)):<{_BAR}}"


def _sizes(view: ContextView, messages: Sequence[MessageView]) -> Iterator[Line]:
    most = max((message.tokens for message in messages), default=0)
    culprits = {jump.message for jump in view.jumps}
    title = "Message" if len(messages) == len(view.messages) else "The largest messages"
    yield Line(f"{'#':>6} {'Turn':>6} {'Tokens':>9} {'Share':>6} {'':<{_BAR}} {title}", "dim")
    for message in messages:
        yield Line(
            f"{message.number:>6} {message.since or '':>6} {message.tokens:>9,} "
            f"{message.tokens / max(view.tokens, 1):>6.0%} {_bar(message.tokens, most)} "
            f"{message.label}",
            "bold yellow" * (message.number in culprits),
            cropped=True,
        )


def diff_lines(diff: ContextDiff, sizes_only: bool) -> Iterator[Line]:
    before, after = diff.before, diff.after
    yield Line(f"--- {_title(before)}", "bold")
    yield Line(f"+++ {_title(after)}", "bold")
    if before.sha256 == after.sha256:
        yield Line("The two requests are the same, byte for byte.")
        return
    for key in before.settings | after.settings:
        old, new = (one_line(call.settings.get(key, "(not set)"), 200) for call in (before, after))
        if old != new:
            yield Line(f"{key}: {old} -> {new}")
    for change in () if sizes_only else sorted(diff.changes, key=_place):
        yield Line()
        yield Line(f"{_name(change)} ({change.tokens:+,} tokens)", "bold")
        for line in change.diff.split("\n"):
            yield Line(f"  {line}", _DIFF_STYLES.get(line[:1], ""))
    yield Line()
    for change in diff.changes[: None if sizes_only else _LARGEST]:
        bar = _bar(change.tokens, abs(diff.changes[0].tokens))
        yield Line(f"{change.tokens:>+9,} {bar} {_name(change)}", cropped=True)
    yield Line(
        f"{diff.tokens:+,} tokens, from {_tokens(before)} to {_tokens(after)}. "
        f"Messages: {len(diff.changes):,} different, {diff.unchanged:,} the same.",
        "bold",
    )


def _place(change: MessageChange) -> tuple[bool, int]:
    return change.after is not None, change.after or change.before or 0


def _name(change: MessageChange) -> str:
    return f"{change.change} #{change.after or change.before} {change.label}"
