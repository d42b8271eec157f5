"""What a task must do because of those that it is `after`. See also `Run.awaited`."""

from nightcrew.core.manifests import is_manifest
from nightcrew.core.planning.tester import pending_for_tester
from nightcrew.core.state.events import (
    Event,
    FindingPassedOn,
    LeftBehind,
    QuestionAsked,
    TaskRetried,
    TaskSkipped,
)
from nightcrew.core.state.evidence import Question
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task


def failed_predecessor(run: Run, task: Task) -> Task | None:
    return next((t for t in run.followed(task) if t.status in ("shelved", "skipped")), None)


def ancestors(run: Run, task: Task) -> list[str]:
    """Every task that it is `after`, however indirectly. The nearest come first."""
    found: dict[str, None] = {}
    ahead = list(task.spec.after)
    for id in ahead:  # It grows as it is read.
        if id not in found:
            found[id] = None
            ahead += run.tasks[id].spec.after
    return list(found)


def pending_for_dependencies(run: Run, task: Task) -> TaskSkipped | TaskRetried | LeftBehind | None:
    if task.writes_tests:
        return pending_for_tester(run, task)
    failed = failed_predecessor(run, task)
    if task.status == "skipped":
        return TaskRetried(task=task.id) if task.skipped_for and not failed else None
    if failed and not task.ended:
        reason = f"It is after {failed.id}, which is {failed.status}."
        return TaskSkipped(task=task.id, reason=reason, follows=failed.id)
    is_over = task.delivery.merged or (task.following.is_closed and not task.following.by_hand)
    if task.accepted and not is_over and (moved := _moved(run, task)):
        return LeftBehind(task=task.id, reason=f"The work of {', '.join(moved)} has changed.")
    return None


def handed_down(run: Run, task: Task) -> list[Event]:
    """What it needs of the tasks before it, beside their files: findings, and registries."""
    if not task.spec.after or task.delivery.merged or task.status in ("shelved", "skipped"):
        return []
    for id in task.spec.after:
        if (answer := run.tasks[id].answer) and answer != task.findings.get(id):
            return [FindingPassedOn(task=task.id, source=id, text=answer)]
    if task.phase not in ("setup", "syncing") or not task.active or run.awaited(task):
        return []
    asked = {host for question in task.questions for host in question.hosts}
    for other in run.followed(task):
        hosts = tuple(host for host in other.hosts if host not in asked)
        if hosts and _adds_dependencies(run, other):  # Without them its `setup` would fail.
            why = f"It builds on {other.id}, and must install what that one added."
            return [QuestionAsked(task=task.id, question=Question(text=why, hosts=hosts))]
    return []


def _adds_dependencies(run: Run, task: Task) -> bool:
    if not (setup := run.pins.setup) or task.delivery.merged:
        return False
    files = task.checks.rounds[-1].change.files
    return bool(task.follows) or any(is_manifest(path, setup) for path in files)


def _moved(run: Run, task: Task) -> list[str]:
    """The tasks whose work is not what this one stands on, once that work has settled."""
    follows, earlier = task.follows, run.followed(task)
    if not all(other.written for other in earlier):
        return []
    moved = [
        t.id for t in earlier if t.id not in follows or follows[t.id].commit != t.delivery.commit
    ]
    return moved + [id for id in follows if all(id != other.id for other in earlier)]


def unreleased(run: Run, task: Task) -> list[str]:
    """The tasks whose work it stands on, and which the gate has not let out in that form.

    That work is in the history of any branch of this task's, so none may be written.
    """
    return [
        id
        for id, work in task.follows.items()
        if work.patch_id not in run.tasks[id].delivery.released
    ]
