"""Cutting a tool's output to what the model is shown."""

from activities.tools.context import ToolContext
from nightcrew.core.text import clip_lines
from nightcrew.workspace.workspace import Workspace

_RESULT_CHARACTERS = 20_000
_WORTH_CUTTING = 1.25
"""A smaller cut saves less than the turn that it takes to read the rest."""


def output_limit(ctx: ToolContext) -> int:
    """A result must leave room in a small context for the work to go on."""
    return min(_RESULT_CHARACTERS, ctx.run.pins.context_cap(ctx.task.role) // 2)


def command_output(ctx: ToolContext, output: str, workspace: Workspace) -> str:
    if len(output) > (limit := output_limit(ctx)) * _WORTH_CUTTING:
        ctx.remarks.append(f"More of the output is in {workspace.save_output(output)}.")
        output = clip_lines(output, limit)
    return output.rstrip() or "(no output)"
