"""The registry of built-in tools, in the order in which they are offered.

To add one, write its module in `builtin/`, list it here, and describe it to the model in
`nightcrew/prompts/tools.toml`.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from activities.step.context import pinned_prompts
from activities.tools.builtin import (
    answer,
    ask,
    bash,
    delegate,
    edit_file,
    give_up,
    read_file,
    reply,
    request_host,
    run_tests,
    submit,
    verdict,
    write_file,
)
from activities.tools.context import ToolContext
from nightcrew.core.models.messages import ToolDefinition
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.tools.arguments import Verdict
from nightcrew.core.values import Role, Value


class Handler(Protocol):
    def __call__(self, ctx: ToolContext, args: Any) -> str:
        """The result for the model. Raise `BadInput` to tell it of a mistake.

        It runs in a thread, and again after a crash, so it may change nothing but the workspace.
        """


@dataclass(frozen=True)
class Tool:
    arguments: type[Value]
    handler: Handler
    roles: tuple[Role, ...]
    changes_files: bool = False
    carries_words: bool = False
    """Its arguments are for someone to read, so none is a mere comment on the call."""


_WRITERS: tuple[Role, ...] = ("coder", "tester")
_EVERYONE: tuple[Role, ...] = (*_WRITERS, "reviewer", "subagent")
TOOLS = {
    "bash": Tool(bash.Arguments, bash.run, _EVERYONE, changes_files=True),
    "read_file": Tool(read_file.Arguments, read_file.run, _EVERYONE),
    "write_file": Tool(write_file.Arguments, write_file.run, _WRITERS, changes_files=True),
    "edit_file": Tool(edit_file.Arguments, edit_file.run, _WRITERS, changes_files=True),
    "run_tests": Tool(run_tests.Arguments, run_tests.run, _WRITERS),
    "submit": Tool(submit.Arguments, submit.run, _WRITERS, carries_words=True),
    "give_up": Tool(give_up.Arguments, give_up.run, _WRITERS, carries_words=True),
    "verdict": Tool(Verdict, verdict.run, ("reviewer",), carries_words=True),
    "answer": Tool(answer.Arguments, answer.run, ("coder", "subagent"), carries_words=True),
    "ask": Tool(ask.Arguments, ask.run, ("coder",), carries_words=True),
    "request_host": Tool(request_host.Arguments, request_host.run, ("coder",), carries_words=True),
    "reply": Tool(reply.Arguments, reply.run, ("coder",), carries_words=True),
    "delegate": Tool(delegate.Arguments, delegate.run, ("coder", "subagent"), carries_words=True),
}


def offered(role: Role) -> list[str]:
    return [name for name, tool in TOOLS.items() if role in tool.roles]


def tools_of(run: Run, task: Task) -> tuple[ToolDefinition, ...]:
    """Those of its role that the settings allow, and that the run's pinned prompts describe."""
    asks, follow = run.settings.limits.questions > 0, run.settings.follow
    allowed = {
        "delegate": run.may_delegate(task),
        "ask": asks,
        "request_host": asks and run.settings.sandbox.isolated,
        "reply": bool((follow and follow.reviews) or task.following.threads),
    }
    names = [name for name in offered(task.role) if allowed.get(name, True)]
    return pinned_prompts(run.pins.prompts).tools(names, task.role, () if follow else ("revision",))
