"""From a snapshot to a branch in the user's repository."""

from temporalio import activity

from activities.context import context
from activities.job import Job
from activities.stepping import in_thread, take_step
from nightcrew.core.commits import commit_message, partial_commit_message
from nightcrew.core.errors import BadInput
from nightcrew.core.events import Banked, Change, Delivered, Submitted, TaskShelved
from nightcrew.core.failures import Failure
from nightcrew.core.names import PARTIAL_SUFFIX, branch_name
from nightcrew.core.steps import Step, TaskPicture
from nightcrew.core.text import one_line
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.changes import Bench, open_bench
from nightcrew.workspace.git import GitError

_FILES_NAMED = 200


@activity.defn
async def deliver(step: Step) -> TaskPicture:
    return await take_step(step, in_thread(_deliver))


@activity.defn
async def bank(step: Step) -> TaskPicture:
    return await take_step(step, in_thread(_bank))


def submit(job: Job, summary: str) -> Submitted:
    """Raises `BadInput`, for the coder, if the files as they stand cannot be delivered."""
    task = job.task
    assert task.start and task.snapshot
    with open_bench(job.mirror, job.packs()) as bench:
        _check_no_submodule_is_edited(job, bench)
        tree = bench.deliverable(task.start.snapshot, task.snapshot)
        stat = bench.stat(bench.base, tree)
        if not stat.files:
            raise BadInput(
                "There is nothing to submit: no file that would be delivered has changed. "
                "If no change is needed, call `give_up` and say why."
            )
        previous = task.rounds[-1].change.snapshot if task.rounds else task.start.snapshot
        revision = bench.stat(previous, task.snapshot)
        change = Change(
            snapshot=task.snapshot,
            tree=tree,
            pack=job.keep(bench.pack(tree)),
            diff=job.keep(bench.diff(tree)),
            files=tuple(stat.files[:_FILES_NAMED]),
            file_count=len(stat.files),
            added=stat.added,
            removed=stat.removed,
        )
    revised = revision.added + revision.removed
    return Submitted(task=task.id, change=change, summary=summary, revised=revised)


def _check_no_submodule_is_edited(job: Job, bench: Bench) -> None:
    assert job.task.start
    changed = bench.git.changed(job.task.start.snapshot, str(job.task.snapshot))
    for submodule in job.mirror.submodules():
        for path in changed:
            if f"{path}/".startswith(f"{submodule}/"):
                raise BadInput(
                    f"{one_line(path)} is in the submodule {submodule}, so it cannot be delivered. "
                    "Undo that change, or call `give_up` and say what the submodule needs."
                )


def _deliver(job: Job) -> Done | Failure:
    task, round = job.task, job.task.rounds[-1]
    branch = branch_name(job.run.id, task.id)
    with open_bench(job.mirror, [context().journal.blob(round.change.pack)]) as bench:
        commit = bench.commit(
            round.change.tree, bench.base, commit_message(job.run, task), round.at
        )
        failure = _push(job, bench, commit, branch)
    return failure or Done(Delivered(task=task.id, branch=branch, commit=commit))


def _bank(job: Job) -> Done | Failure:
    task = job.task
    shelved = [TaskShelved(task=task.id, reason=task.ending or "")]
    if not task.start or not task.snapshot or task.snapshot == task.start.snapshot:
        return Done(Banked(task=task.id, branch=task.branch, commit=task.commit), shelved)
    branch = branch_name(job.run.id, task.id) + PARTIAL_SUFFIX
    with open_bench(job.mirror, job.packs()) as bench:
        tree = bench.deliverable(task.start.snapshot, task.snapshot)
        # Work that is banked again goes on top of what was banked before.
        parent = job.repository.fetch(bench.git, task.commit) if task.commit else None
        message = partial_commit_message(job.run, task)
        commit = bench.commit(tree, parent or bench.base, message, task.declined_at)
        failure = _push(job, bench, commit, branch)
    return failure or Done(Banked(task=task.id, branch=branch, commit=commit), shelved)


def _push(job: Job, bench: Bench, commit: GitId, branch: str) -> Failure | None:
    try:
        job.repository.push(bench.git, commit, branch)
    except GitError as error:
        refused = "rejected]" in str(error) or job.repository.path is not None
        return Failure(
            fault="permanent" if refused else "error",
            error=f"The branch {branch} could not be written. {error}",
        )
    return None
