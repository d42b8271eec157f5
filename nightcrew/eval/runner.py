"""Runs each eval task as an ordinary run, and then runs its hidden tests."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.limits.spend import Spend
from nightcrew.core.planning.plans import is_idle
from nightcrew.core.state.run import Run
from nightcrew.doctor.preflight import preflight
from nightcrew.eval.budget import EvalBudget
from nightcrew.eval.cases import Case
from nightcrew.eval.hidden_tests import tail, workspaces_for
from nightcrew.eval.judgement import (
    Judgement,
    is_ready_to_score,
    judge_unfinished,
    provider_failure,
)
from nightcrew.eval.results import TaskResult
from nightcrew.host.files import remove_tree
from nightcrew.host.home import Home
from nightcrew.intake.commands import submit_command
from nightcrew.intake.new_run import record_start
from nightcrew.service.embedded import control
from nightcrew.service.session import BaseSession
from nightcrew.views.status import spend_as_shown, view_spend
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.setup.recipe import SetupFailed

_POLL = 0.2
_WAKE_AGAIN = 60
_STOP_WAIT = 15


def try_on_base(home: Home, case: Case, warn: Callable[[str], None]) -> str | None:
    """What is wrong with the eval task itself, if anything. It costs no model call."""
    try:
        for warning in preflight(case.pins, os.environ):
            warn(f"{case.id}: {warning}")
        workspaces = workspaces_for(home, case.pins, os.environ)
        ran = case.hidden.run(workspaces, max(case.pins.settings.timeouts.test), None, ())
    except SetupFailed as failed:
        return f"`setup` {failed.finished.ending}.\n{tail(failed.finished)}".strip()
    except (BadInput, GitError) as error:
        return str(error)
    if ran.end == 0:
        commit = case.pins.commit[:10]
        return f"its hidden tests already pass on {commit}, so they cannot show that it was done."
    if ran.end in (126, 127):  # Not certain, since writing that program may be the task.
        warn(f"{case.id}: `hidden.test` could not start on the base commit. {tail(ran)}")
    return None


class EvalRunner:
    def __init__(
        self, session: BaseSession, cases: Sequence[Case], on_result: Callable[[TaskResult], None]
    ) -> None:
        settings = cases[0].pins.settings
        self._session, self._cases, self._on_result = session, cases, on_result
        self._budget = EvalBudget(settings.budget, len(cases))
        self._concurrency = settings.limits.concurrency
        self._waiting = deque(cases)
        self._working: list[Case] = []
        self._results: dict[str, TaskResult] = {}
        self._halted: str | None = None
        """Why no more can be measured."""

    def results(self) -> list[TaskResult]:
        limit, began = self._budget.total("time"), time.monotonic()
        woken = began
        while (self._waiting or self._working) and not self._halted:
            try:
                self._start_what_fits()
                if time.monotonic() - woken > _WAKE_AGAIN:  # This restarts a service that has died.
                    woken = time.monotonic()
                    for case in self._working:
                        self._session.wake(case.id)
            except Unavailable as error:
                self._halted = str(error)
            time.sleep(_POLL)
            for case in list(self._working):
                self._poll(case)
            if time.monotonic() - began > limit:
                self._halted = f"The eval's {format_duration(limit)} have passed (budget.time)."
            self._halted = self._halted or control.service_failure(self._session.home)
        self._stop_all()
        return [self._results[case.id] for case in self._cases]

    def _start_what_fits(self) -> None:
        while self._waiting and len(self._working) < self._concurrency:
            if (budget := self._budget.grant(self._waiting[0].id)) is None:
                self._halted = None if self._working else "The eval's budget has run out."
                return
            case = self._waiting.popleft()
            case = case.with_settings(case.pins.settings.but(budget=budget))
            with self._session.journal.write() as tx:
                record_start(tx, case.id, case.pinned)
            self._working.append(case)
            self._session.wake(case.id, path=True)

    def _poll(self, case: Case) -> None:
        journal = self._session.journal
        run = journal.run(case.id)
        if failure := provider_failure(run, journal.records(run.id)):
            self._halted = failure
        elif is_idle(run):
            self._finish(case, run)

    def _finish(self, case: Case, run: Run, judgement: Judgement | None = None) -> None:
        self._working.remove(case)
        cut = self._budget.settle(case.id, run.spent)
        if is_ready_to_score(run):
            judgement = self._run_hidden_tests(case, run)
        judgement = judgement or judge_unfinished(run, self._session.journal.records(run.id), cut)
        remove_tree(self._session.home.folder("hidden") / case.id)
        self._record(case, judgement, run)

    def _run_hidden_tests(self, case: Case, run: Run) -> Judgement:
        task, session = run.tasks[case.id], self._session
        packs = [session.journal.blob(pack) for pack in task.files.packs]
        limit, snapshot = max(run.settings.timeouts.test), task.checks.rounds[-1].change.snapshot
        try:
            workspaces = workspaces_for(session.home, run.pins, os.environ)
            ran = case.hidden.run(workspaces, limit, snapshot, packs)
        except BadInput as error:  # They unpacked on the base, so the change is at fault.
            judgement = Judgement("failed", str(error))
        except (SetupFailed, GitError, OSError, Unavailable) as error:
            why = tail(error.finished) if isinstance(error, SetupFailed) else error
            judgement = Judgement("unmeasured", f"Its hidden tests could not be set up: {why}")
        else:
            if ran.end == 0:
                return Judgement("passed")
            reason = f"It was reported done, but the hidden test command {ran.ending}."
            judgement = Judgement("failed", reason, tail(ran))
        full = session.home.disk_full()
        return Judgement("unmeasured", full) if full else judgement

    def _stop_all(self) -> None:
        journal, deadline = self._session.journal, time.monotonic() + _STOP_WAIT
        for case in self._working:
            with suppress(BadInput):  # It has just ended by itself.
                submit_command(self._session, case.id, "stop", {"by": "the eval"})
        for case in list(self._working):
            # A call that is cut short is billed once its attempt has ended.
            while journal.run(case.id).mid_step and time.monotonic() < deadline:
                time.sleep(_POLL)
            self._finish(case, journal.run(case.id), Judgement("unmeasured", self._halted))
        for case in self._waiting:
            self._record(case, Judgement("unmeasured", f"Not started. {self._halted}"), None)

    def _record(self, case: Case, judgement: Judgement, run: Run | None) -> None:
        self._results[case.id] = result = TaskResult(
            id=case.id,
            fingerprint=case.fingerprint,
            outcome=judgement.outcome,
            reason=judgement.reason,
            output=judgement.output,
            spent=view_spend(run, run.spent) if run else spend_as_shown(Spend(), known=True),
        )
        self._on_result(result)
