"""Arguments and options that several commands take, and a check on combining them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nightcrew.core.errors import BadInput

RunId = Annotated[str, Argument(metavar="RUN", help="The run's id.")]
TaskId = Annotated[str, Argument(metavar="TASK", help="The task's id.")]
OnlyTask = Annotated[str | None, Option("--task", metavar="TASK", help="Show only this task.")]
Checkpoint = Annotated[
    str, Argument(metavar="TASK@N", help="The task after its turn N. TASK@0 is its start.")
]
EmptyFolder = Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
By = Annotated[
    str | None, Option(metavar="NAME", help="The name to record in the audit. Default: your login.")
]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="The settings file. Default: nightcrew.toml.")
]
Reload = Annotated[bool, Option("--reload-config", help="Read the settings file again first.")]
Base = Annotated[
    str | None, Option(metavar="REF", help="Start from this branch, tag or commit, and not `base`.")
]
Model = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="Use this model, or the models in this settings file."),
]
Again = Annotated[
    bool,
    Option("--again", help="Also take the tasks of --tasks that have landed or were answered."),
]
Brief = Annotated[
    str | None, Argument(help="What to do. This one task replaces those in the settings.")
]
Tasks = Annotated[
    Path | None, Option(metavar="FILE", help="Read the tasks from a Markdown, TOML or JSON file.")
]
Issues = Annotated[
    list[int] | None, Option(metavar="N", min=1, help="Work on an issue. Can be repeated.")
]
Labels = Annotated[
    list[str] | None, Option(metavar="NAME", help="Work on the open issues that have this label.")
]


def refuse_together(option: str, given: bool, others: dict[str, bool]) -> None:
    for other, also in others.items():
        if given and also:
            raise BadInput(f"`{option}` and `{other}` do not go together. Leave one out.")


Subscription = Annotated[str, Argument(metavar="PROVIDER", help="`openai-codex`.")]


def check_is_chatgpt(provider: str, command: str) -> None:
    if provider == "claude-agent":
        raise BadInput(f"Claude Code keeps its own login. Use `claude auth {command}`.")
    if provider != "openai-codex":
        raise BadInput(f"Only `openai-codex` has a {command}. Other providers take a key.")
