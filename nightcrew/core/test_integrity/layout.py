"""Which of a repository's files are tests, and which decide what the test command runs."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

from nightcrew.core.settings.fields import any_case_matcher, matcher

Kind = Literal[
    "test",
    "config",  # All of it configures the runner.
    "shared",  # A part of it does. See `runners`.
    "script",  # The test command runs it.
]

_NAMED_AS_TESTS = (
    *("test_*.*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.*", "*_spec.rb", "*.bats"),
    *("test.*", "tests.*", "*Test.java", "*Tests.java", "*Test.kt", "*Tests.cs", "*Test.php"),
)
_FOLDERS = ("test/", "tests/", "__tests__/", "testdata/", "__snapshots__/", "/spec/", "/t/")
_CONFIGS = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
    *("noxfile.py", "jest.config.*", "vitest.config.*", "vitest.workspace.*", ".mocharc*"),
    *("ava.config.*", "karma.conf.*", "playwright.config.*", "nextest.toml", "phpunit.xml*"),
    *(".rspec", "vite.config.*"),
    # Python would import these in place of the runner, or before it.
    *("/pytest.py", "/pytest/", "/unittest.py", "/unittest/", "sitecustomize.py"),
)
_SHARED = ("pyproject.toml", "setup.cfg", "package.json", "Cargo.toml")
MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "justfile")
RUNS_TESTS = re.compile(r"(?i)test|jest|mocha|\b(ava|tap|tox|nox|bats|rspec|prove)\b")

_LAUNCHERS = re.compile(
    r"(.*/)?((ba|z|da)?sh|python[\d.]*|node|ruby|perl|env|exec|time|uv|poetry|run|source|\.)"
    r"|-.*|\w+=.*"
)
_PREPARES = re.compile(r"\s*(cd|export|source|\.|set|unset|mkdir|rm|cp|\w+ (run )?build)\s")
_SCRIPT_NAME = re.compile(r"(?i)(^|/)[^./]+$|\.(ba)?sh$|(test|check|verify)[^/]*$")


def is_named_as_test(path: str) -> bool:
    """Whether a runner would pick it up by its name."""
    return matcher(_NAMED_AS_TESTS)(path.rpartition("/")[2])


@dataclass(frozen=True)
class Layout:
    command: str
    paths: tuple[str, ...] = ()
    """`tests.paths`, which overrides the built-in patterns."""

    def kind(self, path: str) -> Kind | None:
        name = path.rpartition("/")[2]
        if any_case_matcher((*_CONFIGS, *(p for p in self.paths if p.startswith("!"))))(path):
            return "config"
        if name in _SHARED or (name in MAKEFILES and {"make", "just"} & set(self.words)):
            return "shared"
        is_test = matcher((*_NAMED_AS_TESTS, *_FOLDERS, *self.paths))(path)
        if path in self._scripts and not (is_test and path.endswith((".py", "js", ".ts", ".rb"))):
            return "script"
        return "test" if is_test else None

    def names(self, path: str) -> bool:
        """Whether the command names the file, by its path or as a module."""
        stem = path.rpartition("/")[2].partition(".")[0]
        modules = words_of(self.command)[2:]
        return path in self.words or any(stem == word.split(".")[-1] for word in modules)

    def goes_on_after(self, report: str) -> bool:
        """Whether more follows the runner behind `&&`, and so runs only if no test fails."""
        *earlier, last = self.command.split("&&")
        name = report.rpartition("/")[2]
        if name in self.command:
            return name not in last
        may_be_runners = [part for part in earlier if not _PREPARES.match(part.split(";")[-1])]
        return bool(may_be_runners) and not RUNS_TESTS.search(last)

    @cached_property
    def words(self) -> list[str]:
        return self._from_top(words_of(self.command))

    @cached_property
    def _scripts(self) -> set[str]:
        """Not the command's arguments: `grep -q x app.py` does not make a test of `app.py`."""
        programs = (
            next((word for word in words_of(part) if not _LAUNCHERS.fullmatch(word)), "")
            for part in re.split(r"[;&|\n()]", self.command)
        )
        return set(self._from_top(list(filter(_SCRIPT_NAME.search, programs))))

    def _from_top(self, words: list[str]) -> list[str]:
        """The words, and the paths that they may mean after the command's `cd`s."""
        folders = accumulate(re.findall(r"\bcd +([^\s;&|()]+)", self.command), posixpath.join)
        paths = (posixpath.normpath(f"{folder}/{word}") for folder in folders for word in words)
        return [*words, *paths]


def words_of(command: str) -> list[str]:
    words = re.findall(r"""[^\s;&|()<>"']+""", command)
    return [word.removeprefix("./").partition("::")[0] for word in words]


def runs_no_tests(command: str) -> bool:
    """Whether it is the user's way to say that there are none."""
    return (
        re.fullmatch(r"(cd .* \|\| exit; )?\s*((/usr)?(/bin/)?true|:|exit 0)\s*", command)
        is not None
    )
