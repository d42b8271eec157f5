"""The commands that a person can send to a run. They are also the signals of the `Run` workflow.

Each one's docstring describes it in the workflow's metadata.
"""

from typing import Annotated, ClassVar, Self, get_args

from pydantic import Field, StrictBool, model_validator

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Allowance, TaskId, Text
from nightcrew.core.text import one_line, suggest
from nightcrew.core.tools.arguments import Prose
from nightcrew.core.validation import validate
from nightcrew.core.values import Value

WAKE = "wake"
"""The signal that only tells a workflow to read the journal again."""

Name = Annotated[str, Field(min_length=1, max_length=200)]


class BaseCommand(Value):
    name: ClassVar[str]
    by: Name | None = None
    key: Name | None = None
    """A second command with the same key changes nothing."""


class Pause(BaseCommand):
    """Pause after each task's current turn."""

    name = "pause"


class Stop(BaseCommand):
    """Interrupt all work now."""

    name = "stop"


class Steer(BaseCommand):
    """Message a task's coder, reopening the task if necessary."""

    name = "steer"
    task: Name
    message: Text


class Add(BaseCommand):
    """Add a task."""

    name = "add"
    id: TaskId | None = None
    brief: Text
    after: Annotated[tuple[Name, ...], Field(max_length=50)] = ()


class Drop(BaseCommand):
    """Skip a task until it is retried, or stop following its pull request."""

    name = "drop"
    task: Name


class Resume(BaseCommand):
    """Continue a paused or stopped run."""

    name = "resume"


class Retry(BaseCommand):
    """Continue a shelved `task` or failed effect, or with `all` every shelved task."""

    name = "retry"
    task: Name | None = None
    all: StrictBool | None = None

    @model_validator(mode="after")
    def _names_one_or_all(self) -> Self:
        if bool(self.task) == bool(self.all):
            raise ValueError("give either `task`, or `all` as true")
        return self


class TopUp(BaseCommand, Allowance):
    """Add to the budget of the run, or to the one that `request` is about."""

    name = "top_up"
    request: Name | None = None
    """The budget request that it answers. With none, it is for the run as a whole."""

    @property
    def amount(self) -> Allowance:
        return Allowance.model_validate(self.given)

    @model_validator(mode="after")
    def _adds_something(self) -> Self:
        if not any(self.given.values()):
            raise ValueError("give an amount of usd, tokens, turns, tool_calls or time")
        return self


class Approve(BaseCommand):
    """Approve a request, or accept a question's guess."""

    name = "approve"
    request: Name
    by: Name


class Reject(BaseCommand):
    """Reject a request. With `final`, its task is shelved and not revised."""

    name = "reject"
    request: Name
    by: Name
    reason: Prose
    final: StrictBool = False


class AnswerQuestion(BaseCommand):
    """Answer a coder's question."""

    name = "answer"
    request: Name
    by: Name
    text: Prose


Command = (
    Pause | Stop | Resume | Steer | Add | Drop | Retry | TopUp | Approve | Reject | AnswerQuestion
)
COMMANDS: dict[str, type[Command]] = {command.name: command for command in get_args(Command)}


def parse_command(name: str, payload: object) -> Command:
    if name not in COMMANDS:
        raise BadInput(f"Unknown signal `{one_line(name)}`. {suggest(name, COMMANDS)}")
    return validate(COMMANDS[name], {} if payload is None else payload, name)
