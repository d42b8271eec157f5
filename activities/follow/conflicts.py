"""Asking git how a pull request stands to its base. Forges say so late, or not for drafts."""

from activities.delivery.remote_branches import upstream_of
from activities.runtime.this_worker import this_worker
from activities.step.context import repository_of
from nightcrew.core.state.following import PullState
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import GitId
from nightcrew.forge.cache import Cache
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.remote import Remote

_Standing = tuple[tuple[str, ...], tuple[str, ...]]
_known = Cache[_Standing](room=5_000_000)
_FILES = 20


def with_conflicts(run: Run, task: Task, pull: PullState, base_tip: GitId | None) -> PullState:
    start, pushed = task.files.start, task.delivery.pull_request
    assert start and pushed
    is_as_pushed = task.status == "done" and (base_tip, pull.head) == (start.commit, pushed.commit)
    if base_tip is None or is_as_pushed:
        return pull
    merged = [lower for lower in run.followed(task) if lower.delivery.merged]
    key = (run.settings.repo, pull.head, base_tip, *(lower.id for lower in merged))
    if (found := _known.get(key)) is None:
        found = _standing(run, pull.head, base_tip, merged)
        _known.put(key, found, len(repr(found)))
    return pull.but(conflicts=found[0], repeats=found[1])


def _standing(run: Run, head: GitId, base_tip: GitId, merged: list[Task]) -> _Standing:
    repository = repository_of(run)
    mirror = Mirror.fetch(this_worker().home, repository, run.pins.commit)
    with open_scratch_repo(mirror, []) as scratch:
        git = scratch.git
        branches = Remote.of(repository, run.settings.forge.remote, git)
        for commit, remote in ((base_tip, upstream_of(run, repository, git)), (head, branches)):
            if not remote.has(commit):
                remote.fetch(commit)
            if repository.path and not repository.fetch(git, commit):
                raise GitError(f"cannot fetch {commit} from {repository.location}")
        repeats = (
            lower.id
            for lower in merged
            if (work := lower.delivery.commit) and git.holds(head, work)
            if not git.holds(base_tip, work) and git.holds(base_tip, str(lower.delivery.merged))
            if not git.holds(head, str(lower.delivery.merged))
        )
        return tuple(scratch.merged(head, base_tip)[1][:_FILES]), tuple(repeats)
