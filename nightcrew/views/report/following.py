"""How a followed pull request stands, for people, and the replies that are posted on it."""

import re
from collections.abc import Callable, Iterator
from typing import Literal

from nightcrew.core.forge_escaping import defused
from nightcrew.core.planning import following as rules
from nightcrew.core.state.following import Feedback, ForgeCheck, PullState
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, count, first_line, listed, one_line
from nightcrew.core.values import TolerantValue
from nightcrew.views.document import Block, Paragraph, as_markdown

_CHECKS_SHOWN = 10
_CODE = re.compile(r"\\`(?:[\w .,:;=(){}'\"/+-]|\\[_*])+\\`")


class FollowView(TolerantValue):
    state: Literal["open", "merged", "closed"]
    following: bool
    checks: str
    reviews: str
    rounds: int
    rounds_allowed: int
    waits_for: str | None
    ignored_comments: int


def view_following(run: Run, task: Task) -> FollowView | None:
    following = task.following
    if not (run.settings.follow and following.since):
        return None
    seen = following.seen or PullState(head="", base="")
    return FollowView(
        state=seen.state,
        following=run.is_following(task),
        checks=_tally(seen),
        reviews=_reviews(seen),
        rounds=following.rounds,
        rounds_allowed=rules.rounds_allowed(run, task),
        waits_for=_waits_for(run, task, seen) if run.is_following(task) else None,
        ignored_comments=sum(not writes for writes in seen.access.values()),
    )


def pull_summary(run: Run, task: Task) -> str | None:
    if not (view := view_following(run, task)):
        return None
    if view.state != "open":
        return view.state
    return f"waits for {view.waits_for}" if view.waits_for else "no longer followed"


def pull_lines(run: Run) -> Iterator[Block]:
    """One for each pull request that is followed."""
    for task in run.open_pulls:
        if (view := view_following(run, task)) and (pull := task.delivery.pull_request):
            yield Paragraph(
                f"#{pull.number}, of {task.id}, waits for {view.waits_for}. {_facts(view)}"
            )


def _facts(view: FollowView) -> str:
    rounds = f"Rounds: {view.rounds} of {view.rounds_allowed}."
    return f"Checks: {view.checks}. Reviews: {view.reviews}. {rounds}"


def pull_request(run: Run, task: Task) -> Iterator[Block]:
    if not (pull := task.delivery.pull_request):
        return
    lines, following = [f"Its pull request: {pull.url}"], task.following
    if not (view := view_following(run, task)):
        yield Paragraph(lines[0])
        return
    if view.state != "open":
        into = f" into {following.seen.base}" if following.seen and view.state == "merged" else ""
        lines.append(f"It was {view.state}{into}, after {count(view.rounds, 'round')}.")
    else:
        ended = f"It is no longer followed. {following.ended or ''}"
        lines.append(f"It waits for {view.waits_for}." if view.waits_for else ended)
        lines.append(_facts(view))
    yield Paragraph("\n".join(lines))
    if (seen := following.seen) is None:
        return
    shown = [check for check in seen.checks if check.state != "pending"][:_CHECKS_SHOWN]
    yield from (Paragraph(_verdict(task, seen, check)) for check in shown)
    for remark in seen.ignored:
        why = f"Not acted on, since {remark.login} has no write access"
        yield Paragraph(f"{why}: {remark.excerpt}\n{remark.url}")


def describe_pull(seen: PullState) -> str:
    if seen.closing:
        return "closed, unless the next poll finds it reopened"
    if seen.state != "open":
        return seen.state
    parts = [f"{seen.head[:10]} onto {seen.base}", f"checks: {_tally(seen)}"]
    parts += [f"reviews: {_reviews(seen)}", count(len(seen.remarks), "new comment")]
    return "; ".join(parts + [f"conflicts: {listed(seen.conflicts)}"] * bool(seen.conflicts))


def _tally(seen: PullState) -> str:
    states = [check.state for check in seen.checks]
    counts = {"passed": seen.passed} | {state: states.count(state) for state in states}
    return ", ".join(f"{n} {state}" for state, n in counts.items() if n) or "none yet"


def _reviews(seen: PullState) -> str:
    verdicts = {"approved by": seen.approved_by, "changes requested by": seen.changes_asked_by}
    verdicts["comments from"] = seen.commented_by
    return "; ".join(f"{what} {listed(who)}" for what, who in verdicts.items() if who) or "none yet"


def _verdict(task: Task, seen: PullState, check: ForgeCheck) -> str:
    what = "failed"
    if check.state == "cancelled":
        what = "was cancelled, so it is not worked on"
    elif not check.is_own_failure:
        what = f"fails on {seen.base} too, so it is not worked on"
    elif task.status == "done" and seen.key(check.name) in task.following.handled:
        what = "failed, and the coder found nothing to change for it"
    return f"The check {check.name} {what}. {check.url}"


def _waits_for(run: Run, task: Task, seen: PullState) -> str:
    if run.paused:
        return "the run to be resumed"
    if task.status == "shelved":
        return "you to retry its revision"
    if task.request or rules.rounds_request(run, task) or rules.polling_request(run):
        return "your answer to a request"
    if task.status != "done":
        causes = [item.title for item in task.following.in_hand]
        return f"its revision ({one_line('; '.join(causes), 120)})" if causes else "its revision"
    if task.following.seen and rules.is_aimed_elsewhere(run, seen):
        return f"a person, since it now targets {one_line(seen.base)}"
    if due := rules.due(run, task):
        lower = [other.id for other in rules.held_up_by(run, task)]
        if stuck := [id for id in lower if run.tasks[id].status in ("shelved", "skipped")]:
            return f"you to retry {listed(stuck)}"
        return f"a revision of {listed(lower)}" if lower else f"a revision, since it has {due}"
    if any(check.state == "pending" for check in seen.checks):
        return "its checks"
    if seen.conflicts:
        return f"a person to resolve its conflict in {listed(seen.conflicts)}"
    if seen.checks:
        return f"{count(len(seen.checks), 'check')} that it will not mend"
    if seen.remarks:
        return f"a person to answer {count(len(seen.remarks), 'comment')}"
    return "a merge" if seen.approved_by and not seen.changes_asked_by else "a review"


def reply_body(run: Run, task: Task, number: int, redact: Callable[[str], str]) -> str:
    """What a model wrote is posted only if it has passed the gate, or there is none."""
    item = task.following.threads[number - 1]
    if item.pushed:
        said = [item.reply, _outcome(task, item)]
    else:
        why = "" if run.settings.gate.pull_requests else clip(task.following.gave_up, 2_000)
        said = ["No revision could be made for this, so it is left to the maintainer.", why]
    # The account may be the maintainer's own, and the reply may be unable to go in its thread.
    link = f" [this](<{item.url}>)" if re.fullmatch(r"https?://[^\s<>\\]+", item.url) else ""
    quote, *words = (_written(redact(text)) for text in (item.title, *said) if text)
    return "\n\n".join([f"**nightcrew** replies to{link}:\n> {quote}", *words])


def _written(text: str) -> str:
    """As Markdown in which nothing is live but plain `code`."""
    escaped = defused(as_markdown([Paragraph(text)])).strip()
    return _CODE.sub(lambda span: re.sub(r"\\(.)", r"\1", span[0]), escaped)


def _outcome(task: Task, item: Feedback) -> str:
    round = task.following.published
    assert round
    if not item.changed:
        return f"The change stays as it was. {'' if item.reply else clip(round.notes, 2_000)}"
    if item.reply:
        return f"The branch is now at {item.pushed}."
    return f"Revised in {item.pushed}: {one_line(first_line(round.revision or round.summary))}"
