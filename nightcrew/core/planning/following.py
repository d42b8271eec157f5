"""Following pull requests: when to poll, what calls for a revision, and what a merge ends."""

import math
from dataclasses import dataclass

from nightcrew.core.approvals.requests import new_request, withdrawn
from nightcrew.core.durations import format_duration
from nightcrew.core.names import branch_name
from nightcrew.core.settings import FollowSettings
from nightcrew.core.state import events as e
from nightcrew.core.state.following import ForgeCheck, PullState, Remark
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import count, listed
from nightcrew.core.values import digest

FOLLOWING = "following"
"""The subject of the request that asks a person to mend the polls."""
OPENING = "opening"
"""The subject of the request about a pull request that cannot be opened or updated."""
SLOWEST = 8
"""Times `follow.every`."""
_POLLS_AT_EACH_PACE = 5
_PATIENCE = 10
"""Times `follow.every`: how long a failed check waits for the others, to share their round."""


def to_poll(run: Run) -> list[Task]:
    return [] if run.paused else run.open_pulls


def polling_key(run: Run) -> str | None:
    """It changes when the wait for the next poll may have to end. None if there is no poll."""
    tasks = [(t.id, t.ended, t.following.since, t.following.granted) for t in to_poll(run)]
    return digest(run.resumed, run.settings.follow, tasks) if tasks else None


def next_poll(run: Run, task: Task, last: float) -> float:
    """The pace halves while nothing happens. Polls fall on one grid, so they share wake-ups."""
    every, following = _settings(run).every, task.following
    if owed_replies(task) or last < run.resumed:
        return last
    quiet = max(last - following.changed_at, 0) / (every * _POLLS_AT_EACH_PACE)
    pace = every * min(2 ** int(math.log2(quiet + 1)), SLOWEST)
    return run.started + ((last - run.started) // pace + 1) * pace


def timed_out(run: Run, now: float) -> list[e.Event]:
    timeout = _settings(run).timeout
    reason = f"It was followed for {format_duration(timeout)} (follow.timeout)."
    ended = (task for task in run.open_pulls if task.ended and not owed_replies(task))
    late = (task for task in ended if now >= task.following.since + timeout)
    return [e.FollowingEnded(task=task.id, reason=reason) for task in late]


@dataclass(frozen=True)
class Due:
    """What the pull request has that calls for a revision, and has had none."""

    checks: tuple[ForgeCheck, ...] = ()
    remarks: tuple[Remark, ...] = ()
    base: bool = False

    def __bool__(self) -> bool:
        return bool(self.checks or self.remarks or self.base)

    def __str__(self) -> str:
        parts = [f"a failure of {listed([c.name for c in self.checks])}"] if self.checks else []
        parts += [count(len(self.remarks), "comment")] if self.remarks else []
        return " and ".join(parts + ["a base to merge in"] * self.base)


def due(run: Run, task: Task) -> Due:
    if not (run.is_following(task) and (seen := task.following.seen)) or task.delivery.merged:
        return Due()
    if is_aimed_elsewhere(run, seen):
        return Due()
    settings, handled = _settings(run), task.following.handled
    failed = (c for c in seen.checks if c.is_own_failure and seen.key(c.name) not in handled)
    return Due(
        checks=tuple(failed) if settings.checks else (),
        remarks=seen.remarks if settings.reviews else (),
        base=bool(seen.conflicts or seen.repeats) and seen.key() not in handled,
    )


def is_aimed_elsewhere(run: Run, pull: PullState) -> bool:
    """A person has retargeted it. A revision would bring the base's commits to that branch."""
    return pull.base != run.pins.pull_base and not pull.base.startswith(branch_name(run.id, ""))


def held_up_by(run: Run, task: Task) -> list[Task]:
    """The tasks below it that are to be revised first, which may well mend it."""
    return [lower for lower in run.followed(task) if lower.status != "done" or due(run, lower).base]


def is_ripe(run: Run, task: Task, now: float) -> bool:
    """Whether to revise it now. People write comments one by one, so a quiet poll comes first."""
    wanted, following, every = due(run, task), task.following, _settings(run).every
    if not (wanted and following.seen) or task.status != "done" or held_up_by(run, task):
        return False
    running = any("pending" in (check.state, check.on_base) for check in following.seen.checks)
    return now - following.news_at >= every * (_PATIENCE if wanted.checks and running else 0.5)


def rounds_allowed(run: Run, task: Task) -> int:
    return _settings(run).rounds + task.following.granted


def rounds_request(run: Run, task: Task) -> list[e.RequestOpened]:
    return [r for r in run.open_requests if (r.about, r.task) == ("rounds", task.id)]


def ask_for_rounds(run: Run, task: Task) -> list[e.Event]:
    if rounds_request(run, task) or not (pull := task.delivery.pull_request):
        return []
    summary = (
        f"Pull request #{pull.number} of {task.id} has had {count(task.following.rounds, 'round')} "
        f"(follow.rounds), and now has {due(run, task)}."
    )
    return [new_request(run, "rounds", task.id, f"rounds:{task.id}", summary)]


def owed_replies(task: Task) -> list[int]:
    """The numbers of the threads whose revision has ended, one way or the other."""
    threads = enumerate(task.following.threads, 1)
    return [
        n for n, item in threads if not item.replied and (item.pushed or task.status == "shelved")
    ]


def pending_for_pull(run: Run, task: Task, own: list[e.RequestOpened]) -> list[e.Event]:
    """`own` is the request that the task waits for."""
    following, seen = task.following, task.following.seen
    if seen is None:
        return []
    if asked := rounds_request(run, task):
        if not due(run, task):
            return withdrawn(asked, "the pull request no longer needs a revision")
        if following.rounds < rounds_allowed(run, task):
            return withdrawn(asked, "`follow.rounds` was raised")
    if seen.state == "open" or following.by_hand or task.delivery.merged or not task.at_rest:
        return []
    stale = withdrawn(own, f"the pull request was {seen.state}")
    if seen.state == "merged" and seen.base == run.pins.pull_base:
        return [*stale, e.PullMerged(task=task.id, commit=seen.merged_as or seen.head)]
    if task.status in ("done", "skipped") and not task.steering.pending:
        return []
    reason = f"Its pull request was {seen.state} before the revision was ready."
    return [*stale, e.TaskSkipped(task=task.id, reason=reason)]


def polling_request(run: Run) -> list[e.RequestOpened]:
    return [request for request in run.open_requests if request.subject == FOLLOWING]


def _settings(run: Run) -> FollowSettings:
    assert run.settings.follow
    return run.settings.follow
