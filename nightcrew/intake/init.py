"""The first settings file of a repository."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.models.providers import PROVIDERS
from nightcrew.core.settings import Settings
from nightcrew.core.validation import validate
from nightcrew.intake.documents import Document
from nightcrew.intake.projects import Commands, Project, recognise
from nightcrew.intake.settings_file import FILE_NAME
from nightcrew.workspace.git.repository import Repository

_MODELS = ("anthropic:claude-sonnet-4-6", "openai:gpt-6.1-sol")
"""The first whose key is set is chosen."""


@dataclass(frozen=True)
class Draft:
    path: Path
    plan: Commands
    model: str
    others: tuple[Commands, ...]
    """The repository's other languages, which the draft leaves untested."""

    @property
    def text(self) -> str:
        plan = self.plan
        lines = ["# `nightcrew doctor` tries these settings."]
        if plan.setup:
            lines.append(f"setup = {_quoted(plan.setup)}")
        lines += [f"test = {_quoted(plan.test)}", "", "[model]", f"name = {_quoted(self.model)}"]
        if plan.junit:
            lines += ["", "[tests]", f"junit = {_quoted(plan.junit)}"]
        if plan.env:
            pairs = ", ".join(f"{name} = {_quoted(value)}" for name, value in plan.env.items())
            lines += ["", "[sandbox]", f"env = {{ {pairs} }}"]
        return "\n".join(lines) + "\n"

    @property
    def document(self) -> Document:
        return tomllib.loads(self.text)

    def write(self, *, overwrite: bool) -> None:
        try:
            with self.path.open("w" if overwrite else "x", encoding="utf-8") as file:
                file.write(self.text)
        except FileExistsError:
            raise BadInput(
                f"{self.path} exists. `nightcrew doctor` checks it, and `--force` replaces it."
            ) from None
        except OSError as error:
            raise BadInput(f"Cannot write {self.path}: {error.strerror}.") from None


def draft(folder: Path, model: str | None, test: str | None, variables: Mapping[str, str]) -> Draft:
    repository = Repository.around(str(folder), variables)
    _, commit = repository.resolve(None)
    for place in (folder, *folder.parents):  # The nearest project, which in the end is the top.
        workdir = repository.folder_in(commit, str(place))
        if workdir or place == repository.path or place == place.parent:
            plans = recognise(Project(repository.git, commit, workdir))
            if plans or test is not None or not workdir:
                break
    if test is not None:
        known = plans[0] if plans else Commands("your command", None, test)
        plans = [Commands(known.tool, known.setup, test, env=known.env)]
    if not plans:
        raise BadInput(
            "The top of the last commit shows no way to run tests with uv, Poetry, pip, pnpm, npm, "
            'Go, Cargo or Make. Name the command: nightcrew init --test "COMMAND"'
        )
    if model is None:
        model = next((m for m in _MODELS if variables.get(key_of(m) or "")), _MODELS[0])
    made = Draft(Path(repository.location, workdir, FILE_NAME), plans[0], model, tuple(plans[1:]))
    validate(Settings, {"test": made.plan.test, "model": {"name": model}}, "nightcrew init")
    return made


def key_of(model: str) -> str | None:
    """The usual name of a model's key."""
    provider = PROVIDERS.get(model.partition(":")[0])
    return provider.key_env if provider else None


def _quoted(text: str) -> str:
    """A JSON string is a TOML string too, but for the one control character that it leaves bare."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
