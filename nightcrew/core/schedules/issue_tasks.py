"""The tasks that issues became, and when a watch drops one or continues it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nightcrew.core.schedules.chores import status_in_words
from nightcrew.core.schedules.task_selection import active_run
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.state.events import CommandRecorded, Record
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task

VIA = "schedule"
UNLABELLED, CLOSED, DELETED = "lost its label", "was closed", "was deleted"


@dataclass(frozen=True)
class IssueTask:
    """The little that a look needs, since that of every run stays in memory."""

    run: str
    task: str
    number: int
    url: str
    tracker: tuple[str, str]
    labels: tuple[str, ...]
    """Those of the watch that took it, if one did."""
    state: str
    blocks: str | None = None
    """The schedule that can start no run, since this one is at work."""
    pull: int | None = None
    done: bool = False
    droppable: bool = False
    relabel_after: float | None = None
    """Set if a watch dropped it. A label that a writer sets after this time continues it."""

    def why_dropped(self, gone: str | None, pull_is_open: bool, merged: bool) -> str | None:
        """`gone` is what became of the issue. A merge closes it too, and is no change of mind."""
        return None if merged or (self.done and not pull_is_open) else gone


def tracker_of(forge: ForgeSettings) -> tuple[str, str]:
    return forge.api_url.lower(), (forge.repository or "").lower()


def dropper(watch: str, gone: str) -> str:
    """Who drops a task, and why, for the audit."""
    return f"watch {watch}, as the issue {gone}"


def issue_tasks(run: Run, commands: Sequence[Record]) -> Iterator[IssueTask]:
    backlog, blocks = run.pins.backlog, run.schedule if active_run([run]) else None
    for task in () if run.fork else run.backlog:
        if not (issue := task.spec.issue):
            continue
        relabel_after, overruled = _last_drop(task, commands)
        paused = f", which is {run.status}" if run.paused and not task.ended else ""
        pull = task.delivery.pull_request
        yield IssueTask(
            run=run.id,
            task=task.id,
            number=issue.number,
            url=issue.url,
            tracker=tracker_of(run.settings.forge),
            labels=backlog.labels if backlog and backlog.watched else (),
            state=f"It is {status_in_words(task)} in run {run.id}{paused}.",
            blocks=blocks,
            pull=pull.number if pull else None,
            done=task.succeeded,
            droppable=_is_open_work(run, task) and not (run.pruned or overruled),
            relabel_after=relabel_after if task.status == "skipped" and not run.pruned else None,
        )


def _is_open_work(run: Run, task: Task) -> bool:
    if task.succeeded:
        return run.is_following(task)
    return not (task.status == "skipped" or task.dropped or task.delivery.merged)


def _last_drop(task: Task, commands: Sequence[Record]) -> tuple[float | None, bool]:
    """`relabel_after`, and whether a person has since brought back what a watch dropped."""
    relabel_after, overruled = None, False
    for record in commands:
        command = record.event
        assert isinstance(command, CommandRecorded)
        if not isinstance(command.word, dict) or command.word.get("task") != task.id:
            continue
        by = command.by or ""
        if command.via != VIA:
            relabel_after, overruled = None, overruled or relabel_after is not None
        elif command.name == "drop" and by.startswith("watch "):
            # An issue's author may reopen it, which must not be enough to set work going.
            relabel_after = 0 if by.endswith(UNLABELLED) else record.t
        else:
            relabel_after = None
    return relabel_after, overruled
