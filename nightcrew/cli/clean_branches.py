"""Deleting the branches of work that has landed, and saying why each other one stays."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nightcrew.cli.session import Session
from nightcrew.core.names import branch_name
from nightcrew.core.planning.branch_needs import owner_of, why_needed
from nightcrew.core.redaction import Secrets
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line
from nightcrew.core.values import GitId, Value
from nightcrew.forge.registry import INTERACTIVE, open_forge
from nightcrew.journal.schedules import all_schedules
from nightcrew.views.landings import Landing, find_landings
from nightcrew.views.task_files import UNREADABLE
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.deletion import (
    as_remote,
    delete_branch,
    is_merged,
    is_squashed,
    why_in_use,
)
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository


class Branch(Value):
    run: str
    task: str
    branch: str
    repo: str
    remote: str | None
    """Set for the copy that was pushed from a local repository for a pull request."""
    commit: GitId
    reason: str = ""


@dataclass
class Cleaner:
    session: Session
    dry_run: bool
    deleted: list[Branch] = field(default_factory=list)
    kept: list[Branch] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)
    """The error for each repository or remote whose branches could not be listed."""
    _runs: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))
    _listings: dict[tuple[str, str | None], dict[str, GitId]] = field(default_factory=dict)

    def clean(self, ids: Sequence[str]) -> None:
        journal = self.session.journal
        for run in map(journal.run, journal.run_ids()):
            self._runs[run.settings.repo].append(run)
        found = [branch for id in ids for branch in self._branches_of(journal.run(id))]
        runs = map(journal.run, {branch.run for branch in found})
        landings = find_landings(self.session.home, journal, runs)
        for branch in found:
            landing = landings.get(branch.run, {}).get(branch.task)
            try:
                why = self._why_kept(branch, landing) or self._delete(branch, landing)
            except UNREADABLE as error:
                why = f"It could not be checked: {_said(error)}"
            if why:
                self.kept.append(branch.but(reason=why))
            elif landing:
                self.deleted.append(branch.but(reason=f"It is {landing.detail}."))

    def _branches_of(self, run: Run) -> Iterator[Branch]:
        repository = _repository(run)
        pushed = run.settings.deliver == "pull-request" and repository.path
        for remote in [None, run.settings.forge.remote] if pushed else [None]:
            for name, commit in self._listing(repository, remote).items():
                if task := owner_of(run, name):
                    yield Branch(
                        run=run.id,
                        task=task.id,
                        branch=name,
                        repo=repository.location,
                        remote=remote,
                        commit=commit,
                    )

    def _listing(self, repository: Repository, remote: str | None) -> dict[str, GitId]:
        if (key := (repository.location, remote)) not in self._listings:
            self._listings[key] = {}
            try:
                source = Remote.of(repository, remote) if remote else repository
                self._listings[key] = source.branches("nightcrew/*")
            except UNREADABLE as error:
                self.unreachable[" ".join(filter(None, key))] = _said(error)
        return self._listings[key]

    def _why_kept(self, branch: Branch, landing: Landing | None) -> str | None:
        run = self.session.journal.run(branch.run)  # A person may have reopened the task just now.
        task = run.tasks[branch.task]
        if task.status != "done" or landing is None:
            return f"Its task is {task.status}."
        if landing.outcome == "reverted":
            return f"It was reverted {landing.detail}."
        if landing.outcome == "unknown":
            return f"It could not be checked: {landing.detail}"
        if landing.outcome != "landed":
            return f"It has not landed in {run.pins.base}."
        for schedule in all_schedules(self.session.journal):
            if schedule.base == branch.branch:
                return f"It is the base of schedule {schedule.name}."
        return (
            why_needed(run, task, branch.branch, self._runs[branch.repo])
            or (None if branch.remote else why_in_use(_repository(run), branch.branch))
            or self._why_pull_needs_it(run, branch)
        )

    def _why_pull_needs_it(self, run: Run, branch: Branch) -> str | None:
        """To delete either branch of an open pull request would close it."""
        if not run.settings.forge.repository or (
            run.settings.deliver != "pull-request" and _repository(run).path
        ):
            return None
        tasks = (task for other in self._runs[branch.repo] for task in other.backlog)
        onto = [p for t in tasks if (p := t.delivery.pull_request) and p.base == branch.branch]
        held = self.session.variables_of(run.id)
        with open_forge(run.settings.forge, {**held, **os.environ}, INTERACTIVE) as forge:
            pulls = forge.pulls_from(branch.branch)
            pulls += [now for p in onto if (now := forge.pull(p.number)).base == branch.branch]
        return next((f"The open pull request {p.url} needs it." for p in pulls if p.is_open), None)

    def _delete(self, branch: Branch, landing: Landing | None) -> str | None:
        """Why it stays, if it does."""
        assert landing and landing.commit
        run = self.session.journal.run(branch.run)
        repository = _repository(run)
        remote = Remote.of(repository, branch.remote) if branch.remote else None
        if remote:
            remote.fetch(branch.commit)
        mirror = Mirror.fetch(self.session.home, repository, landing.commit)
        with open_scratch_repo(mirror, []) as scratch:
            if why := _why_not_in_base(scratch, run, run.tasks[branch.task], branch):
                return why
            try:
                if not self.dry_run:
                    own = as_remote(repository, scratch)
                    delete_branch(remote or own, branch.branch, branch.commit)
            except GitError as error:
                moved = "stale info" in str(error) or "but expected" in str(error)
                return "It has just moved." if moved else f"Git refused: {_said(error)}"
        return None


def _why_not_in_base(scratch: ScratchRepo, run: Run, task: Task, branch: Branch) -> str | None:
    """`scratch` is at the commit that brought the task's work into the base."""
    repository, tip = _repository(run), branch.commit
    if not repository.fetch(scratch.git, tip):
        return "It has just moved."
    newest = repository.tip(run.pins.pull_base)
    bases = [scratch.base, *filter(None, [newest and repository.fetch(scratch.git, newest)])]
    if is_merged(scratch, tip, bases):
        return None
    if branch.branch != branch_name(run.id, task.id):
        return "It holds partial work, which is not in the base."
    ours = task.delivery.tip
    if tip == ours:
        return None if is_squashed(scratch, tip, bases) else "What landed differs from it."
    # Commits that add up to no change would pass for squashed, whatever they hold.
    known = ours and repository.fetch(scratch.git, ours)
    adds = not known or scratch.git.tree_of(known) != scratch.git.tree_of(tip)
    if adds and is_squashed(scratch, tip, bases):
        return None
    return "Someone has added commits to it that are not in the base."


def _repository(run: Run) -> Repository:
    return Repository(run.settings.repo, run.pins.without_secrets(os.environ))


def _said(error: Exception) -> str:
    return one_line(Secrets().redact(str(error)), 300)
