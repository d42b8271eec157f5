"""The message of a delivered commit."""

import textwrap

from nightcrew.core.forge_escaping import defused
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.test_integrity.layout import runs_no_tests
from nightcrew.core.text import clip, count, one_line, printable

_SUBJECT_WIDTH = 72


def commit_message(run: Run, task: Task) -> str:
    summary = printable(task.checks.rounds[-1].summary).strip()
    first, _, rest = summary.partition("\n")
    subject = one_line(first, _SUBJECT_WIDTH)
    body = rest.strip() if len(first) <= _SUBJECT_WIDTH else summary
    command = run.test_command(task)
    tested = "No tests were run" if runs_no_tests(command) else f"`{one_line(command, 200)}` passed"
    rounds = count(len(task.checks.rounds), "submission")
    evidence = f"{tested}, and the reviewer accepted the change after {rounds}."
    return _message(run, task, subject, _wrapped(body), evidence, *caveats_of(task))


def partial_commit_message(run: Run, task: Task) -> str:
    subject = one_line(f"PARTIAL: {task.spec.brief}", _SUBJECT_WIDTH)
    warning = "This work is unfinished. It has not passed the tests and the review."
    return _message(run, task, subject, "", warning, task.ending or "")


def _wrapped(body: str) -> str:
    """Models write a paragraph as one line. Indented lines are code, and stay as they are."""
    wrap = textwrap.TextWrapper(_SUBJECT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(line if line[:1].isspace() else wrap.fill(line) for line in body.split("\n"))


def _message(run: Run, task: Task, subject: str, body: str, *remarks: str) -> str:
    brief = textwrap.indent(printable(clip(task.spec.brief.strip(), 2_000)), "> ", lambda _: True)
    trailers = (
        f"Nightcrew-Run: {one_line(run.id, 200)}\n"
        f"Nightcrew-Task: {task.id}\n"
        f"Nightcrew-Model: {one_line(run.pins.models['coder'][0].label, 200)}"
    )
    wrapped = [textwrap.fill(printable(remark), _SUBJECT_WIDTH) for remark in remarks]
    paragraphs = [subject, body, f"The brief:\n{brief}", *wrapped, trailers]
    message = "\n\n".join(filter(None, paragraphs)) + "\n"
    # On GitHub, a commit that quotes "fixes #7" closes that issue.
    on_github = run.settings.deliver == "pull-request" or task.spec.issue
    return defused(message) if on_github else message
