"""Pruning runs without losing work: what only the journal holds goes on a branch first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.names import PARTIAL_SUFFIX, branch_name
from nightcrew.core.planning.dependencies import unreleased
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed
from nightcrew.host.home import Home
from nightcrew.journal import pruning
from nightcrew.journal.pruning import Pruning
from nightcrew.journal.store import Journal
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import mirror_of
from nightcrew.workspace.git.partial_work import PartialWork
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.secrets import secrets_of


@dataclass
class Pruner:
    home: Home
    journal: Journal
    variables: Callable[[str], Mapping[str, str]]
    """The environment for a run, by its id."""
    dry_run: bool = False
    force: bool = False
    """Prune a run even if some of its work can go on no branch."""
    branches: list[str] = field(default_factory=list)
    """Those that it has written."""
    kept: dict[str, str] = field(default_factory=dict)
    """The runs that it has left whole, each with the reason."""

    def prune(self, ids: list[str]) -> Pruning:
        if self.dry_run:
            going = [id for id in ids if self._save_work_of(self.journal.run(id))]
            return pruning.dry_run(self.journal, going)
        # On a full disk, the runs that need no branch make room for those that do.
        later = [id for id in ids if _unfinished(self.journal.run(id))]
        first = pruning.prune(
            self.journal, [id for id in ids if id not in later], self._save_work_of
        )
        rest = pruning.prune(self.journal, later, self._save_work_of)
        return Pruning(first.runs + rest.runs, first.bodies + rest.bodies, first.size + rest.size)

    def _save_work_of(self, run: Run) -> e.RunPruned | None:
        saved = {}
        for task in _unfinished(run):
            try:
                if branch := self._save_partial_work(run, task):
                    saved[task.id] = branch
                    self.branches.append(branch)
            except (GitError, OSError, Problem) as error:
                if not self.force:
                    self.kept[run.id] = f"It holds the only copy of the work of {task.id}. {error}"
                    return None
        return e.RunPruned(banked=saved)

    def _save_partial_work(self, run: Run, task: Task) -> str | None:
        """The branch that it writes, unless one has the work already."""
        assert task.files.start
        journal, variables = self.journal, self.variables(run.id)
        repository = Repository(run.settings.repo, run.pins.without_secrets(variables))
        if _is_delivered(task) and repository.tip(branch_name(run.id, task.id)):
            return None
        if held := unreleased(run, task):
            raise BadInput(f"A branch would expose unapproved work of {listed(held)}.")
        mirror = mirror_of(self.home, repository, task.files.start, journal.blob)
        packs = [journal.blob(pack) for pack in task.files.packs]
        with open_scratch_repo(mirror, packs) as scratch:
            work = PartialWork(scratch, run, task, secrets_of(run.pins, variables))
            if work.withheld and not self.force:
                raise BadInput(
                    f"Gated paths and files with a secret go on no branch: {listed(work.withheld)}."
                )
            saved = _current_partial_branch(journal, run, task)
            if work.whole == scratch.git.tree_of(scratch.base) or (saved and repository.tip(saved)):
                return None
            branch, commit = work.commit(repository, run.updated)
            if not self.dry_run:
                repository.push(scratch.git, commit, branch)
        return branch


def _unfinished(run: Run) -> list[Task]:
    """The tasks that changed files and were not done, and testers whose work was not merged."""
    undone = [task for task in run.backlog if not task.succeeded]
    testers = [run.tester_of(task) for task in undone if not task.checks.tester_work]
    tasks = filter(None, [*undone, *testers])
    return [t for t in tasks if t.files.start and t.files.snapshot != t.files.start.snapshot]


def _is_delivered(task: Task) -> bool:
    """Whether its files are those that it last wrote to its own branch."""
    change = task.checks.rounds[-1].change if task.checks.rounds else None
    return bool(
        change
        and (change.patch_id, change.snapshot) == (task.delivery.on_branch, task.files.snapshot)
    )


def _current_partial_branch(journal: Journal, run: Run, task: Task) -> str | None:
    """Its partial branch, unless its files have changed since that was written."""
    branch = None
    for record in journal.records(run.id):
        match event := record.event:
            case e.PartialWorkSaved() if event.task == task.id:
                branch = event.branch
            case e.ToolFinished() | e.Rebased() | e.Joined() if event.task == task.id:
                branch = None if event.snapshot else branch
            case _:
                pass
    return branch if branch and branch.endswith(PARTIAL_SUFFIX) else None
