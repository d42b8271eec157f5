"""The `prompts` setting: a folder of templates that replace the shipped ones."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import tomlkit

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Settings
from nightcrew.core.text import one_line, suggest
from nightcrew.core.values import Role
from nightcrew.intake.documents import parse_document, read_text
from nightcrew.prompts import TOOLS, shipped_files, shipped_prompts
from nightcrew.prompts.checking import check_templates, check_tools

_DOCTOR_PROMPT = "checkup.md"


def prompts_for(settings: Settings) -> str:
    """All the prompts, checked, as the JSON that a run pins."""
    if settings.prompts is None:
        return shipped_prompts()
    try:
        files = shipped_files() | _read(Path(settings.prompts))
        check_templates(files)
        check_tools(described := parse_document(files[TOOLS], TOOLS))
    except BadInput as error:
        raise BadInput(f"`prompts` ({settings.prompts}): {error}") from None
    tools = tomlkit.parse(shipped_files()[TOOLS])
    _take_descriptions(tools, described)
    return json.dumps(files | {TOOLS: tomlkit.dumps(tools)})


def _take_descriptions(shipped: dict[str, Any], own: Mapping[str, Any]) -> None:
    """The rest stays as shipped, so a file from an earlier release gains what has been added."""
    for key, value in own.items():
        if isinstance(value, dict):
            _take_descriptions(shipped[key], value)
        elif value != shipped.get(key):
            shipped[key] = value


def _read(folder: Path) -> dict[str, str]:
    if not folder.is_absolute():
        raise BadInput("it must be an absolute path on the worker, since `repo` is a URL.")
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise BadInput(f"{error.strerror}. `nightcrew prompts export DIR` makes one.") from None
    known, files = [name for name in shipped_files() if name != _DOCTOR_PROMPT], {}
    for path in paths:
        if path.name.startswith((".", "#")) or path.name.endswith("~"):  # An editor's, or git's.
            continue
        if path.name not in known:
            raise BadInput(
                f"no prompt is named `{one_line(path.name)}`. {suggest(path.name, known)}"
            )
        # A worker's limits allow the folder, and not whatever a link in it may lead to.
        if Path(os.path.realpath(path)).parent != folder.resolve() or not path.is_file():
            raise BadInput(f"{path.name} must be a file in the folder, not a link out of it.")
        files[path.name] = read_text(path)
        if not files[path.name].strip() and path.stem in get_args(Role):
            raise BadInput(f"{path.name} is empty. Delete it to use the shipped one.")
    return files


def export(files: Mapping[str, str], folder: Path) -> list[str]:
    """Returns the names written. Nothing is overwritten, since it may be a person's only copy."""
    names = [name for name in shipped_files() if name in files and name != _DOCTOR_PROMPT]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(not path.name.startswith(".") for path in folder.iterdir()):
            raise BadInput(f"{folder} is not empty. Name a new folder.")
        for name in names:
            (folder / name).write_text(files[name], encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}.") from None
    return names
