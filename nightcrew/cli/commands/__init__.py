"""The list of commands. Only the one in use is imported, so that the CLI starts fast.

`nightcrew NAME` is the module `PANEL/NAME.py`. Its docstring is the help text, and its `command` is
a function, or a `Typer` if it has subcommands.
"""

import ast
import gc
import sys
from collections import UserDict
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from typer import Context, Typer
from typer.core import TyperCommand, TyperGroup, TyperOption
from typer.main import get_group

PANELS = {
    "start": ["init", "doctor", "run", "spec", "login", "logout", "demo"],
    "follow": ["wait", "status", "report", "diff", "log", "web"],
    "decide": ["inbox", "approve", "answer", "reject", "top-up", "retry", "clean"],
    "interrupt": ["pause", "resume", "steer", "add", "drop", "stop"],
    "investigate": ["trace", "context", "metrics", "audit"],
    "quality": ["eval", "prompts"],
    "rewind": ["checkout", "fork", "futures", "replay", "bottle"],
    "operate": ["up", "down", "worker", "builds", "prune", "backup", "chaos", "schedule", "watch"],
}
_PANEL_OF = {name: panel for panel, names in PANELS.items() for name in names}


class LazyGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _ImportedOnUse(_PANEL_OF)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Listing the commands reads their docstrings, and imports none of them."""
        self.commands = {name: _help_entry(name, panel) for name, panel in _PANEL_OF.items()}
        _hide_types_of_flags(self)
        super().format_help(ctx, formatter)


class _ImportedOnUse(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        module = _import(f"{__name__}.{self.data[name]}.{name.replace('-', '_')}")
        parent = Typer()
        if isinstance(module.command, Typer):
            parent.add_typer(module.command, name=name, help=module.__doc__)
        else:
            parent.command(name, help=module.__doc__)(module.command)
        _hide_types_of_flags(command := get_group(parent).commands[name])
        return command


def _hide_types_of_flags(command: Any) -> None:
    """Typer's help shows `--json <bool>`, as if the flag took a value."""
    for parameter in command.get_params(Context(command)):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _hide_types_of_flags(inner)


def _import(name: str) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()  # The imports make many objects and little garbage.
    try:
        return import_module(name)
    finally:
        gc.freeze()  # Or the next collection would walk them all.
        gc.enable()


def _help_entry(name: str, panel: str) -> TyperCommand:
    source = Path(__file__).parent / panel / f"{name.replace('-', '_')}.py"
    text = ast.get_docstring(ast.parse(source.read_bytes()))
    return TyperCommand(name, help=text, rich_help_panel=panel.capitalize())
