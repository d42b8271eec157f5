"""Writing a task's branch in the user's repository. A branch only ever moves forward."""

from contextlib import AbstractContextManager

from temporalio import activity

from activities.delivery.remote_branches import take_in_pushes
from activities.runtime.context import context
from activities.step.attempt import in_thread, take_step
from activities.step.context import Job
from nightcrew.core.commit_messages import commit_message
from nightcrew.core.names import branch_name
from nightcrew.core.planning.dependencies import unreleased
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPicture
from nightcrew.core.state.events import Banked, Delivered, Outdated, TaskShelved
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import Bench, open_bench
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.merge import InTheWay
from nightcrew.workspace.git.partial_work import PartialWork


@activity.defn(name="deliver")
async def deliver(step: Step) -> TaskPicture:
    return await take_step(step, in_thread(_deliver))


@activity.defn(name="bank")
async def bank(step: Step) -> TaskPicture:
    return await take_step(step, in_thread(_bank))


def bench_with_change(job: Job) -> AbstractContextManager[Bench]:
    return open_bench(job.mirror, [context().journal.blob(job.task.rounds[-1].change.pack)])


def commit_change(job: Job, bench: Bench, parents: list[GitId]) -> GitId:
    round = job.task.rounds[-1]
    return bench.commit(round.change.tree, parents, commit_message(job.run, job.task), round.at)


def push_failure(job: Job, what: str, error: GitError) -> Failure:
    """A refusal will come again. A lock, or a remote out of reach, is worth another try."""
    local = job.repository.path is not None or isinstance(error, InTheWay)
    refused = (local or "rejected]" in str(error)) and ".lock': File exists" not in str(error)
    return Failure(fault="permanent" if refused else "error", error=f"{what} {error}")


def _push(job: Job, bench: Bench, commit: GitId, branch: str) -> None:
    job.check_may_go_on()
    job.repository.push(bench.git, commit, branch)


def _deliver(job: Job) -> Done | Failure:
    take_in_pushes(job)
    task, branch = job.task, branch_name(job.run.id, job.task.id)
    tip = job.repository.tip(branch)
    known = task.tip if tip else None
    with bench_with_change(job) as bench:
        if known and not job.repository.fetch(bench.git, known):
            return Done(Outdated(task=task.id))
        commit = _next_commit(job, bench, known)
        written = tip and job.repository.fetch(bench.git, tip) and bench.git.holds(tip, commit)
        if not written:
            if known and tip != known:  # A person has added to it.
                return Done(Outdated(task=task.id))
            try:
                _push(job, bench, commit, branch)
            except GitError as error:
                return push_failure(job, f"The branch {branch} could not be written.", error)
    onward = job.run.settings.deliver != "branch"
    return Done(Delivered(task=task.id, branch=branch, commit=commit, onward=onward))


def _next_commit(job: Job, bench: Bench, tip: GitId | None) -> GitId:
    """A revision goes on top of the branch, and brings in the base if that has moved."""
    if tip is None or bench.git.holds(bench.base, tip):
        return commit_change(job, bench, [bench.base])
    if not bench.git.holds(tip, bench.base):
        return commit_change(job, bench, [tip, bench.base])
    same = bench.git.tree_of(tip) == job.task.rounds[-1].change.tree
    return tip if same else commit_change(job, bench, [tip])


def _bank(job: Job) -> Done | Failure:
    task = job.task

    def banked(branch: str | None, commit: GitId | None, remark: str = "") -> Done:
        shelved = TaskShelved(task=task.id, reason=f"{task.ending or ''} {remark}".strip())
        return Done(Banked(task=task.id, branch=branch, commit=commit), [shelved])

    if not task.start or not task.snapshot or task.snapshot == task.start.snapshot or task.written:
        return banked(task.branch, task.commit)
    if held := unreleased(job.run, task):
        why = f"It has no partial branch, which would let out unapproved work of {listed(held)}."
        return banked(task.branch, task.commit, why)
    with open_bench(job.mirror, job.packs()) as bench:
        work = PartialWork(bench, job.run, task, job.secrets)
        branch, commit = work.commit(job.repository, task.declined_at)
        try:
            _push(job, bench, commit, branch)
        except GitError as error:
            return push_failure(job, f"The branch {branch} could not be written.", error)
    left_off = f"Gated paths and files with a secret are left off {branch}: {listed(work.withheld)}"
    return banked(branch, commit, left_off if work.withheld else "")
