"""Telling how a repository is set up and tested. Each tool has a recogniser: a plan, or None."""

from collections.abc import Callable
from typing import NamedTuple

from nightcrew.intake.projects import compiled, node, python
from nightcrew.intake.projects.project import Commands, Project

__all__ = ["Commands", "Project", "recognise"]


class _Language(NamedTuple):
    suffixes: tuple[str, ...]
    recognisers: tuple[Callable[[Project], Commands | None], ...]
    """The first to answer is taken."""


_LANGUAGES = (
    _Language((".py",), (python.uv, python.poetry, python.pip)),
    _Language((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"), (node.pnpm, node.npm)),
    _Language((".go",), (compiled.go,)),
    _Language((".rs",), (compiled.cargo,)),
)


def recognise(project: Project) -> list[Commands]:
    """A plan for each language, that with the most files first. With no manifest, a fallback."""

    def size(language: _Language) -> int:
        return sum(path.endswith(language.suffixes) for path in project.files)

    def first(*recognisers: Callable[[Project], Commands | None]) -> list[Commands]:
        return next(([plan] for each in recognisers if (plan := each(project))), [])

    languages = sorted(_LANGUAGES, key=size, reverse=True)
    plans = [plan for language in languages for plan in first(*language.recognisers)]
    if project.folder:  # Loose tests, or the Makefile of the docs, make no project of a folder.
        return plans
    return plans or first(compiled.make, python.loose_tests, node.loose_tests)
