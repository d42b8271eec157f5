"""Detecting how a repository is set up and tested. Each tool has a recogniser function."""

from collections.abc import Callable

from nightcrew.intake.projects import go_cargo_make, node, python
from nightcrew.intake.projects.linters import with_linters
from nightcrew.intake.projects.project import Commands, Project

__all__ = ["Commands", "Project", "recognise", "with_linters"]

_Recogniser = Callable[[Project], Commands | None]
_LANGUAGES: dict[tuple[str, ...], tuple[_Recogniser, ...]] = {
    (".py",): (python.uv, python.poetry, python.pip),
    (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"): (node.pnpm, node.npm),
    (".go",): (go_cargo_make.go,),
    (".rs",): (go_cargo_make.cargo,),
}
"""Each language's file suffixes, and its recognisers. The first that matches is used."""


def recognise(project: Project) -> list[Commands]:
    """The commands for each language, starting with the one that has the most files."""

    def size(suffixes: tuple[str, ...]) -> int:
        return sum(path.endswith(suffixes) for path in project.files)

    def first(*recognisers: _Recogniser) -> list[Commands]:
        return next(([commands] for each in recognisers if (commands := each(project))), [])

    languages = sorted(_LANGUAGES, key=size, reverse=True)
    found = [commands for language in languages for commands in first(*_LANGUAGES[language])]
    if project.folder:  # Loose tests, or the Makefile of the docs, do not make a folder a project.
        return found
    return found or first(go_cargo_make.make, python.loose_tests, node.loose_tests)
