"""The part of the fold that counts what a task has used of its limits."""

from nightcrew.core.fold.lifecycle import is_requeued, next_phase
from nightcrew.core.state import events as e
from nightcrew.core.state.task import LimitUsage, Phase, Task


def apply(task: Task, event: e.TaskEvent) -> LimitUsage:
    usage, rounds = task.usage, len(task.checks.rounds)
    if is_requeued(task, event):
        return fresh(task, next_phase(task, event))
    if isinstance(event, e.BatchTested):  # That time is the whole queue's.
        return usage
    if isinstance(event, e.StepFact) and event.spend.time:
        usage = usage.but(seconds=usage.seconds + event.spend.time)
    match event:
        case e.StepFailed():
            return usage.but(retries=usage.retries + event.counted)
        case e.Tested():
            timed_out = event.result.outcome == "timed_out"
            return usage.but(test_timeouts=usage.test_timeouts + 1 if timed_out else 0)
        case e.Rebased() if event.change:
            return usage.but(first_round=rounds - 1, rebases=usage.rebases + 1)
        case e.Rebased():
            return usage.but(first_round=rounds, rebases=0)
        case e.LeftBehind():
            return usage.but(rebases=0)
        case e.TaskReopened():
            return usage.but(first_round=rounds, test_timeouts=0, rebases=0, conclusions=0)
        case e.Concluded():
            return usage.but(conclusions=usage.conclusions + 1)
        case e.TaskWarned(detector="polish"):
            return usage.but(polish_warned_at=rounds)
        case _:
            return usage


def fresh(task: Task, phase: Phase) -> LimitUsage:
    """A submission that is still to be judged counts as the first round."""
    return LimitUsage(first_round=len(task.checks.rounds) - (phase in ("testing", "reviewing")))
