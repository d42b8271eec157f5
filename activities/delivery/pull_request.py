"""Opening a task's draft pull request, exactly once.

Every attempt asks the forge and the remote what is there before it acts, and does only the rest.
"""

from temporalio import activity

from activities.delivery.remote_branches import (
    ended_meanwhile,
    is_unasked_revision,
    remote_of,
    upstream_of,
)
from activities.runtime.this_worker import this_worker
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import Outdated, PullRequestOpened
from nightcrew.core.state.evidence import PullRequest
from nightcrew.core.state.task import Task
from nightcrew.forge.errors import Denied, Outage, RateLimited
from nightcrew.forge.protocol import Forge
from nightcrew.forge.pull_requests import (
    Draft,
    find_pull,
    open_pull,
    unmerged_predecessors,
    update_pull,
)
from nightcrew.forge.registry import open_forge
from nightcrew.journal.attempts import Done
from nightcrew.views.report.pull_request import description, title
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.remote import Remote


class _NeedsPerson(Exception):
    """No task's pull request can be opened until a person fixes this."""


@activity.defn(name="propose")
async def open_pull_request(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_open_pull_request))


def _open_pull_request(ctx: StepContext) -> Done | Failure:
    settings = ctx.run.settings.forge
    try:
        if not ctx.variables.get(settings.token_env):
            raise _NeedsPerson(f"{settings.token_env} is not set. Export it.")
        if ended := ended_meanwhile(ctx):
            return ended
        with (
            open_forge(settings, ctx.variables) as forge,
            open_scratch_repo(ctx.mirror, []) as scratch,
        ):
            pull = _publish(ctx, forge, remote_of(ctx, scratch.git))
    except RateLimited as limit:
        return Failure(fault="rate_limit", error=str(limit), retry_after=limit.seconds)
    except (Outage, GitError) as error:
        if _may_try_again(ctx):
            return Failure(fault="outage", error=ctx.redact(str(error)))
        return _needs_a_person(ctx, error)
    except (Denied, _NeedsPerson) as error:
        return _needs_a_person(ctx, error)
    if pull is None:
        return Done(Outdated(task=ctx.task.id))
    return Done(PullRequestOpened(task=ctx.task.id, pull_request=pull))


def _may_try_again(ctx: StepContext) -> bool:
    """No task is at fault when the forge is unreachable, so none may be shelved for it."""
    task, retry = ctx.task, ctx.run.settings.retry
    return task.attempts.retry.counted + 1 < retry.attempts and task.usage.retries < retry.per_task


def _needs_a_person(ctx: StepContext, error: Exception) -> Failure:
    return Failure(fault="account", error=ctx.redact(f"Pull requests cannot be opened. {error}"))


def _publish(ctx: StepContext, forge: Forge, remote: Remote) -> PullRequest | None:
    """None if a person has just added to the branch, or ended the pull request."""
    run, task = ctx.run, ctx.task
    below = unmerged_predecessors(forge, run, task)
    draft = Draft(
        branch=branch_name(run.id, task.id),
        commit=str(task.delivery.tip or task.delivery.commit),
        base=_target(ctx, remote, below),
        title=ctx.redact(title(task)),
        description=description(this_worker().journal, run, task, below, ctx.redact),
    )
    _check_base_is_published(ctx, upstream_of(run, ctx.repository, remote.git))
    tip = remote.tip(draft.branch)
    pushed = tip is not None and remote.holds(tip, draft.commit)
    shown = task.delivery.pull_request or not ctx.repository.path
    if shown and tip and not pushed and not remote.git.holds(draft.commit, tip):
        return None
    ctx.check_may_continue()
    unasked = is_unasked_revision(ctx)
    pull = find_pull(forge, draft, None if unasked else task.delivery.pull_request)
    if unasked and not (pull and pull.is_open):
        return None
    # A closed one shows this same commit, and a person has dealt with it already.
    if pull is None or pull.is_open:
        if not pushed:
            _push(ctx, remote, draft, tip)
        ctx.check_may_continue()
        if pull:
            update_pull(forge, pull, draft, task.delivery.pull_request)
        pull = pull or open_pull(forge, draft)
    return PullRequest(number=pull.number, url=pull.url, base=draft.base, commit=draft.commit)


def _target(ctx: StepContext, remote: Remote, below: list[Task]) -> str:
    """With several below it, any one of their branches would be given the others' work.

    Nor can a pull request target a fork's branch.
    """
    if len(below) != 1 or ctx.run.settings.forge.fork:
        return ctx.run.pins.pull_base
    branch = branch_name(ctx.run.id, below[0].id)
    if remote.tip(branch) is None:
        raise BadInput(
            f"It builds on {below[0].id}, whose branch is gone from {remote.name} though its pull "
            "request was not merged. Restore that branch, then use `retry`."
        )
    return branch


def _check_base_is_published(ctx: StepContext, remote: Remote) -> None:
    start = ctx.task.files.start
    assert start
    base, commit = ctx.run.pins.pull_base, start.user_commit
    if not ((tip := remote.tip(base)) and remote.holds(tip, commit)):
        raise _NeedsPerson(
            f"The work stands on {commit[:10]}, which {base} of {remote.name} lacks. Push it, or "
            "`steer` the task, which moves it onto what is there."
        )


def _push(ctx: StepContext, remote: Remote, draft: Draft, tip: str | None) -> None:
    if not (remote.has(draft.commit) or ctx.repository.fetch(remote.git, draft.commit)):
        raise BadInput(f"The branch {draft.branch} is gone. `steer` the task to write it anew.")
    try:
        remote.push(draft.commit, draft.branch)
    except GitError as error:
        if "failed to push some refs" not in str(error) or remote.tip(draft.branch) != tip:
            raise  # The remote is unreachable, or someone else has just pushed.
        raise BadInput(
            f"The push of {draft.branch} to {remote.name} was refused. The work is on that "
            f"branch in {ctx.repository.location}. {error}"
        ) from None
