"""Finding out by experiment whether the tests run the workspace's code, or a copy of the base's."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from activities.testing.job import Job
from activities.testing.suite import Suite, SuiteRun, fresh_copy
from nightcrew.core.limits.demand import Demand
from nightcrew.core.test_integrity.canary import (
    CANARY,
    broken,
    copies_among,
    sources_among,
    with_lookalikes,
)
from nightcrew.core.text import listed, one_line
from nightcrew.core.values import GitId
from nightcrew.workspace.cache import Packs, Workspaces
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import nul_split
from nightcrew.workspace.setup.updates import set_up_offline
from nightcrew.workspace.workspace import Workspace

_IMPORTS = "nightcrew-imports"
# Python then leaves a file under this folder for each module that it imports. It must also compile
# every one of them anew, so this is kept for when there is something to explain.
_TRACED = f'unset PYTHONDONTWRITEBYTECODE; export PYTHONPYCACHEPREFIX="$TMPDIR/{_IMPORTS}"; '
_LEEWAY = 30
_STALE_BUILD = (
    "The tests run what `setup` made of the base commit, so they would not see a change: they pass "
    "with {} broken, until `setup` runs again. Move the step that builds or copies the code from "
    "`setup` into `test`."
)


@dataclass(frozen=True)
class Untested:
    """Files that can be broken without changing the result of the tests."""

    sources: list[str]
    cause: str | None
    """What they run instead, and the fix. None if they may simply not cover the files."""


@dataclass(frozen=True)
class BrokenRun:
    """A run of the tests with these files broken. There is none if no file was."""

    sources: list[str]
    ran: SuiteRun | None

    @property
    def demand(self) -> Demand:
        return self.ran.demand if self.ran else Demand()

    @property
    def stopped(self) -> bool:
        return bool(self.ran and self.ran.stopped)

    @property
    def names_the_canary(self) -> bool:
        return bool(self.ran and CANARY in self.ran.output)


@dataclass(frozen=True)
class Breakage:
    """The experiments, which can begin before the result with the files intact is known."""

    suite: Suite
    workspaces: Workspaces
    snapshot: GitId | None
    packs: Packs
    limit: float

    def of_all(self, sources: list[str]) -> Job[BrokenRun]:
        return self._job(ascii(sources), lambda workspace: sources)

    def of_the_base(self) -> Job[BrokenRun] | None:
        """A failure that company caused must not pass for a sign that the tests run the code."""
        sources = sources_among(_tracked(self.workspaces), self.suite.layout, self.suite.pins.setup)
        job = replace(self.of_all(sources), stands_in_company=lambda run: run.names_the_canary)
        return job if sources else None

    def of_lookalikes(self, sources: list[str]) -> Job[BrokenRun] | None:
        """Only those that `setup` may have copied. One that is seen must not hide the others."""

        def suspects(workspace: Workspace) -> list[str]:
            made = nul_split(workspace.git("ls-files", "-z", "--others"))
            found = with_lookalikes(sources, made, _tracked(self.workspaces))
            return found if found != sources else []

        may_differ = len(sources) > 1 and self.suite.pins.setup
        return self._job(f"some of {sources!a}", suspects) if may_differ else None

    def _job(self, variant: str, choose: Callable[[Workspace], list[str]]) -> Job[BrokenRun]:
        def work(workspace: Workspace, limit: float) -> BrokenRun:
            sources = _break(workspace, choose(workspace))
            return BrokenRun(sources, self.suite.run(workspace, limit) if sources else None)

        where = (self.workspaces, self.snapshot, self.packs)
        return Job(BrokenRun, self.suite.command, *where, self.limit, work, variant)


@dataclass(frozen=True)
class Canary:
    suite: Suite
    workspaces: Workspaces
    ran: SuiteRun
    """The result with the files intact."""
    snapshot: GitId | None = None
    packs: Packs = list
    result: Callable[[Job[BrokenRun]], BrokenRun] = Job.run

    @property
    def applies(self) -> bool:
        """Whether tests ran to their end, as far as that shows."""
        trial = self.ran.trial
        tested = trial.tally.any_ran if trial.tally else self.suite.pins.setup
        return bool(tested) and trial.code is not None and not self.suite.is_empty

    def on_base(self) -> str | None:
        """Why no change could be tested, if the tests are shown to run a copy."""
        job = self._breakage.of_the_base() if self.applies else None
        untested = self._among(job, every=True) if job else None
        return untested.cause if untested else None

    def on_change(self, changed: Collection[str], seen: bool) -> Untested | None:
        """`seen` if the tests are known to run some part of the change."""
        sources = self._sources(changed)
        lookalikes = self._breakage.of_lookalikes(sources)
        if lookalikes and (untested := self._among(lookalikes)) and untested.cause:
            return untested
        return None if seen or not sources else self._among(self._breakage.of_all(sources))

    def _sources(self, paths: Collection[str]) -> list[str]:
        suite = self.suite
        return sources_among(paths, suite.layout, suite.pins.setup) if self.applies else []

    def _among(self, job: Job[BrokenRun], every: bool = False) -> Untested | None:
        """Break the files, and see whether the tests notice."""
        tried = self.result(job)
        if not tried.ran or self._notices(tried.ran):
            return None
        sources, checkout, imported = tried.sources, self.suite.pins.settings.repo, []
        if any(source.endswith(".py") for source in sources):
            with self._copy() as workspace:
                _break(workspace, sources)
                self._run(workspace, prelude=_TRACED)
                imported = list(_imported(workspace))
        copies = copies_among(imported, sources, _tracked(self.workspaces), checkout)
        if copies:
            return Untested(
                sources,
                f"The tests import {one_line(copies[0], 300)}, and not the repository's own code, "
                "so they do not see a change. Have `setup` install the project editable, as in "
                "`python3 -m venv .venv && .venv/bin/pip install -e .`",
            )
        cause = _STALE_BUILD.format("every source file" if every else listed(sources))
        return Untested(sources, cause if self._only_setup_reads(sources, every) else None)

    def _only_setup_reads(self, sources: list[str], every: bool) -> bool:
        recipe = self.workspaces.recipe
        if not (recipe.setup and self.ran.trial.passes(self.ran.trial)):
            return False
        with self._copy() as workspace:
            clean = workspace.snapshots.artefacts.clean
            # A `setup` with a `mkdir` in it cannot run over its own output.
            if set_up_offline(workspace, recipe).end != 0:
                clean()
                if set_up_offline(workspace, recipe).end != 0:
                    return False  # Its failure would show nothing.
                clean()
            _break(workspace, sources)
            if (again := set_up_offline(workspace, recipe)).end == 0:
                return self._notices(self._run(workspace))
        # A compiler also stops at a file that no test runs, and what ran the code built nothing.
        return every and f"Error: {CANARY}".encode() not in again.output

    @cached_property
    def _breakage(self) -> Breakage:
        limit = 2 * self.ran.seconds + _LEEWAY
        return Breakage(self.suite, self.workspaces, self.snapshot, self.packs, limit)

    def _notices(self, ran: SuiteRun) -> bool:
        now, before = ran.trial, self.ran.trial
        same = (now.code, now.outcomes, now.tally) == (before.code, before.outcomes, before.tally)
        return not same or CANARY in ran.output

    def _run(self, workspace: Workspace, prelude: str = "") -> SuiteRun:
        return self.suite.run(workspace, self._breakage.limit, prelude)

    def _copy(self) -> AbstractContextManager[Workspace]:
        return fresh_copy(self.workspaces, self.snapshot, self.packs)


def _tracked(workspaces: Workspaces) -> set[str]:
    mirror = workspaces.recipe.mirror
    return set(mirror.git.files_of(mirror.commit))


def _break(workspace: Workspace, sources: list[str]) -> list[str]:
    files = Files(workspace.git.cwd)
    return [path for path in sorted(sources) if files.rewrite(path, broken)]


def _imported(workspace: Workspace) -> Iterator[str]:
    top = workspace.path / "tmp" / _IMPORTS
    for folder, _, names in () if top.is_symlink() else os.walk(top):
        for name in sorted(names):
            yield f"/{Path(folder).relative_to(top)}/{name.partition('.')[0]}.py"
