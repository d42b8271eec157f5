"""Finding out by experiment whether the tests run the workspace's code, or a copy of the base's."""

import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from activities.suite import Ran, Suite, fresh_copy
from nightcrew.core.scrutiny.canary import CANARY, broken, copies_among, sources_among
from nightcrew.core.text import one_line
from nightcrew.core.values import GitId
from nightcrew.workspace.cache import Packs, Workspaces
from nightcrew.workspace.files import Files
from nightcrew.workspace.git import nul_split
from nightcrew.workspace.updating import set_up_offline
from nightcrew.workspace.workspace import Workspace

_IMPORTS = "nightcrew-imports"
# Python then leaves a file under this folder for each module that it imports.
_TRACED = f'unset PYTHONDONTWRITEBYTECODE; export PYTHONPYCACHEPREFIX="$TMPDIR/{_IMPORTS}"; '
_LEEWAY = 30


@dataclass(frozen=True)
class Blindness:
    """The tests end alike, whether or not these files work."""

    sources: list[str]
    cause: str | None
    """What they run instead, and the fix. None if they may simply not cover the files."""


@dataclass(frozen=True)
class Canary:
    suite: Suite
    workspaces: Workspaces
    ran: Ran
    """With the files intact."""
    snapshot: GitId | None = None
    packs: Packs = list

    def on_base(self) -> str | None:
        """Why no change could be tested, if the tests are shown to run a copy."""
        if not (blindness := self.among(None)):
            return None
        if blindness.cause or not self._only_setup_reads(blindness.sources):
            return blindness.cause
        return (
            "The tests run what `setup` made of the base commit, so they would not see a change: "
            "they pass with every source file broken, until `setup` runs again. Move the step "
            "that builds or copies the code from `setup` into `test`."
        )

    def among(self, paths: Collection[str] | None) -> Blindness | None:
        """Break the source files among `paths`, or else all, and see whether the tests notice."""
        pins, tally = self.suite.pins, self.ran.trial.tally
        if self.ran.trial.code is None or not (tally.any_ran if tally else pins.setup):
            return None
        mirror = self.workspaces.recipe.mirror
        tracked = set(nul_split(mirror.git("ls-tree", "-r", "-z", "--name-only", mirror.commit)))
        sources = sources_among(tracked if paths is None else paths, self.suite.layout, pins.setup)
        if self.suite.is_empty or not sources:
            return None
        with self._copy() as workspace:
            if not (sources := _break(workspace, sources)) or self._notices(workspace):
                return None
            copies = copies_among(_imported(workspace), sources, tracked, pins.settings.repo)
        if not copies:
            return Blindness(sources, None)
        return Blindness(
            sources,
            f"The tests import {one_line(copies[0], 300)}, and not the repository's own code, so "
            "they do not see a change. Have `setup` install the project editable, as in "
            "`python3 -m venv .venv && .venv/bin/pip install -e .`",
        )

    def _only_setup_reads(self, sources: list[str]) -> bool:
        recipe = self.workspaces.recipe
        if not (recipe.setup and self.ran.trial.passes(self.ran.trial)):
            return False
        with self._copy() as workspace:
            if set_up_offline(workspace, recipe).end != 0:  # Then its failure would show nothing.
                return False
            _break(workspace, sources)
            return set_up_offline(workspace, recipe).end != 0 or self._notices(workspace)

    def _notices(self, workspace: Workspace) -> bool:
        ran = self.suite.run(workspace, 2 * self.ran.seconds + _LEEWAY, prelude=_TRACED)
        now, before = ran.trial, self.ran.trial
        same = (now.code, now.outcomes, now.tally) == (before.code, before.outcomes, before.tally)
        return not same or CANARY in ran.output

    def _copy(self) -> AbstractContextManager[Workspace]:
        return fresh_copy(self.workspaces, self.snapshot, self.packs)


def _break(workspace: Workspace, sources: list[str]) -> list[str]:
    files = Files(workspace.git.cwd)
    return [path for path in sorted(sources) if files.rewrite(path, broken)]


def _imported(workspace: Workspace) -> Iterator[str]:
    top = workspace.path / "tmp" / _IMPORTS
    for folder, _, names in () if top.is_symlink() else os.walk(top):
        for name in sorted(names):
            yield f"/{Path(folder).relative_to(top)}/{name.partition('.')[0]}.py"
