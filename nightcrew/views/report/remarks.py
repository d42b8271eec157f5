"""The report's remarks on what did not go smoothly, such as a retry or a rebase."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import GitId


def remarks_by_task(run: Run, records: Iterable[e.Record]) -> dict[str, str]:
    """The run's own remarks are under the empty id."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    known: dict[str, set[GitId]] = defaultdict(set)
    for record in records:
        original = record.original  # A fork inherits commits, and no remarks.
        task = original.task if isinstance(original, e.TaskFact) else ""
        if remark := _remark(run, record.event, known[task]):
            counts[task][remark] += 1
        known[task] |= _commits_in(original)
    return {
        task: " ".join(f"{what}{f', {n:,} times' if n > 1 else ''}." for what, n in seen.items())
        for task, seen in counts.items()
    }


def _commits_in(event: e.Event) -> set[GitId]:
    """Those whose work the task's files hold after `event`."""
    if isinstance(event, e.Rebased):
        return {event.start.commit, event.tip or event.start.commit}
    return {event.commit} if isinstance(event, e.Prepared | e.Delivered) else set()


def _remark(run: Run, event: e.Event, known_commits: set[GitId]) -> str | None:
    match event:
        case e.StepFailed(fault="lost"):
            return "Took a step again after its worker died"
        case e.StepFailed(fault="outage" | "rate_limit" | "error"):
            return f"An attempt failed ({event.fault.replace('_', ' ')})"
        case e.StepFailed(fault="refused"):
            return f"A call was refused: {event.error.rstrip('.')}"
        case e.StepStarted(fallback=True):
            return f"The {event.role} called the fallback model {event.model}"
        case e.TaskHeld(cause="breaker"):
            return "Waited out an outage while the circuit breaker was open"
        case e.StepFailed(fault="usage_limit"):
            return "Met its subscription's usage limit"
        case e.TaskWarned():
            return f"The {event.role} was warned of a stall ({event.detector})"
        case e.Answered() if not event.message:
            return "A sub-agent stalled, and gave no answer"
        case e.ToolFinished() if event.stopped:
            return f"A command was stopped at the limit on {event.stopped}"
        case e.ToolSent():
            return "Made an approved call to an MCP server"
        case e.LeftBehind():
            return "A task that it follows changed its work"
        case e.Tested() if (found := event.scrutiny) and found.tampering and not found.reason:
            return "A submission got round existing tests" + " or checks" * bool(event.checks)
        case e.Tested() if event.result.outcome == "timed_out":
            return "The tests timed out"
        case e.Rebased() if event.conflicts:
            return "A conflict with newer commits went back to the coder"
        case e.Rebased() if _commits_in(event) - known_commits:
            return "Took in newer commits"
        case e.BatchTested() if event.failure:
            return "A batch that it led failed, and was split"
        case e.Unbatched(refused=True):
            return "A batch that it led was refused, and was split"
        case e.Merged() if _revised_since(run.tasks[event.task], event):
            return f"An earlier version was merged into {run.pins.base} as {event.commit[:10]}"
        case e.Notified() if event.error:
            return f"Not notified: {event.error.rstrip('.')}"
        case e.Compacted():
            return f"The {event.role}'s conversation was compacted"
        case _:
            return None


def _revised_since(task: Task, merge: e.Merged) -> bool:
    return task.status != "done" or task.delivery.merged != merge.commit
