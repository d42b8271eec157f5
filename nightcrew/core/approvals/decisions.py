"""The events that a person's command leads to, whether it came by CLI, page, signal or update."""

from graphlib import TopologicalSorter
from itertools import count

from nightcrew.core.approvals.commands import (
    Add,
    AnswerQuestion,
    Approve,
    Command,
    Drop,
    Pause,
    Reject,
    Resume,
    Retry,
    Steer,
    Stop,
    TopUp,
)
from nightcrew.core.approvals.kinds.budget import top_up_request, top_up_run
from nightcrew.core.approvals.kinds.registry import REQUEST_KINDS
from nightcrew.core.approvals.questions import answer_to
from nightcrew.core.approvals.requests import answer_detail, approved, withdrawn
from nightcrew.core.errors import BadInput
from nightcrew.core.names import task_id_for
from nightcrew.core.planning.dependencies import failed_predecessor
from nightcrew.core.settings import MAX_TASKS, TaskSettings
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line, suggest


def decide(run: Run, command: Command) -> list[e.Event]:
    """Raises `BadInput` with the reason if the command cannot be acted on."""
    if command.key in run.keys:
        raise BadInput(f"A command with the key `{command.key}` was already recorded.")
    match command:
        case Pause():
            _check_unfinished(run)
            return (
                [] if run.paused else [e.RunPaused(reason=f"paused by {command.by or 'a signal'}")]
            )
        case Resume():
            _check_unfinished(run)
            stale = [r for r in run.open_requests if REQUEST_KINDS[r.about].withdrawn_on_resume]
            return [e.RunResumed(), *withdrawn(stale, "the run was resumed", command.by)]
        case Stop():
            _check_unfinished(run)
            return [e.RunStopped(reason=f"stopped by {command.by or 'a signal'}")]
        case Steer():
            return [e.Steered(task=find_in_backlog(run, command.task).id, message=command.message)]
        case Add():
            return _add(run, command)
        case Drop():
            return _drop(run, find_task(run, command.task), command)
        case Retry():
            return _retry(run, command.task, command.by) if command.task else _retry_all(run)
        case TopUp():
            if command.request:
                return top_up_request(_open_request(run, command.request), command)
            _check_unfinished(run)
            return top_up_run(run, command)
        case Approve():
            return _approve(run, _open_request(run, command.request), command)
        case Reject():
            return _reject(run, _open_request(run, command.request), command)
        case AnswerQuestion():
            return _answer(_open_request(run, command.request), command)


def find_task(run: Run, name: str) -> Task:
    if name not in run.tasks:
        raise BadInput(f"Run {run.id} has no task `{one_line(name)}`. {suggest(name, run.tasks)}")
    return run.tasks[name]


def find_in_backlog(run: Run, name: str) -> Task:
    if (task := find_task(run, name)).writes_tests:
        raise BadInput(
            f"{name} is a tester, which works from the brief alone. Name {task.spec.id}."
        )
    return task


def _check_unfinished(run: Run) -> None:
    if run.finished:
        raise BadInput(f"Run {run.id} has finished. `retry` takes a task off its shelf.")


def _open_request(run: Run, id: str) -> e.RequestOpened:
    if id not in run.requests:
        raise BadInput(
            f"Run {run.id} has no request `{id}`. `nightcrew inbox` lists the open ones."
        )
    if closed := run.requests[id].closed:
        by = f" by {closed.by}" if closed.by else ""
        why = f": {detail}" if (detail := answer_detail(run.requests[id])) else ""
        state = "is stale: it was" if closed.answer == "withdrawn" else "was already"
        raise BadInput(f"Request {id} {state} {closed.answer}{by}{why}.")
    return run.requests[id].opened


def _approve(run: Run, request: e.RequestOpened, command: Approve) -> list[e.Event]:
    return [*REQUEST_KINDS[request.about].on_approve(run, request), approved(request, command.by)]


def _reject(run: Run, request: e.RequestOpened, command: Reject) -> list[e.Event]:
    closed = e.RequestClosed(
        id=request.id, answer="rejected", by=command.by, reason=command.reason, final=command.final
    )
    return [closed, *REQUEST_KINDS[request.about].on_reject(run, request, command)]


def _answer(request: e.RequestOpened, command: AnswerQuestion) -> list[e.Event]:
    if request.about != "question":
        raise BadInput(f"Request {request.id} is not a question. `approve` or `reject` it.")
    closed = e.RequestClosed(id=request.id, answer="answered", by=command.by, reason=command.text)
    return [closed, answer_to(request, command.text)]


def _add(run: Run, command: Add) -> list[e.Event]:
    if len(run.backlog) >= MAX_TASKS:
        raise BadInput(f"Run {run.id} has {MAX_TASKS:,} tasks, which is the limit.")
    taken, stem = {id.lower() for id in run.tasks}, task_id_for(command.brief)
    if command.id and command.id.lower() in taken:
        raise BadInput(f"Run {run.id} has a task `{command.id}` already.")
    ids = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
    id = command.id or next(id for id in ids if id not in taken)
    after = tuple(find_in_backlog(run, name).id for name in command.after)
    return [e.TaskAdded(spec=TaskSettings(id=id, brief=command.brief, after=after))]


def _drop(run: Run, task: Task, command: Drop) -> list[e.Event]:
    reason = f"Dropped by {command.by or 'a signal'}."
    if task.succeeded and run.is_following(task):
        return [e.FollowingEnded(task=task.id, reason=reason)]
    if task.succeeded or task.status == "skipped":
        raise BadInput(f"Task {task.id} is {task.status}, so there is nothing to drop.")
    if task.mid_delivery:
        raise BadInput(f"Task {task.id} is being delivered, which may already have happened.")
    return [e.TaskDropped(task=task.id, reason=reason)]


def _retry(run: Run, name: str, by: str | None) -> list[e.Event]:
    stuck = [effect.spec.name for effect in run.effects if effect.result in ("failed", "declined")]
    if name in stuck:
        if any(effect.stage not in ("idle", "asked") for effect in run.effects):
            raise BadInput("An undo is under way or in doubt. Let it end, or answer it, first.")
        undos = [request for request in run.open_requests if request.about == "undo"]
        return [*withdrawn(undos, f"{name} is tried again", by), e.EffectsRetried()]
    if name not in run.tasks and name in (spec.name for spec in run.settings.effects):
        others = f" Name {stuck[0]}, which brings the others back too." if stuck else ""
        raise BadInput(f"Effect {name} has neither failed nor been declined.{others}")
    task = find_in_backlog(run, name)
    if task.status not in ("shelved", "skipped"):
        raise BadInput(f"Task {task.id} is {task.status}; only a shelved task can be retried.")
    if failed := failed_predecessor(run, task):
        follows = "it comes back with that one" if task.skipped_for else "then this one"
        raise BadInput(
            f"Task {task.id} is after {failed.id}, which is {failed.status}. "
            f"Retry {failed.id} first; {follows}."
        )
    return _retried(run, task)


def _retry_all(run: Run) -> list[e.Event]:
    """A dropped task stays dropped, and so holds back those that are after it."""
    order = TopologicalSorter({task.id: task.spec.after for task in run.backlog}).static_order()
    held: dict[str, str] = {}
    for task in (run.tasks[id] for id in order):
        if task.was_dropped:
            held[task.id] = task.id
        elif not task.succeeded and (ahead := [id for id in task.spec.after if id in held]):
            held[task.id] = held[ahead[0]]
    shelf = [task for task in run.backlog if task.status == "shelved"]
    if not shelf:
        raise BadInput(
            f"Run {run.id} has no shelved task. Retry a dropped one or an effect by name."
        )
    if not (free := [task for task in shelf if task.id not in held]):
        id = shelf[0].id
        raise BadInput(f"Task {id} is after {held[id]}, which was dropped. Retry {held[id]} first.")
    return [event for task in free for event in _retried(run, task)]


def _retried(run: Run, task: Task) -> list[e.Event]:
    # A tester that was only stopped with its task comes back by itself.
    tester = run.tester_of(task)
    if tester and tester.status == "shelved" and not task.checks.test_runs:
        return [e.TaskRetried(task=task.id), e.TaskRetried(task=tester.id)]
    return [e.TaskRetried(task=task.id)]
