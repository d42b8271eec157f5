"""Which submission matches a task's files. Test results, reviews and flags apply only to it."""

from nightcrew.core.names import PARTIAL_SUFFIX
from nightcrew.core.state.evidence import Round
from nightcrew.core.state.task import Task


def current_submission(task: Task) -> Round | None:
    """The last one, unless the task's change has become another since."""
    if not task.checks.rounds or not task.files.start or task.checks.conclusion:
        return None
    last = task.checks.rounds[-1]
    # Once merged and steered, it has the files that it submitted, but they are its base now.
    unchanged = last.change.snapshot == task.files.snapshot != task.files.start.snapshot
    return last if task.accepted or unchanged else None


def branch_is_current(task: Task) -> bool:
    """Whether its branch holds its change as that stands."""
    if task.delivery.branch and task.delivery.branch.endswith(PARTIAL_SUFFIX):
        return task.ended
    return task.status == "done" or bool(task.delivery.on_branch and current_submission(task))
