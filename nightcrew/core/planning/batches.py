"""Which approved changes are tested and merged together, and how a failed batch is bisected.

The task at the head of the merge queue leads a batch, in three steps of its own:

    merge  `Batched`      its change and those behind it become commits on the base's tip
    test   `BatchTested`  the last of those commits is checked and tested
    merge  `BatchSent`    for each task, and then one push moves the base to that commit

Each task's own `merge` then finds its commit in the base, and records `Merged`. So a task's next
step follows from its own events, and the base never stands at a commit inside a batch.

A batch blames nobody. One that fails is halved until one change is left, and that is rebased and
tested alone, which is the only way back to a coder.
"""

from nightcrew.core.approvals.gate import needed_approval
from nightcrew.core.planning.pending_events import pending_for_task
from nightcrew.core.planning.plans import merge_queue
from nightcrew.core.state.batches import Batch, BatchedChange, BatchPlace
from nightcrew.core.state.events import BatchSent
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Approval, Task
from nightcrew.core.values import GitId

_LARGEST = 50


def candidates(run: Run, leader: Task) -> list[Task]:
    """The leader and those that may join it, in order. Empty if it may not be batched itself."""
    if not _is_cleared(run, leader):
        return []
    behind = (
        task
        for task in merge_queue(run)
        if task.id != leader.id and _is_cleared(run, task) and not task.mid_delivery
        # One test run must not let a change reach a host that was opened for another.
        if {*task.hosts} == {*leader.hosts}
    )
    return [leader, *behind]


def size_limit(run: Run, leader: Task, tip: GitId) -> int:
    """Half of what is left of the last batch that failed, while that still says something.

    It does while the leader was in it, and until the base moves, since the base may be at fault.
    """
    if not (failed := run.failed_batch):
        return _LARGEST
    suspects = [change for change in failed.changes if not run.tasks[change.task].delivery.merged]
    is_suspect = any(change.task == leader.id and _is_current(run, change) for change in suspects)
    return len(suspects) // 2 if is_suspect or failed.base == tip else _LARGEST


def withdrawn_from(run: Run, batch: Batch, leader: Task) -> list[str]:
    """The tasks of a batch that has passed which may no longer land as they were tested."""
    tested = {result.command for result in leader.delivery.batch_tests}

    def stands(change: BatchedChange) -> bool:
        task = run.tasks[change.task]
        is_tested = run.test_command(task) in tested
        return is_tested and _is_cleared(run, task) and _is_current(run, change)

    return [change.task for change in batch.changes if not stands(change)]


def sending(run: Run, batch: Batch, leader: Task) -> list[BatchSent]:
    """What must be on record before the push, and is not yet."""
    results = {result.command: result for result in leader.delivery.batch_tests}
    places = {
        change.task: BatchPlace(
            base=batch.base,
            commit=change.commit,
            tip=batch.tip,
            others=tuple(id for id in batch.tasks if id != change.task),
            tests=results[run.test_command(run.tasks[change.task])],
        )
        for change in batch.changes
    }
    return [
        BatchSent(task=id, place=place)
        for id, place in places.items()
        if run.tasks[id].delivery.sent_in != place
    ]


def _is_current(run: Run, change: BatchedChange) -> bool:
    approval = Approval(patch_id=change.patch_id, seq=change.approval)
    return run.tasks[change.task].delivery.approval == approval


def _is_cleared(run: Run, task: Task) -> bool:
    """Whether nothing but its turn keeps it from being merged."""
    if not (task.active and task.phase == "delivering" and task.approved):
        return False
    if task.steering.pending or task.dropped or task.declined_at or needed_approval(run, task):
        return False
    follows_merged = all(earlier.status == "done" for earlier in run.followed(task))
    return follows_merged and not pending_for_task(run, task)
