"""Which of a run's branches belong to which task, and who still needs one."""

import re
from collections.abc import Iterable

from nightcrew.core.names import PARTIAL_SUFFIX, branch_name
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task

_PARTIAL = re.compile(rf"(\.[0-9a-f]{{8}})?{re.escape(PARTIAL_SUFFIX)}$")


def owner_of(run: Run, branch: str) -> Task | None:
    if not branch.startswith(folder := branch_name(run.id, "")):
        return None
    name = branch.removeprefix(folder)
    return run.tasks.get(name.removesuffix(PARTIAL_SUFFIX)) or run.tasks.get(_PARTIAL.sub("", name))


def why_needed(run: Run, task: Task, branch: str, runs: Iterable[Run]) -> str | None:
    """`runs` are all those in the same repository."""
    if task.steering.pending or any(request.task == task.id for request in run.open_requests):
        return "Its task has a question or a message open, and may be revised."
    for later in filter(_is_unfinished, run.backlog):
        if task.id in later.spec.after or task.id in later.follows:
            return f"Task {later.id} is after it, and is {later.status}."
    for other in runs:
        built_on = branch in (other.pins.base, other.pins.pull_base)
        if built_on and any(map(_is_unfinished, other.backlog)):
            return f"It is the base of run {other.id}, which has unfinished tasks."
    return None


def _is_unfinished(task: Task) -> bool:
    return not (task.succeeded or task.was_dropped)
