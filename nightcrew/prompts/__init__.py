"""What the harness says to the model. A run pins these files when it starts."""

import json
import tomllib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from jinja2 import DictLoader, StrictUndefined
from jinja2.sandbox import SandboxedEnvironment
from pydantic import JsonValue

from nightcrew.core.messages import ToolDefinition


def _shipped() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("*.*"))
    return {f.name: f.read_text(encoding="utf-8") for f in files if f.suffix in (".md", ".toml")}


def shipped_prompts() -> str:
    return json.dumps(_shipped())


class Prompts:
    def __init__(self, pinned: str) -> None:
        # A run that is older than a prompt has none pinned, and takes today's.
        self._files: dict[str, str] = _shipped() | json.loads(pinned)
        self._templates = SandboxedEnvironment(
            loader=DictLoader(self._files),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def render(self, name: str, **values: object) -> str:
        return self._templates.get_template(f"{name}.md").render(values).strip()

    def tools(self, names: Iterable[str]) -> tuple[ToolDefinition, ...]:
        described = tomllib.loads(self._files["tools.toml"])
        return tuple(_define(name, described[name]) for name in names if name in described)


def _define(name: str, entry: dict[str, JsonValue]) -> ToolDefinition:
    schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    description = str(entry.pop("description")).strip()
    return ToolDefinition.model_validate(
        {"name": name, "description": description, "parameters": schema | entry}
    )


load_prompts = lru_cache(8)(Prompts)
