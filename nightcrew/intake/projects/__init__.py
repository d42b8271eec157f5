"""Detecting how a repository is set up and tested. Each tool has a recogniser function."""

from collections.abc import Callable
from typing import NamedTuple

from nightcrew.intake.projects import compiled, node, python
from nightcrew.intake.projects.project import Commands, Project

__all__ = ["Commands", "Project", "recognise"]


class _Language(NamedTuple):
    suffixes: tuple[str, ...]
    recognisers: tuple[Callable[[Project], Commands | None], ...]
    """The first that matches is used."""


_LANGUAGES = (
    _Language((".py",), (python.uv, python.poetry, python.pip)),
    _Language((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"), (node.pnpm, node.npm)),
    _Language((".go",), (compiled.go,)),
    _Language((".rs",), (compiled.cargo,)),
)


def recognise(project: Project) -> list[Commands]:
    """The commands for each language, starting with the one that has the most files."""

    def size(language: _Language) -> int:
        return sum(path.endswith(language.suffixes) for path in project.files)

    def first(*recognisers: Callable[[Project], Commands | None]) -> list[Commands]:
        return next(([commands] for each in recognisers if (commands := each(project))), [])

    languages = sorted(_LANGUAGES, key=size, reverse=True)
    found = [commands for language in languages for commands in first(*language.recognisers)]
    if project.folder:  # Loose tests, or the Makefile of the docs, do not make a folder a project.
        return found
    return found or first(compiled.make, python.loose_tests, node.loose_tests)
