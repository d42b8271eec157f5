"""What a person's word changes. The CLI, signals and updates all come here, so they agree."""

from itertools import count

from nightcrew.core.approvals.commands import (
    Add,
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
from nightcrew.core.approvals.requests import answer_detail, withdrawn
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.budgets import suggested_top_up
from nightcrew.core.names import task_id_for
from nightcrew.core.planning.dependencies import failed_predecessor
from nightcrew.core.settings import MAX_TASKS, Allowance, TaskSettings
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line, suggest


def decide(run: Run, word: Command) -> list[e.Event]:
    """What the word changes. Raises `BadInput` with the reason if it cannot be acted on."""
    if word.key in run.keys:
        raise BadInput(f"A word with the key `{word.key}` was heard before.")
    match word:
        case Pause():
            _check_unfinished(run)
            return [] if run.paused else [e.RunPaused(reason=f"paused by {word.by or 'a signal'}")]
        case Resume():
            _check_unfinished(run)
            # The waiting tasks try again, and ask anew if the cause still stands.
            passing = [r for r in run.open_requests if r.about in ("budget", "provider")]
            return [e.RunResumed(), *withdrawn(passing, "the run was resumed", word.by)]
        case Stop():
            _check_unfinished(run)
            return [e.RunStopped(reason=f"stopped by {word.by or 'a signal'}")]
        case Steer():
            return [e.Steered(task=find_in_backlog(run, word.task).id, message=word.message)]
        case Add():
            return _add(run, word)
        case Drop():
            return _drop(find_task(run, word.task), word)
        case Retry():
            return _retry(run, word)
        case TopUp():
            if word.request:
                return _grant(_open_request(run, word.request), word.amount, word)
            _check_unfinished(run)
            return _top_up(run, word.amount, word)
        case Approve():
            return _approve(_open_request(run, word.request), word)
        case Reject():
            return _reject(run, _open_request(run, word.request), word)


def find_task(run: Run, name: str) -> Task:
    if name not in run.tasks:
        raise BadInput(f"Run {run.id} has no task `{one_line(name)}`. {suggest(name, run.tasks)}")
    return run.tasks[name]


def find_in_backlog(run: Run, name: str) -> Task:
    if (task := find_task(run, name)).writes_tests:
        raise BadInput(f"{name} is a tester, which goes by the brief alone. Name {task.spec.id}.")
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


def _add(run: Run, word: Add) -> list[e.Event]:
    if len(run.backlog) >= MAX_TASKS:
        raise BadInput(f"Run {run.id} has {MAX_TASKS:,} tasks, which is the limit.")
    taken, stem = {id.lower() for id in run.tasks}, task_id_for(word.brief)
    if word.id and word.id.lower() in taken:
        raise BadInput(f"Run {run.id} has a task `{word.id}` already.")
    ids = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
    id = word.id or next(id for id in ids if id not in taken)
    after = tuple(find_in_backlog(run, name).id for name in word.after)
    return [e.TaskAdded(spec=TaskSettings(id=id, brief=word.brief, after=after))]


def _drop(task: Task, word: Drop) -> list[e.Event]:
    if task.status in ("done", "skipped"):
        raise BadInput(f"Task {task.id} is {task.status}, so there is nothing to drop.")
    if task.mid_delivery:
        raise BadInput(f"Task {task.id} is being delivered, which may already have happened.")
    return [e.TaskDropped(task=task.id, reason=f"Dropped by {word.by or 'a signal'}.")]


def _retry(run: Run, word: Retry) -> list[e.Event]:
    stuck = [effect.spec.name for effect in run.effects if effect.result in ("failed", "declined")]
    if word.task in stuck:
        if any(effect.stage not in ("idle", "asked") for effect in run.effects):
            raise BadInput("An undo is under way or in doubt. Let it end, or answer it, first.")
        undos = [request for request in run.open_requests if request.about == "undo"]
        return [*withdrawn(undos, f"{word.task} is tried again", word.by), e.EffectsRetried()]
    if word.task not in run.tasks and word.task in (spec.name for spec in run.settings.effects):
        others = f" Name {stuck[0]}, which brings the others back too." if stuck else ""
        raise BadInput(f"Effect {word.task} has neither failed nor been declined.{others}")
    task = find_in_backlog(run, word.task)
    if task.status not in ("shelved", "skipped"):
        raise BadInput(f"Task {task.id} is {task.status}; only a shelved task can be retried.")
    if failed := failed_predecessor(run, task):
        follows = "it comes back with that one" if task.skipped_for else "then this one"
        raise BadInput(
            f"Task {task.id} is after {failed.id}, which is {failed.status}. "
            f"Retry {failed.id} first; {follows}."
        )
    # A tester that was only stopped with its task comes back by itself.
    tester = run.tester_of(task)
    if tester and tester.status == "shelved" and not task.checks.test_runs:
        return [e.TaskRetried(task=task.id), e.TaskRetried(task=tester.id)]
    return [e.TaskRetried(task=task.id)]


def _top_up(run: Run, amount: Allowance, word: Command) -> list[e.Event]:
    """Raise the run's budget, and each narrower or wider one that has run out of the same."""
    asking = [request for request in run.open_requests if request.about == "budget"]
    helped = [request for request in asking if _helps(amount, request)]
    if asking and not helped:
        raise BadInput(f"That would not help. {asking[0].summary}")
    accounts = dict.fromkeys(["run", *(request.subject for request in helped)])
    return [
        *(e.ToppedUp(account=account, amount=amount) for account in accounts),
        *(_approved(request, word) for request in helped),
    ]


def _helps(amount: Allowance, request: e.RequestOpened) -> bool:
    return any(amount.given.get(short.measure) for short in request.shortfalls)


def _grant(request: e.RequestOpened, amount: Allowance, word: Command) -> list[e.Event]:
    """Raise the one budget that the request names, and answer no other request."""
    if request.about != "budget":
        raise BadInput(f"Request {request.id} does not ask for a top-up: {request.summary}")
    if not _helps(amount, request):
        raise BadInput(f"That would not help. {request.summary}")
    return [e.ToppedUp(account=request.subject, amount=amount), _approved(request, word)]


def _approved(request: e.RequestOpened, word: Command) -> e.RequestClosed:
    return e.RequestClosed(id=request.id, answer="approved", by=word.by)


def _approve(request: e.RequestOpened, word: Approve) -> list[e.Event]:
    if request.about == "budget":
        return _grant(request, suggested_top_up(request.shortfalls), word)
    return [_approved(request, word)]


def _reject(run: Run, request: e.RequestOpened, word: Reject) -> list[e.Event]:
    closed = e.RequestClosed(
        id=request.id, answer="rejected", by=word.by, reason=word.reason, final=word.final
    )
    waiting = [task.id for task in run.tasks.values() if task.request == request.id]
    match request.about:
        case "budget" | "provider":
            reason = f"{request.summary} {word.by} declined to go on: {word.reason}"
            return [closed, *(e.TaskDeclined(task=task, reason=reason) for task in waiting)]
        case "merge" | "pull-request" | "paths" | "tests" | "tool" if word.final:
            reason = f"Rejected for good by {word.by}: {word.reason}"
            return [closed, e.TaskShelved(task=waiting[0], reason=reason)]
        case "merge" | "pull-request" | "paths" | "tests":
            return [closed, e.Steered(task=waiting[0], message=word.reason, rejection=True)]
        case "effect" | "undo" | "in-doubt" | "tool":
            return [closed]
