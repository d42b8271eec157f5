"""`nightcrew init`: drafting a repository's first settings file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, filterfalse
from pathlib import Path

import tomlkit

from nightcrew.core.errors import BadInput, Missing
from nightcrew.core.limits.registries import hosts_for
from nightcrew.core.models.providers import PROVIDERS
from nightcrew.core.settings import Settings
from nightcrew.core.validation import validate
from nightcrew.host.subscriptions import check_subscription
from nightcrew.intake.documents import Document
from nightcrew.intake.projects import Commands, Project, recognise, with_linters
from nightcrew.intake.settings_file import FILE_NAME
from nightcrew.workspace.git.repository import Repository

MODELS = (
    "anthropic:claude-sonnet-5-5",
    "openai:gpt-6.1-sol",
    "google:gemini-3.8-flash",
    "openrouter:anthropic/claude-sonnet-5.5",
)
"""The first whose key is set is chosen."""
SUBSCRIBED = ("claude-agent:claude-sonnet-5-5", "openai-codex:gpt-6.1-sol")
"""With no key, the first that is signed in."""


@dataclass(frozen=True)
class Draft:
    path: Path
    commands: Commands
    model: str
    others: tuple[Commands, ...]
    """The repository's other languages, which the draft leaves untested."""
    hosts: tuple[str, ...]
    """Those of the project's package registry."""

    @property
    def document(self) -> Document:
        commands, env = self.commands, tomlkit.inline_table()
        env.update(commands.env)
        settings = {
            "setup": commands.setup,
            "check": list(commands.check),
            "test": commands.test,
            "model": {"name": self.model},
            "tests": commands.junit and {"junit": commands.junit},
            "sandbox": env and {"env": env},
        }
        return {key: value for key, value in settings.items() if value}

    @property
    def text(self) -> str:
        text = f"# `nightcrew doctor` tries these settings.\n{tomlkit.dumps(self.document)}"
        if self.hosts:  # The sandbox's table is the last.
            text += "" if "sandbox" in self.document else "\n[sandbox]\n"
            text += "# Uncomment this to let agents add dependencies without asking you.\n"
            text += f"# {tomlkit.dumps({'allow_hosts': list(self.hosts)})}"
        return text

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
    for place in (folder, *folder.parents):  # The nearest project, or else the top.
        workdir = repository.folder_in(commit, str(place))
        if workdir or place == repository.path or place == place.parent:
            found = recognise(project := Project(repository.git, commit, workdir))
            if found or test is not None or not workdir:
                break
    if test is not None:
        known = found[0] if found else Commands("your command", None, test)
        found = [replace(known, test=test, junit=None, notes=())]
    if not found:
        raise BadInput(
            "The top of the last commit shows no way to run tests with uv, Poetry, pip, pnpm, npm, "
            'Go, Cargo or Make. Name the command: nightcrew init --test "COMMAND"'
        )
    if model is None:
        keyed = (m for m in MODELS if not missing_key(m, variables))
        model = next(chain(keyed, filterfalse(missing_login, SUBSCRIBED)), MODELS[0])
    path, commands = Path(repository.location, workdir, FILE_NAME), with_linters(project, found[0])
    hosts = hosts_for(commands.registry.hosts[0], variables) if commands.registry else ()
    made = Draft(path, commands, model, tuple(found[1:]), hosts)
    validate(Settings, {"test": made.commands.test, "model": {"name": model}}, "nightcrew init")
    return made


def missing_key(model: str, variables: Mapping[str, str]) -> str | None:
    """The usual name of a model's key, if it needs one and that is not set."""
    provider = PROVIDERS[model.partition(":")[0]]
    key = provider.key_env(variables)
    return key if key and not provider.local and not variables.get(key) else None


def missing_login(model: str) -> Missing | None:
    """What a model on a subscription lacks."""
    try:
        if PROVIDERS[provider := model.partition(":")[0]].subscription:
            check_subscription(provider)
    except Missing as missing:
        return missing
    return None
