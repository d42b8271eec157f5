"""What a watch finds when it compares the labelled issues with the tasks that runs have."""

import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial

from nightcrew.core.errors import BadInput
from nightcrew.core.schedules.issue_tasks import CLOSED, DELETED, UNLABELLED, IssueTask, tracker_of
from nightcrew.core.schedules.schedule import Schedule, Sighting
from nightcrew.core.settings import MAX_SETTINGS_BYTES, MAX_TASKS, TaskSettings
from nightcrew.core.values import digest
from nightcrew.forge.errors import ForgeError, Outage, RateLimited
from nightcrew.forge.protocol import Forge, Issue
from nightcrew.intake.backlog.issues import LabelledIssues, task_id
from nightcrew.intake.settings_file import LoadedSettings

_SETTLING = 10
_AGAIN = "To have it worked, take the label off and put it back."


@dataclass
class Survey:
    schedule: Schedule
    loaded: LoadedSettings
    """With the forge's `repository` filled in."""
    forge: Forge
    settled: dict[Hashable, str] = field(default_factory=dict)
    """What earlier looks decided against, and why. The forge is not asked about those again."""

    blocking_run: str | None = None
    new: list[TaskSettings] = field(default_factory=list)
    relabelled: list[tuple[IssueTask, str]] = field(default_factory=list)
    """Each with who labelled it."""
    unwanted: list[tuple[IssueTask, str]] = field(default_factory=list)
    """Each with what became of its issue."""
    left_out: dict[str, str] = field(default_factory=dict)
    sightings: dict[int, Sighting] = field(default_factory=dict)
    error: ForgeError | None = None
    """Set if it could not ask about some issue. The others were judged all the same."""

    def take(self, tasks: Iterable[IssueTask]) -> "Survey":
        """The `tasks` come newest first."""
        settings, labels = self.loaded.settings.forge, self.schedule.labels
        issues = LabelledIssues(self.forge, str(settings.repository), labels)
        listed = {issue.number: issue for issue in self.forge.labelled(labels)}
        had: dict[int, IssueTask] = {}
        for task in tasks:
            if task.blocks == self.schedule.name:
                self.blocking_run = task.run
            issue = listed.get(task.number)
            if task.tracker == tracker_of(settings) or (issue and issue.url == task.url):
                had.setdefault(task.number, task)
        for number, task in had.items():
            if number not in listed and task.droppable and task.labels == labels:
                self._ask(task, partial(self._check_unlisted, task))
        # An unlisted one stays, or its author could close the issue, rewrite it and reopen it.
        self.sightings = {n: s for n, s in self.schedule.sightings.items() if n not in had}
        for number, issue in listed.items():
            if why := self._why_not(issues, issue, had.get(number)):
                self.left_out[task_id(number)] = why
        self._fit_one_run()
        return self

    def _why_not(self, issues: LabelledIssues, issue: Issue, task: IssueTask | None) -> str:
        # Ask once more when it has settled: a forge's times are coarse, and its events may lag.
        about = (issue, task, self.blocking_run, time.time() - issue.updated > _SETTLING)
        if task is None:
            return self._ask(about, partial(self._check_new, issues, issue))
        if task.relabel_after is None or task.labels != self.schedule.labels:
            return task.state
        return self._ask(about, partial(self._check_relabelled, issues, issue, task))

    def _ask(self, about: Hashable, why_not: Callable[[], str]) -> str:
        try:
            why = self.settled.get(about) or why_not()
        except BadInput as refusal:
            why = str(refusal)
        except ForgeError as error:
            self.error = error
            return str(error)
        if why:
            self.settled[about] = why
        return why

    def _check_new(self, issues: LabelledIssues, issue: Issue) -> str:
        seen = Sighting(labelled=issues.vouch(issue).at, text=digest(issue.title, issue.body))
        first = self.sightings.get(issue.number, seen)
        if first != seen and first.labelled == seen.labelled and not issues.may_write(issue.author):
            return f"It was edited after it was labelled, and its author may not write. {_AGAIN}"
        self.sightings[issue.number] = seen
        if self.blocking_run:
            return f"It waits for run {self.blocking_run}."
        self.new.append(issues.task(issue, seen.labelled))
        return ""

    def _check_relabelled(self, issues: LabelledIssues, issue: Issue, task: IssueTask) -> str:
        labelling = issues.vouch(issue)
        if labelling.at < int(task.relabel_after or 0):  # A forge's times are whole seconds.
            return f"{task.state} {_AGAIN}"
        self.relabelled.append((task, str(labelling.login)))
        return ""

    def _check_unlisted(self, task: IssueTask) -> str:
        # In this order, so that a merge which has closed the issue is always seen.
        gone = self._what_became_of(task.number)
        pull = self.forge.pull(task.pull) if gone and task.pull else None
        if why := task.why_dropped(gone, bool(pull and pull.is_open), bool(pull and pull.merged)):
            self.unwanted.append((task, why))
        return task.state if gone and not why else ""

    def _what_became_of(self, number: int) -> str | None:
        """A list may skip an entry as its pages shift, so only the issue itself can tell."""
        try:
            issue = self.forge.issue(number)
        except (Outage, RateLimited):
            raise
        except ForgeError:  # Either it is gone or the token is, and then this fails too.
            listed = self.forge.labelled(self.schedule.labels)
            return None if any(other.number == number for other in listed) else DELETED
        has = {label.casefold() for label in issue.labels}
        if not issue.is_open:
            return CLOSED
        return None if has >= {label.casefold() for label in self.schedule.labels} else UNLABELLED

    def _fit_one_run(self) -> None:
        room = MAX_SETTINGS_BYTES - len(self.loaded.json.encode())
        for taken, task in enumerate(self.new):
            room -= len(task.model_dump_json().encode())
            if room < 0 or taken == MAX_TASKS:
                later, self.new = self.new[taken:], self.new[:taken]
                self.left_out |= {task.id: "It waits, since one run is full." for task in later}
                return
