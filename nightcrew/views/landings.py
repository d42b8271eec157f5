"""Whether delivered work has reached the base branch, according to the repository."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Literal, NamedTuple

from nightcrew.core.errors import Problem
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line
from nightcrew.core.values import GitId, Value
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.task_files import UNREADABLE
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.history import Delivery, History
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository, is_url

Outcome = Literal["landed", "reverted", "open", "closed", "unknown"]


class Landing(Value):
    outcome: Outcome
    """`open` is a branch that waits, and `closed` one that was deleted without landing."""
    commit: GitId | None = None
    """The commit of the base that brought the change in."""
    detail: str = ""


Landings = dict[str, Landing]
"""One run's landings, by task id."""


class _Base(NamedTuple):
    """Where work is meant to land."""

    repo: str
    branch: str
    remote: str | None
    """Set for pull requests from a local repository, which may not have fetched the merge yet."""
    upstream: str | None = None
    """Set if that remote is a fork. Work has then landed only once it is here."""


def find_landings(home: Home, journal: Journal, runs: Iterable[Run]) -> dict[str, Landings]:
    """For each run's done tasks. The history of each base is read once."""
    bases: dict[_Base, list[tuple[Run, Task]]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.started):
        for task in run.backlog:
            if task.status == "done":
                bases[_base_of(run)].append((run, task))
    found: dict[str, Landings] = defaultdict(dict)
    for base, done in bases.items():
        try:
            landings = list(_in_base(home, journal, base, done))
        except UNREADABLE as error:
            landings = [Landing(outcome="unknown", detail=one_line(str(error), 300))] * len(done)
        for (run, task), landing in zip(done, landings, strict=True):
            found[run.id][task.id] = landing
    return found


def _base_of(run: Run) -> _Base:
    settings = run.settings
    if settings.deliver == "pull-request" and not is_url(settings.repo):
        return _Base(settings.repo, run.pins.pull_base, settings.forge.remote, run.pins.upstream)
    return _Base(settings.repo, run.pins.base, None)


def _in_base(
    home: Home, journal: Journal, base: _Base, done: list[tuple[Run, Task]]
) -> Iterator[Landing]:
    repository = Repository(base.repo, os.environ)
    repository.root()  # Raises a clear error if the folder is gone.
    remote = Remote.of(repository, base.remote) if base.remote else None
    branches = (remote or repository).branches("nightcrew/*")
    tips = {} if base.upstream else _tips(repository, base.branch)
    remote = Remote.of(repository, base.upstream) if base.upstream else remote
    if remote and (published := remote.tip(base.branch)) and published not in tips.values():
        remote.fetch(published)
        tips = {f"{remote.name}/{base.branch}": published} | tips
    if not tips:
        raise Problem(f"{base.branch} is not a branch of {base.upstream}.")
    with ExitStack() as stack:
        histories = {}
        for name, tip in tips.items():
            mirror = Mirror.fetch(home, repository, tip)
            scratch = stack.enter_context(open_scratch_repo(mirror, []))
            histories[name] = History(scratch.git, tip, since=done[0][0].pins.commit)
        for run, task in done:
            branch = task.delivery.branch
            if landing := _landing(histories, _delivery(journal, run, task)):
                yield landing
            elif branch in branches:
                yield Landing(outcome="open", detail=f"{branch} is not in {next(iter(tips))}")
            else:
                yield Landing(outcome="closed", detail=f"{branch} was deleted")


def _tips(repository: Repository, base: str) -> dict[str, GitId]:
    """The base, and in a clone its upstream as it was last fetched.

    Work that began on a tag, or on a branch that is gone, is looked for on the default branch.
    """
    name, tip = (
        _default_branch(repository, base) if (at := repository.tip(base)) is None else (base, at)
    )
    if repository.path is None:
        return {name: tip}
    upstream = f"{name}@{{upstream}}"
    ahead = repository.git.ask("rev-parse", "--verify", "-q", "--end-of-options", upstream)
    return {name: tip} | ({upstream: ahead} if ahead and ahead != tip else {})


def _default_branch(repository: Repository, base: str) -> tuple[str, GitId]:
    """Never what a checkout has at HEAD, which may be the very work that is being looked at."""
    if repository.path is None:
        return repository.resolve(None)
    origins = repository.git.ask("symbolic-ref", "-q", "--short", "refs/remotes/origin/HEAD")
    for name in (base, origins or "main", "main", "master"):
        if tip := repository.tip(name := name.removeprefix("origin/")):
            return name, tip
    raise Problem(f"{base} is not a branch, and the repository has no default one.")


def _delivery(journal: Journal, run: Run, task: Task) -> Delivery:
    assert task.files.start and task.delivery.commit
    last = task.checks.rounds[-1]
    return Delivery(
        trailers=(one_line(run.id, 200), task.id),
        commit=task.delivery.commit,
        start=task.files.start.commit,
        round=last,
        diff=lambda: None if run.pruned else journal.blob(last.change.diff),
    )


def _landing(histories: dict[str, History], delivery: Delivery) -> Landing | None:
    arrivals = [(name, found) for name, h in histories.items() if (found := h.arrival(delivery))]
    if not arrivals:
        return None
    name, arrival = max(arrivals, key=lambda pair: pair[1].reverted_by is not None)
    if undone := arrival.reverted_by:
        detail = f"by {undone[:10]} in {name}"
        return Landing(outcome="reverted", commit=arrival.commit, detail=detail)
    detail = f"in {name} with {arrival.commit[:10]}: {arrival.how}"
    return Landing(outcome="landed", commit=arrival.commit, detail=detail)
