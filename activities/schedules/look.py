"""One look of a watch: drop what is no longer wanted, and start a run for what is new."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain

from activities.runtime import operator_limits
from activities.runtime.this_worker import this_worker
from activities.schedules.launch import Launch
from nightcrew.core.approvals.commands import parse_command
from nightcrew.core.approvals.decisions import decide
from nightcrew.core.errors import BadInput
from nightcrew.core.schedules.issue_tasks import VIA, IssueTask, dropper
from nightcrew.core.schedules.schedule import Schedule, ScheduledRun, after_look
from nightcrew.core.schedules.task_selection import Choice
from nightcrew.core.text import one_line
from nightcrew.forge.registry import open_forge
from nightcrew.journal.commands import record_command
from nightcrew.journal.issue_index import IssueIndex
from nightcrew.journal.schedules import ScheduleStore
from nightcrew.journal.store import Transaction
from nightcrew.schedules.inputs import read_settings, with_tracker
from nightcrew.schedules.survey import Survey
from nightcrew.service.schedule_variables import variables_key

_ASK_AGAIN = 900
_index = cache(IssueIndex)


@lru_cache(maxsize=64)
def _settled(name: str, since: float, period: float) -> dict[Hashable, str]:
    """It expires, since someone may be given write access while their issue stays as it is."""
    return {}


class Look(Launch):
    """It is never late and never repeated, since the next look finds all that it would have."""

    def _obstacle(self, tx: Transaction) -> ScheduledRun | None:
        """A run at work holds back only the new issues."""
        paused = ScheduleStore(tx.connection).schedule(self._name).paused
        return self._prevented(tx) if paused else None

    def _is_late(self, schedule: Schedule, now: float) -> bool:
        return False

    def _start(self, schedule: Schedule, variables: Mapping[str, str]) -> ScheduledRun | None:
        journal, loaded = this_worker().journal, read_settings(schedule)
        key = variables_key(schedule.name)
        operator_limits.check_settings(key, loaded.settings, reads_issues=True)
        loaded, runs = with_tracker(loaded, schedule, variables), _index(journal).by_run()
        settled = _settled(schedule.name, schedule.since, self._due // _ASK_AGAIN)
        if self._by_hand:
            settled.clear()
        with open_forge(loaded.settings.forge, variables) as forge:
            found = Survey(schedule, loaded, forge, settled)
            found.take(chain.from_iterable(runs.values()))
        done, self.blocking_run = self._act_on(found), found.blocking_run
        if found.new:
            return self._begin(schedule, loaded, variables, Choice(found.new, found.left_out), runs)
        result = self._result(outcome="skipped", detail=done or "No issue can start now.")
        if found.error:
            result = result.but(outcome="failed", detail=str(found.error))
        with journal.write() as tx:
            return self._record(tx, result.but(left_out=tuple(found.left_out.items())))

    def _act_on(self, found: Survey) -> str:
        """Returns what it did, in words."""
        done = []
        with this_worker().journal.write() as tx:
            store = ScheduleStore(tx.connection)
            schedule = store.schedule(self._name)
            if found.sightings != schedule.sightings:
                store.save(schedule.but(sightings=found.sightings))
            for task, gone in () if schedule.paused else found.unwanted:
                if self._command(tx, task, "drop", dropper(self._name, gone)):
                    done.append(f"Dropped {task.task}, which {gone}.")
            for task, login in () if schedule.paused else found.relabelled:
                by = f"watch {self._name}, as {one_line(login, 80)} labelled the issue again"
                if self._command(tx, task, "retry", by):
                    done.append(f"Continued {task.task} in run {task.run}.")
        return " ".join(done)

    def _command(self, tx: Transaction, task: IssueTask, name: str, by: str) -> bool:
        """One that would be refused, as during a delivery, is left for the next look."""
        payload = {"task": task.task, "by": by}
        with suppress(BadInput):
            tx.run(task.run).check_unpruned("changed")
            decide(tx.run(task.run), parse_command(name, payload))
            record_command(tx, task.run, name, payload, via=VIA)
            self._changed(tx, task.run)
            return True
        return False

    def _record(self, tx: Transaction, scheduled: ScheduledRun) -> ScheduledRun:
        store = ScheduleStore(tx.connection)
        if schedule := store.find(self._name):
            last = store.last_idle_look(self._name)
            if (kept := after_look(schedule, last, scheduled)) != last:
                if last:
                    store.forget(last)
                store.record(kept)
        return scheduled
