"""Whether delivered work reached the base. The repository is asked, not the journal."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Literal

from nightcrew.core.errors import Problem
from nightcrew.core.state import Run, Task
from nightcrew.core.text import one_line
from nightcrew.core.values import GitId, Value
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.workspace.arrivals import Delivery, History
from nightcrew.workspace.changes import open_bench
from nightcrew.workspace.git import GitError
from nightcrew.workspace.mirror import Mirror
from nightcrew.workspace.repository import Repository

Outcome = Literal["landed", "reverted", "open", "closed", "unknown"]


class Landing(Value):
    outcome: Outcome
    """`open` is a branch that waits, and `closed` one that was deleted without landing."""
    commit: GitId | None = None
    """The commit of the base that brought the change in."""
    detail: str = ""


Landings = dict[str, Landing]
"""Of one run, by task."""


def find_landings(home: Home, journal: Journal, runs: Iterable[Run]) -> dict[str, Landings]:
    """For each run's done tasks. The history of each base is read once."""
    bases: dict[tuple[str, str], list[tuple[Run, Task]]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.started):
        for task in run.tasks.values():
            if task.status == "done":
                bases[run.settings.repo, run.pins.base].append((run, task))
    found: dict[str, Landings] = defaultdict(dict)
    for (repo, base), done in bases.items():
        try:
            landings = list(_in_base(home, journal, Repository(repo, os.environ), base, done))
        except (GitError, Problem, OSError) as error:
            landings = [Landing(outcome="unknown", detail=one_line(str(error), 300))] * len(done)
        for (run, task), landing in zip(done, landings, strict=True):
            found[run.id][task.id] = landing
    return found


def _in_base(
    home: Home, journal: Journal, repository: Repository, base: str, done: list[tuple[Run, Task]]
) -> Iterator[Landing]:
    repository.root()
    tips, branches = _tips(repository, base), repository.branches("nightcrew/*")
    with ExitStack() as stack:
        histories = {}
        for name, tip in tips.items():
            bench = stack.enter_context(open_bench(Mirror.fetch(home, repository, tip), []))
            histories[name] = History(bench.git, tip, since=done[0][0].pins.commit)
        for run, task in done:
            if landing := _landing(histories, _delivery(journal, run, task)):
                yield landing
            elif task.branch in branches:
                yield Landing(outcome="open", detail=f"{task.branch} is not in {' or '.join(tips)}")
            else:
                yield Landing(outcome="closed", detail=f"{task.branch} was deleted")


def _tips(repository: Repository, base: str) -> dict[str, GitId]:
    """The base, and in a clone its upstream too, which is where a pull request lands.

    Work that began on a tag, or on a branch that is gone, is looked for on the default branch.
    """
    name, tip = repository.resolve(None) if (at := repository.tip(base)) is None else (base, at)
    if repository.path is None:
        return {name: tip}
    upstream = ("rev-parse", "--verify", "-q", "--end-of-options", f"{name}@{{upstream}}")
    ahead = repository.git.ask(*upstream)
    return {name: tip} | ({f"{name}@{{upstream}}": ahead} if ahead and ahead != tip else {})


def _delivery(journal: Journal, run: Run, task: Task) -> Delivery:
    assert task.start and task.commit
    last = task.rounds[-1]
    return Delivery(
        trailers=(one_line(run.id, 200), task.id),
        commit=task.commit,
        start=task.start.commit,
        round=last,
        diff=lambda: None if run.pruned else journal.blob(last.change.diff),
    )


def _landing(histories: dict[str, History], delivery: Delivery) -> Landing | None:
    arrivals = {name: found for name, h in histories.items() if (found := h.arrival(delivery))}
    for name, arrival in arrivals.items():
        if undone := arrival.reverted_by:
            detail = f"by {undone[:10]} in {name}"
            return Landing(outcome="reverted", commit=arrival.commit, detail=detail)
    for name, arrival in arrivals.items():
        detail = f"in {name} with {arrival.commit[:10]}: {arrival.how}"
        return Landing(outcome="landed", commit=arrival.commit, detail=detail)
    return None
