"""Telling build artefacts, which `setup`, a build or the tests leave, from the coder's own files.

A file is left out silently only when it is certainly an artefact: a cache, an installed package, or
the same file that `setup` or the base's tests made. One that only looks like an artefact is named
to the coder, who deletes it or stages it with `git add -f`.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from nightcrew.core.settings.fields import matcher
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import Git, line_joined, nul_split

_CACHES = (
    *("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".tox/"),
    *(".nox/", "*.egg-info/", ".eslintcache", "*.tsbuildinfo", ".coverage", ".coverage.*"),
    *(".nyc_output/", ".DS_Store"),
)
_ARTEFACTS = (
    *("*.pyc", "*.o", "*.class", "node_modules/", ".venv/", "htmlcov/", "coverage.xml"),
    *("coverage.out", "cover.out", "lcov.info", "lcov-report/", "coverage-final.json"),
    *("*.profraw", "*.gcda", "*.gcno", "*.gcov"),
)
_VARYING = re.compile(r"(?<=tmp)\w{6,}|\b[0-9a-f]{8,}\b|\d+")
"""The part of a file's name that may differ from one run of the tests to the next."""
_AGENTS_RULES = ".git/info/exclude"
_FILES_KEPT = 200


@dataclass
class _SetupOutput:
    packages: list[str] = field(default_factory=list)
    """Folders of installed packages. Everything in them is an artefact."""
    files: dict[str, str] = field(default_factory=dict)
    """Every other file, with its stamp."""


class Artefacts:
    def __init__(self, git: Git, of_tests: list[str]) -> None:
        self._git, self._files, self._of_tests = git, Files(git.cwd), of_tests
        self._record = Path(str(git.git_dir), "info/made")
        self.rules = self._record.with_name("exclude")
        """The file of ignore rules for certain artefacts: caches and installed packages."""

    def begin(self) -> None:
        self._save(_SetupOutput())
        self._files.append(_AGENTS_RULES, line_joined([*_CACHES, *_ARTEFACTS]))

    def note_setup(self, is_new: Callable[[str], bool] = lambda path: True) -> None:
        """Record the untracked files as the output of `setup`."""
        made = self._made
        for folder in (outermost := self._others("--directory", "--no-empty-directory")):
            installed = Path(folder).name == "node_modules" or self._files.stat(
                f"{folder}pyvenv.cfg"
            )
            if installed and is_new(folder):
                made.packages.append(folder)
        self._save(made)
        found = list(filter(is_new, self._others())) if outermost else []
        made.packages += [path for path in found if path.endswith("/")]  # Clones.
        made.files |= {path: self._files.stamp(path) for path in found if not path.endswith("/")}
        self._save(made)
        unignored = self._others("--exclude-standard") if made.files else []
        visible = filter(made.files.__contains__, unignored)
        self._files.append(_AGENTS_RULES, line_joined(map(_literal, [*made.packages, *visible])))

    @contextmanager
    def setting_up_again(self, spare: Callable[[str], bool]) -> Iterator[None]:
        """Record what the block writes as `setup`'s output, except new files that `spare` picks."""
        before = {
            path: self._files.stamp(path)
            for path in [*self._others(), *self._others("--directory")]
        }
        yield
        spared = set(filter(spare, self._others("--directory"))) - self._made.files.keys()
        self.note_setup(lambda p: p not in spared and before.get(p) != self._files.stamp(p))

    def clean(self) -> None:
        """Delete every untracked file but the installed packages."""
        kept = (f"--exclude={_literal(folder)}" for folder in self._made.packages)
        self._git.attempt("clean", "-fdxq", *kept)

    def left_by_tests(self) -> list[str]:
        """After a run on the base: the files that it wrote, or their folders if they are many."""
        for listing in ((), ("--directory", "--no-empty-directory")):
            found = self._others("--exclude-standard", *listing)
            written = [path for path in found if not self.is_old(path)]
            if len(written) <= _FILES_KEPT:
                break
        return written[:_FILES_KEPT]

    def expect(self, of_tests: Sequence[str], reports: str | None) -> None:
        """Ignore what `left_by_tests` found, and the JUnit reports that match the glob."""
        rules = [*map(_literal, of_tests), *([f"/{reports}"] if reports else [])]
        if rules != self._of_tests:
            self._of_tests[:] = rules
            self._files.append(_AGENTS_RULES, line_joined([*rules, *self._lookalikes()]))

    def is_certain(self, path: str) -> bool:
        return self.is_old(path) or _matches(self._exact(), path)

    def is_old(self, path: str) -> bool:
        """Whether it is as `setup` left it."""
        # A `!` rule in a `.gitignore` outranks nightcrew's own ignore rules.
        folders = accumulate(f"{part}/" for part in path.split("/"))
        installed = any(folder in self._made.packages for folder in folders)
        stamp = self._made.files.get(path)
        return installed or (stamp is not None and stamp == self._files.stamp(path))

    def why_suspect(self, path: str) -> str | None:
        """Why a new file may be an artefact."""
        if path in self._made.files:
            return "`setup` made it, and it has changed since"
        if _matches(self._lookalikes(), path):
            return "the tests write files like it"
        return "it looks like the output of a build" if _matches(_ARTEFACTS, path) else None

    def _exact(self) -> list[str]:
        return [rule for rule in self._of_tests if not rule.endswith("/")]

    def _lookalikes(self) -> list[str]:
        return [_VARYING.sub("*", rule) for rule in self._of_tests]

    def _others(self, *options: str) -> list[str]:
        own = f"--exclude-from={self.rules}"
        return nul_split(self._git("ls-files", "-z", "--others", own, *options))

    @cached_property
    def _made(self) -> _SetupOutput:
        return _SetupOutput(**json.loads(self._record.read_bytes()))

    def _save(self, made: _SetupOutput) -> None:
        self._record.write_text(json.dumps(asdict(made)))
        self.rules.write_bytes(line_joined([*_CACHES, *map(_literal, made.packages)]))


def _matches(rules: Sequence[str], path: str) -> bool:
    return bool(rules) and matcher(tuple(rules))(path)


def _literal(path: str) -> str:
    """The ignore rule that matches this path alone."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?")
