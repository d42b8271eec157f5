"""What the harness says to the model. A run pins these files when it starts."""

import json
import tomllib
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from jinja2 import DictLoader, StrictUndefined, TemplateError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BaseModel, JsonValue

from nightcrew.core.models.messages import ToolDefinition

TOOLS = "tools.toml"
_OWN_ENTRY = {("coder", "answer"): "coder_answer"}
"""For a tool that means something else to one role."""
_CLOSED: dict[str, JsonValue] = {
    "type": "object",
    "properties": {},
    "required": [],
    "additionalProperties": False,
}
"""The rest of the schema, where a run has pinned an entry that does not give its `type`."""


def shipped_files() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("*.*"))
    return {f.name: f.read_text(encoding="utf-8") for f in files if f.suffix in (".md", ".toml")}


def shipped_prompts() -> str:
    return json.dumps(shipped_files())


class _Sandboxed(ImmutableSandboxedEnvironment):
    def is_safe_attribute(self, obj: object, attr: str, value: object) -> bool:
        """A template may be a user's, and pydantic has public methods that read files."""
        inherited = isinstance(obj, BaseModel) and attr in dir(BaseModel)
        return not inherited and super().is_safe_attribute(obj, attr, value)


def environment(files: Mapping[str, str]) -> ImmutableSandboxedEnvironment:
    return _Sandboxed(
        loader=DictLoader(files), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


class Prompts:
    def __init__(self, pinned: str) -> None:
        # A run that is older than a prompt has none pinned, and takes today's.
        self._files: dict[str, str] = shipped_files() | json.loads(pinned)
        self._templates = environment(self._files)

    def render(self, name: str, **values: object) -> str:
        try:
            return self._templates.get_template(f"{name}.md").render(values).strip()
        except Exception as error:  # An expression can raise anything, and will do so again.
            raise TemplateError(f"{name}.md: {error}") from error

    def uses(self, name: str, variable: str) -> bool:
        """Whether the template does, or one that it includes."""
        used, included = _references(self._files[f"{name}.md"])
        parts = (part.removesuffix(".md") for part in included)
        return variable in used or any(self.uses(part, variable) for part in parts)

    def tools(
        self, names: Iterable[str], role: str = "", without: Collection[str] = ()
    ) -> tuple[ToolDefinition, ...]:
        """`without` names arguments that this run has no use for."""
        described, keys = self._described, {n: _OWN_ENTRY.get((role, n), n) for n in names}
        return tuple(
            _define(n, dict(described[key]), without) for n, key in keys.items() if key in described
        )

    @cached_property
    def _described(self) -> dict[str, dict[str, JsonValue]]:
        return tomllib.loads(self._files[TOOLS])


@lru_cache(256)
def _references(template: str) -> tuple[set[str], list[str]]:
    """Its variables, and the files that it includes."""
    tree = environment({}).parse(template)
    included = filter(None, meta.find_referenced_templates(tree))
    return meta.find_undeclared_variables(tree), list(included)


def _define(name: str, entry: dict[str, JsonValue], without: Collection[str]) -> ToolDefinition:
    description = str(entry.pop("description")).strip()
    if isinstance(arguments := entry.get("properties"), dict):
        entry["properties"] = {key: value for key, value in arguments.items() if key not in without}
    schema = entry if "type" in entry else _CLOSED | entry
    return ToolDefinition(name=name, description=description, parameters=schema)


load_prompts = lru_cache(8)(Prompts)
