"""Which accepted changes need a person's approval, and the request that asks for it."""

from nightcrew.core.approvals.requests import block, new_request
from nightcrew.core.review.caveats import caveats_of, guesses_of
from nightcrew.core.state.events import Event, RequestKind, StepKind
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line


def gated_paths(run: Run, task: Task) -> list[str]:
    return run.settings.gated(task.checks.rounds[-1].change.files)


def needed_approval(run: Run, task: Task) -> RequestKind | None:
    """What a person must approve before the change goes any further.

    A branch can be deleted, so it needs no approval. One that changes `gate.paths` does, since CI
    may act on it as soon as it exists. So does one that a pull request already shows.
    """
    round, final = task.checks.rounds[-1], _final_approval(run, task)
    undecided = round.tampering and task.delivery.excused != round.change.patch_id
    if undecided and not (round.declared and final):  # Or else one card serves for both.
        return "tests"
    shown = final == "pull-request" and task.delivery.pull_request
    return final if gated_paths(run, task) or task.written or shown else None


def _final_approval(run: Run, task: Task) -> RequestKind | None:
    """The one that the settings ask of this change, now or once its branch is written."""
    settings = run.settings
    if task.approved:
        return None
    if settings.deliver == "merge":
        return "merge"
    if settings.deliver == "pull-request" and settings.gate.pull_requests:
        return "pull-request"
    return "paths" if gated_paths(run, task) else None


def next_delivery(run: Run, task: Task) -> StepKind | None:
    """None while the change waits at the gate."""
    if needed_approval(run, task):
        return None
    if task.delivery.tests_batch:
        return "test"
    if not task.written or run.settings.deliver == "branch":
        return "deliver"
    return "merge" if run.settings.deliver == "merge" else "propose"


def ask_at_gate(run: Run, task: Task) -> list[Event]:
    if not (about := needed_approval(run, task)) or not task.files.start:
        return []
    round, flags = task.checks.rounds[-1], caveats_of(task)
    for id in task.spec.after:
        flags += tuple(f"Of {id}, which it follows: {guess}" for guess in guesses_of(run.tasks[id]))
    if gated := gated_paths(run, task):
        flags += (f"It changes gated paths: {one_line(', '.join(gated), 1_000)}",)
    if not task.following.in_hand and (earlier := _superseded_approval(run, task)):
        flags += (f"This is not the change that was approved in request {earlier}.",)
    pull = task.delivery.pull_request
    publish = f"Update pull request #{pull.number} of" if pull else "Open a draft pull request for"
    asked = {
        "merge": f"Merge {task.id} into {run.pins.base}",
        "pull-request": f"{publish} {task.id}",
        "paths": f"Write the branch of {task.id}, which changes gated paths",
        "tests": f"Let {task.id} alter, remove or skip existing {round.guards}",
    }
    summary = f"{asked[about]}: {one_line(round.subject)}"
    request = new_request(run, about, task.id, f"gate:{task.id}", summary, round.change.diff)
    feedback = tuple(item.but(text="") for item in task.following.in_hand)
    request = request.but(round=round, commit=task.files.start.commit, feedback=feedback)
    return block(run, task, request.but(flags=flags))


def _superseded_approval(run: Run, task: Task) -> str | None:
    """The task's last request at the gate, if a person approved another diff in it."""
    for request in reversed(run.requests.values()):
        if request.opened.task == task.id and (round := request.opened.round):
            approved = request.closed and request.closed.answer == "approved"
            differs = round.change.diff != task.checks.rounds[-1].change.diff
            return request.opened.id if approved and differs else None
    return None
