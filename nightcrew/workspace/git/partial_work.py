"""Putting a task's unfinished work on a partial branch."""

from dataclasses import dataclass
from functools import cached_property

from nightcrew.core.commit_messages import partial_commit_message
from nightcrew.core.names import PARTIAL_SUFFIX, branch_name
from nightcrew.core.redaction import Secrets
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo
from nightcrew.workspace.git.commits import Committer
from nightcrew.workspace.git.repository import Repository


@dataclass(frozen=True)
class PartialWork:
    scratch: ScratchRepo
    """It holds the task's snapshots."""
    run: Run
    task: Task
    secrets: Secrets

    @cached_property
    def whole(self) -> GitId:
        assert self.task.files.start and self.task.files.snapshot
        return self.scratch.deliverable(self.task.files.start.snapshot, self.task.files.snapshot)

    @cached_property
    def withheld(self) -> list[str]:
        """Gated paths, and files that have gained a secret. They need approval to be pushed."""
        scratch, secrets = self.scratch, self.secrets
        edits = scratch.edits(scratch.base, self.whole, lambda _: bool(secrets.values))
        with_secret = [e.path for e in edits if secrets.gained(e.before or "", e.after or "")]
        gated = self.run.settings.gated(scratch.git.changed(scratch.base, self.whole))
        return sorted({*gated, *with_secret})

    def commit(self, repository: Repository, at: float) -> tuple[str, GitId]:
        """A commit of all that is not withheld, and the branch to push it to."""
        scratch, task = self.scratch, self.task
        tree = scratch.with_paths(self.whole, scratch.base, self.withheld)
        # Work that is saved again goes on top of what was saved before.
        parent = (
            repository.fetch(scratch.git, task.delivery.partial) if task.delivery.partial else None
        )
        message = partial_commit_message(self.run, task)
        committer = Committer(self.run.settings.commit, repository)
        commit = committer.commit(scratch, tree, [parent or scratch.base], message, at)
        stem = branch_name(self.run.id, task.id)
        tip = repository.tip(stem + PARTIAL_SUFFIX)
        if tip and not scratch.git.holds(commit, tip):  # A person has made that branch their own.
            stem += f".{commit[:8]}"
        return stem + PARTIAL_SUFFIX, commit
