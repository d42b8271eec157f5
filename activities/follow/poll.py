"""One poll of a run's pull requests: record what has changed, and start the revisions it calls for.

No event of the forge's can be lost, since each poll reads the whole state. A reply carries a mark,
by which the poll after a crash finds it and does not post it again.
"""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property

from temporalio import activity

from activities.follow.conflicts import with_conflicts
from activities.runtime.operator_limits import checked_run
from activities.runtime.this_worker import this_worker
from activities.step.host_affinity import require_repository
from nightcrew.core.approvals.requests import new_request, withdrawn
from nightcrew.core.errors import JournalAway, Problem
from nightcrew.core.names import branch_name
from nightcrew.core.planning import following as rules
from nightcrew.core.redaction import Secrets
from nightcrew.core.state import events as e
from nightcrew.core.state.following import PullState
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip
from nightcrew.core.values import TolerantValue
from nightcrew.forge.errors import Denied, Outage, RateLimited
from nightcrew.forge.feedback import PullReader, ended_state
from nightcrew.forge.protocol import Forge, Pull
from nightcrew.forge.pull_requests import unmerged_predecessors
from nightcrew.forge.registry import open_forge
from nightcrew.forge.reviews import is_own_reply, reply_mark
from nightcrew.journal.attempts import record_all_pending_events
from nightcrew.views.report.following import reply_body
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.secrets import secrets_of

_log = logging.getLogger(__name__)
_one_at_a_time = defaultdict[str, threading.Lock](threading.Lock)
"""For each run. An attempt that Temporal has given up on may still be posting a reply."""


class Poll(TolerantValue):
    run: str
    last: float = 0
    """When the last poll that worked began."""
    failures: int = 0
    """In a row, since then."""


class PollResult(TolerantValue):
    next: Poll
    wait: float = 0
    news: bool = False
    """Something was recorded, or there is nothing to poll, so `Run` must plan again."""


@activity.defn(name="poll_pull_requests")
async def poll_pull_requests(poll: Poll) -> PollResult:
    def attempt() -> PollResult:
        with _one_at_a_time[poll.run]:
            return _Attempt(poll).result()

    return await asyncio.to_thread(attempt)


class _Attempt:
    def __init__(self, poll: Poll) -> None:
        self._poll, self._now = poll, this_worker().journal.now()
        self._run, self._news = checked_run(poll.run), False

    def result(self) -> PollResult:
        poll, settings = self._poll, self._run.settings.follow
        if settings is None:
            return PollResult(next=poll, news=True)
        require_repository(self._run)
        try:
            self._poll_all()
        except RateLimited as limit:
            return PollResult(next=poll, wait=limit.seconds + 1, news=self._news)
        except JournalAway:
            raise
        except Exception as error:  # Left to Temporal, it would be retried fast and unseen.
            if not isinstance(error, Problem | GitError | OSError):
                _log.exception("A poll of run %s failed", poll.run)
            return self._failed(error, settings.every)
        self._record(lambda run: rules.timed_out(run, self._now))
        upcoming = [rules.next_poll(self._run, t, self._now) for t in rules.to_poll(self._run)]
        wait = max(min(upcoming, default=0) - this_worker().journal.now(), settings.every / 10)
        news = self._news or not upcoming
        return PollResult(next=Poll(run=poll.run, last=self._now), wait=wait, news=news)

    def _failed(self, error: Exception, every: float) -> PollResult:
        """The polls go on, slowly, so a request about an outage is withdrawn when that ends."""
        failures = self._poll.failures + 1
        if isinstance(error, Denied) or failures >= self._run.settings.retry.attempts:
            summary = clip(
                self._secrets.redact(f"Pull requests cannot be followed. {error}"), 1_500
            )
            self._record(lambda run: rules.timed_out(run, self._now) or _ask_once(run, summary))
        wait = every * (rules.SLOWEST if rules.polling_request(self._run) else 1)
        return PollResult(next=self._poll.but(failures=failures), wait=wait, news=self._news)

    def _poll_all(self) -> None:
        """One pull request that cannot be read holds up no other."""
        run, last, errors = self._run, self._poll.last, list[Exception]()
        due = [t.id for t in rules.to_poll(run) if rules.next_poll(run, t, last) <= self._now]
        if not due:
            return
        with open_forge(run.settings.forge, self._variables) as forge:
            tip_of = cache(forge.tip)
            tip_of(run.pins.pull_base)  # With a bad token, this is the only request.
            for id in due:
                try:
                    self._poll_one(forge, tip_of, id)
                except (Outage, RateLimited, JournalAway):
                    raise
                except (Problem, GitError) as error:
                    errors.append(error)
        if errors:
            raise errors[0]
        self._record(lambda run: withdrawn(rules.polling_request(run), "the forge answers again"))

    def _poll_one(self, forge: Forge, tip_of: Callable[[str], str | None], id: str) -> None:
        if not (task := self._current(id)) or not task.delivery.pull_request:
            return None
        pull = forge.pull(task.delivery.pull_request.number)
        if not pull.is_open:
            seen = task.following.seen or PullState(head=pull.commit, base=pull.base)
            is_over = pull.merged or seen.closing
            return self._see(task, ended_state(pull) if is_over else seen.but(closing=True))
        if target := self._new_target(forge, task, pull):
            forge.edit(pull.number, None, target)
            pull = forge.pull(pull.number)
        reader = PullReader(forge, task, pull, tip_of(pull.base), lambda t: self._secrets.redact(t))
        self._see(task, with_conflicts(self._run, task, reader.state(), reader.base_tip))
        for number in rules.owed_replies(task):
            self._reply(forge, reader, number)
        if (now := self._current(id)) and now.following.since == task.following.since:
            reader.task = now
            self._revise(reader)
        return None

    def _current(self, id: str) -> Task | None:
        """The task as it is now, unless it is no longer to be followed. Ask before each write."""
        run = self._run = this_worker().journal.run(self._run.id)
        return task if run.is_following(task := run.tasks[id]) and not run.paused else None

    def _see(self, task: Task, pull: PullState) -> None:
        def events(run: Run) -> list[e.Event]:
            now = run.tasks[task.id].following
            # A revision that was published meanwhile makes this poll stale.
            fresh = now.active and now.since == task.following.since and now.seen != pull
            return [e.PullSeen(task=task.id, pull=pull)] if fresh else []

        self._record(events)

    def _new_target(self, forge: Forge, task: Task, pull: Pull) -> str | None:
        """Set if it targets the branch of a task whose own pull request has been merged."""
        run = self._run
        lower = next((t for t in run.backlog if branch_name(run.id, t.id) == pull.base), None)
        below = lower and lower.delivery.pull_request
        if not (below and forge.pull(below.number).merged):
            return None
        left = unmerged_predecessors(forge, run, task)
        return branch_name(run.id, left[0].id) if len(left) == 1 else run.pins.pull_base

    def _reply(self, forge: Forge, reader: PullReader, number: int) -> None:
        task = self._current(reader.task.id)
        if not task or number not in rules.owed_replies(task):
            return
        thread, mark = (
            task.following.threads[number - 1].thread,
            reply_mark(self._run, task, number),
        )
        posted = any(is_own_reply(c) and mark in c.body for c in reader.comments)
        if not posted and any(comment.thread == thread for comment in reader.comments):
            body = reply_body(self._run, task, number, self._secrets.redact)
            forge.reply(reader.pull.number, thread, f"{body}\n\n{mark}")
        self._record(lambda _: [e.ReplyPosted(task=task.id, thread=number)])

    def _revise(self, reader: PullReader) -> None:
        run, task = self._run, reader.task
        if not (task.following.seen and rules.is_ripe(run, task, self._now)):
            return
        if task.following.rounds >= rules.rounds_allowed(run, task):
            self._record(lambda run: rules.ask_for_rounds(run, run.tasks[task.id]))
        elif feedback := reader.feedback(task.following.seen, rules.due(run, task)):
            taken = e.FeedbackTaken(task=task.id, feedback=feedback)
            self._record(lambda run: [taken] if run.tasks[task.id] == task else [])

    def _record(self, events: Callable[[Run], Sequence[e.Event]]) -> None:
        """Most polls find nothing, and then take no write lock."""
        if not events(self._run):
            return
        with this_worker().journal.write() as tx:
            run = tx.run(self._run.id)
            if due := [] if run.paused else events(run):
                tx.append(run.id, due)
            self._run, self._news = record_all_pending_events(tx, run.id), True

    @cached_property
    def _variables(self) -> dict[str, str]:
        return this_worker().variables(self._run.id)

    @cached_property
    def _secrets(self) -> Secrets:
        return secrets_of(self._run.pins, self._variables)


def _ask_once(run: Run, summary: str) -> list[e.Event]:
    """A pull request that could not be opened may have asked already."""
    if not run.open_pulls or any(
        r.subject in (rules.FOLLOWING, rules.OPENING) for r in run.open_requests
    ):
        return []
    return [new_request(run, "provider", None, rules.FOLLOWING, summary)]
