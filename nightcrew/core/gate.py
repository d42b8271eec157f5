"""Which accepted changes need a person's word, and the request that asks for it."""

from nightcrew.core.events import Event, StepKind
from nightcrew.core.requests import block, new_request
from nightcrew.core.state import Run, Task
from nightcrew.core.text import one_line


def gated_paths(run: Run, task: Task) -> list[str]:
    return run.settings.gate.among(task.rounds[-1].change.files)


def next_delivery(run: Run, task: Task) -> StepKind | None:
    """None while the change stands at the gate.

    A branch can be deleted, so it is written unasked. One that changes `gate.paths` is not: CI
    may act on it as soon as it exists.
    """
    to_merge = run.settings.deliver == "merge"
    if to_merge and task.on_branch == task.rounds[-1].change.patch_id:
        return "merge" if task.approved else None
    return "deliver" if task.approved or not gated_paths(run, task) else None


def ask_at_gate(run: Run, task: Task) -> list[Event]:
    if next_delivery(run, task) or not task.start:
        return []
    round, base = task.rounds[-1], run.pins.base
    subject, gated = one_line(round.summary.strip().partition("\n")[0]), gated_paths(run, task)
    flags = task.flags
    if gated:
        flags += (f"It changes gated paths: {one_line(', '.join(gated), 1_000)}",)
    if earlier := _superseded_approval(run, task):
        flags += (f"This is not the change that was approved in request {earlier}.",)
    if run.settings.deliver == "merge":
        summary = f"Merge {task.id} into {base}: {subject}"
        request = new_request(run, "merge", task.id, f"gate:{task.id}", summary, round.change.diff)
    else:
        summary = f"Write the branch of {task.id}, which changes gated paths: {subject}"
        request = new_request(run, "paths", task.id, f"gate:{task.id}", summary, round.change.diff)
    return block(run, task, request.but(round=round, commit=task.start.commit, flags=flags))


def _superseded_approval(run: Run, task: Task) -> str | None:
    """The task's last request at the gate, if a person approved another diff in it."""
    for request in reversed(run.requests.values()):
        if request.opened.task == task.id and (round := request.opened.round):
            approved = request.closed and request.closed.answer == "approved"
            differs = round.change.diff != task.rounds[-1].change.diff
            return request.opened.id if approved and differs else None
    return None
