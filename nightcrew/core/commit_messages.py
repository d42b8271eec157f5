"""The message of a delivered commit."""

import re
import textwrap

from nightcrew.core.forge_escaping import defused, defused_for_gitlab
from nightcrew.core.settings import CommitSettings
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line, printable

_SUBJECT_WIDTH = 72
_TRAILER = re.compile(r"(?:\w+(?:-\w+)+|BREAKING CHANGE): \S.*|[\w-]+: \S+")
"""A paragraph such as "Note: this is slow" is prose."""


def commit_message(run: Run, task: Task) -> str:
    round = task.checks.rounds[-1]
    if not (round.hook and round.hook.message):
        return message_for(run, task, round.summary)
    # The hook may have dropped a trailer, and a reload may have asked for a sign-off since.
    ours = [_origin(run.id, task.id), *_sign_off(run.settings.commit)]
    origins = r"(?m)^Nightcrew-(Run|Task): .*\n?"  # A fork inherits the message, with those.
    message = re.sub(origins, "", round.hook.message) if run.fork else round.hook.message
    return _with_trailers(message, ours)


def revision_message(run: Run, task: Task) -> str:
    """For a commit on top of the task's own."""
    round, shown = task.checks.rounds[-1], task.following.published
    if run.settings.follow and shown and shown.at == round.at:  # The coder has not worked since.
        return merge_message(run, task.following.seen.base if task.following.seen else "the base")
    return round.revision or commit_message(run, task)


def partial_commit_message(run: Run, task: Task) -> str:
    subject = one_line(f"PARTIAL: {task.spec.brief}", _SUBJECT_WIDTH)
    warning = "This work is unfinished. It has not passed the tests and the review."
    return message_for(run, task, f"{subject}\n\n{warning}\n\n{task.ending or ''}")


def merge_message(run: Run, what: str) -> str:
    return _with_trailers(f"Merge {what}", _sign_off(run.settings.commit))


def message_for(run: Run, task: Task, summary: str) -> str:
    # On a forge, a commit that quotes "fixes #7" closes that issue.
    if run.settings.deliver == "pull-request" or task.spec.issue:
        summary = defused(summary)
        summary = defused_for_gitlab(summary) if run.settings.forge.kind == "gitlab" else summary
    return compose(run.pins, run.id, task.id, summary)


def compose(pins: Pins, run: str, task: str, summary: str) -> str:
    summary = printable(summary).strip()
    first, _, rest = summary.partition("\n")
    body = rest.strip() if len(first) <= _SUBJECT_WIDTH else summary
    model = f"Nightcrew-Model: {one_line(pins.models['coder'][0].label, 200)}"
    trailers = [_origin(run, task), model, *_sign_off(pins.settings.commit)]
    return _with_trailers(f"{one_line(first, _SUBJECT_WIDTH)}\n\n{_wrapped(body)}", trailers)


def _origin(run: str, task: str) -> str:
    """`History` looks for these two lines together."""
    return f"Nightcrew-Run: {one_line(run, 200)}\nNightcrew-Task: {task}"


def _sign_off(settings: CommitSettings) -> list[str]:
    return ["Signed-off-by: {} <{}>".format(*settings.identity)] * settings.signoff


def _with_trailers(message: str, trailers: list[str]) -> str:
    """Git reads trailers only in the last paragraph, so ours join any that end the message."""
    message = message.strip()
    missing = [trailer for trailer in trailers if f"\n{trailer}\n" not in f"{message}\n"]
    above, _, last = message.rpartition("\n\n")
    joins = above and all(map(_TRAILER.fullmatch, last.split("\n")))
    return "\n".join([message, *[""] * bool(missing and not joins), *missing, ""])


def _wrapped(body: str) -> str:
    """Models write a paragraph as one line. Indented lines are code, and stay as they are."""
    wrap = textwrap.TextWrapper(_SUBJECT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(
        line if re.match(r"\s|\w+(-\w+)+: ", line) else wrap.fill(line) for line in body.split("\n")
    )
