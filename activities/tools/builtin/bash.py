"""`bash`: run a command in the sandbox."""

import time

from activities.tools.context import ToolContext
from activities.tools.output import command_result
from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Text
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.text import decode_output
from nightcrew.core.values import Value

_LONGEST_COMMAND = 120_000  # Linux refuses one argument of 128 KB.
_FILE_CLOCK_LAG = 10_000_000  # Nanoseconds.


class Arguments(Value):
    command: Text


def run(ctx: ToolContext, args: Arguments) -> str:
    if len(args.command.encode()) > _LONGEST_COMMAND:
        raise BadInput("The command is too long. Write it to a file and run that.")
    settings = ctx.run.settings
    with ctx.workspace() as workspace:
        started = time.time_ns() - _FILE_CLOCK_LAG
        finished = workspace.bash(args.command, min(settings.timeouts.command, ctx.time_left))
        ctx.failed |= finished.end != 0
        # A new file that the command names is the coder's own, unless only the tests name it.
        own = Layout(args.command.replace(ctx.task.spec.test or settings.test, " "))
        workspace.note_named(args.command, set(own.words) - {ctx.run.pins.junit}, since=started)
        output = ctx.step.redact(decode_output(finished.output))
        return command_result(ctx, output, workspace, f"The command {finished.ending}")
