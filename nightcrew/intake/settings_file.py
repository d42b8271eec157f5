"""Finding, reading and validating the settings, and making their paths absolute."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path

from nightcrew.core.durations import next_occurrence
from nightcrew.core.errors import BadInput
from nightcrew.core.names import task_id_for
from nightcrew.core.settings import MAX_SETTINGS_BYTES, Settings, TaskSettings
from nightcrew.core.state.pins import Backlog, Overrides
from nightcrew.core.text import one_line
from nightcrew.core.validation import validate
from nightcrew.host.home import Home
from nightcrew.intake.backlog.task_files import named_tasks
from nightcrew.intake.documents import Document, decode, parse_document, read_document
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository, is_url

FILE_NAME = "nightcrew.toml"
_INPUT = "the workflow's input"


@dataclass(frozen=True)
class LoadedSettings:
    """The settings as the user wrote them, and where they came from."""

    settings: Settings
    source: Path | None
    backlog: Backlog | None = None
    zone: tzinfo | None = None
    """That of the curfew and the daily budget. None is this machine's."""
    overrides: Overrides = field(default_factory=Overrides)
    """Those that `settings` already holds."""

    def with_tasks(self, tasks: Iterable[TaskSettings]) -> "LoadedSettings":
        return replace(self, settings=self.settings.but(tasks=tuple(tasks)))

    @property
    def json(self) -> str:
        """Without the defaults. This is the `Run` workflow's input."""
        return self.settings.model_dump_json(exclude_unset=True)

    @property
    def name(self) -> str:
        return " with ".join(filter(None, [str(self.source or _INPUT), self.overrides.flags]))


def find_settings(start: Path) -> Path | None:
    """The settings file of this folder, or of one above it in the same repository."""
    for folder in (start, *start.parents):
        if (folder / FILE_NAME).exists():
            return folder / FILE_NAME
        if (folder / ".git").exists():
            break
    return None


def settings_file(named: Path | None) -> Path:
    """The file that `--config` names, or else the current folder's."""
    if path := named or find_settings(Path.cwd()):
        return path
    raise BadInput(
        f"There is no {FILE_NAME} here. `nightcrew init` writes one, or name one with --config."
    )


def from_file(path: Path, brief: str | None = None, zone: tzinfo | None = None) -> LoadedSettings:
    """A brief replaces the file's tasks."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would follow a linked file.
    document = anchored(read_document(path), path.parent)
    if brief is not None:
        document["tasks"] = [{"id": task_id_for(brief), "brief": brief}]
    return _checked(document, path, zone)


def from_input(given: object, home: Home, variables: Mapping[str, str]) -> LoadedSettings:
    """The input of a run that the `temporal` CLI started. The repository's file fills its gaps."""
    repo = given.get("repo") if isinstance(given, dict) else None
    if not (
        isinstance(given, dict) and isinstance(repo, str) and (is_url(repo) or repo[:1] == "/")
    ):
        raise BadInput(
            "The workflow's input must be a JSON object whose `repo` is an absolute path or a URL. "
            "`nightcrew spec` prints one."
        )
    if isinstance(tasks := given.get("tasks"), list):
        given = given | {"tasks": named_tasks(tasks, _INPUT)}
    if {"test", "model"} <= given.keys():
        return _checked(anchored(given, Path(repo)), None)
    if is_url(repo):
        repository = Repository(repo, variables)
        _, commit = repository.resolve(str(given["base"]) if given.get("base") else None)
        stored = Mirror.fetch(home, repository, commit).git.ask("show", f"{commit}:{FILE_NAME}")
        name = f"{FILE_NAME} in {repo}"
        committed = parse_document(decode(os.fsencode(stored or ""), name), name)
        return _checked(_overlaid(committed, given), None)
    path = Path(repo, FILE_NAME)
    if not path.exists():
        raise BadInput(f"The workflow's input needs `test` and `model`, as there is no {path}.")
    return _checked(anchored(_overlaid(read_document(path), given), path.parent), path)


def _overlaid(file: Document, given: Document) -> Document:
    """The input's table replaces the file's, whichever of its two names each uses."""
    names = {"forge", "github"}
    replaced = names if names & given.keys() else set()
    return {key: value for key, value in file.items() if key not in replaced} | given


def _checked(document: Document, source: Path | None, zone: tzinfo | None = None) -> LoadedSettings:
    name = str(source or _INPUT)
    settings = validate(Settings, document, name)
    if (curfew := settings.timeouts.curfew) and curfew.tzinfo is None:
        moment = datetime.fromtimestamp(next_occurrence(curfew.replace(tzinfo=zone), time.time()))
        fixed = curfew.replace(tzinfo=timezone(moment.astimezone(zone).utcoffset() or timedelta()))
        settings = settings.but(timeouts=settings.timeouts.but(curfew=fixed))
    return within_size(LoadedSettings(settings, source, zone=zone), name)


def within_size(loaded: LoadedSettings, name: str) -> LoadedSettings:
    if len(loaded.json.encode()) > MAX_SETTINGS_BYTES:
        raise BadInput(
            f"{name}: the settings are over the limit of {MAX_SETTINGS_BYTES:,} bytes, with "
            "their tasks."
        )
    return loaded


def anchored(document: Document, folder: Path) -> Document:
    """The document with its relative paths made absolute, from `folder`."""

    def absolute(path: object) -> object:
        if not isinstance(path, str) or not path.strip() or "\0" in path:
            return path  # Validation says what is wrong with it.
        return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111

    def anchor(key: str, value: object) -> object:
        match key, value:
            case "repo", str() if not is_url(str(value)):
                return absolute(value)
            case "prompts" | "files", str():
                return absolute(value)
            case "tasks", [*tasks]:  # Those of an eval file name paths.
                return [anchor("task", task) for task in tasks]
            case "read", [*paths]:
                return list(map(absolute, paths))
            case "name", str(name) if name.startswith("scripted:"):
                return f"scripted:{absolute(name.removeprefix('scripted:'))}"
            case _, dict(table) if key != "env":
                return {inner: anchor(inner, entry) for inner, entry in table.items()}
            case _:
                return value

    return {key: anchor(key, value) for key, value in ({"repo": "."} | document).items()}


def differences(old: Settings, new: Settings) -> list[str]:
    """A line for each setting that differs."""
    before, after = (dict(_flattened("", _comparable(settings))) for settings in (old, new))
    return [
        f"{key}: {_contrast(before.get(key, 'unset'), after.get(key, 'unset'))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _contrast(old: str, new: str) -> str:
    """Both values, from shortly before their first difference."""
    shared = len(os.path.commonprefix([old, new]))  # noqa: RUF071 - these are not paths.
    sides = (f"…{side[shared - 20 :]}" if shared > 40 else side for side in (old, new))
    return " -> ".join(one_line(side, 60) for side in sides)


def _comparable(settings: Settings) -> Document:
    document = settings.model_dump(mode="json", exclude_none=True)
    document["tasks"] = {task.pop("id"): task for task in document["tasks"]}
    document.pop("github", None)
    document["forge"] = settings.forge.model_dump(exclude_none=True)
    document["roles.tester"] = settings.roles.tester is not None  # Its table may be empty.
    if curfew := settings.timeouts.curfew:  # Its offset moves with summer time.
        document["timeouts"]["curfew"] = curfew.replace(tzinfo=None).isoformat()
    return document


def _flattened(prefix: str, document: Document) -> Iterator[tuple[str, str]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _flattened(f"{prefix}{key}.", value)
        else:
            plain = int(value) if isinstance(value, float) and value.is_integer() else value
            yield f"{prefix}{key}", json.dumps(plain, ensure_ascii=False)
