"""`bash`: run a command in the sandbox."""

import time
from typing import Annotated

from pydantic import Field

from activities.tools.context import ToolContext
from activities.tools.output import command_output
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.resources import Breach
from nightcrew.core.settings import Text
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.text import decode_output
from nightcrew.core.values import Value

_LONGEST_COMMAND = 120_000  # Linux refuses one argument of 128 KB.
_FILE_CLOCK_LAG = 10_000_000  # Nanoseconds.


class Arguments(Value):
    command: Text
    timeout: Annotated[float, Field(gt=0)] | None = None


def run(ctx: ToolContext, args: Arguments) -> str:
    if len(args.command.encode()) > _LONGEST_COMMAND:
        raise BadInput("The command is too long. Write it to a file and run that.")
    settings = ctx.run.settings
    # No longer than `run_tests` could take.
    longest = max(settings.timeouts.command, *settings.timeouts.test)
    limit = min(args.timeout or settings.timeouts.command, longest, ctx.time_left)
    with ctx.workspace() as workspace:
        started = time.time_ns() - _FILE_CLOCK_LAG
        finished = workspace.bash(args.command, limit)
        ctx.failed |= finished.end != 0
        ctx.stopped = finished.end.resource if isinstance(finished.end, Breach) else ""
        # A new file that the command names is the coder's own, unless only the tests name it.
        own = Layout(args.command.replace(ctx.task.spec.test or settings.test, " "))
        workspace.note_named(args.command, set(own.words) - {ctx.run.pins.junit}, since=started)
        ctx.touched.update(map(workspace.within, own.words))
        output = ctx.step.redact(decode_output(finished.output))
        shown = command_output(ctx, output, workspace)
    return shown if finished.end == 0 else f"{shown}\n[The command {finished.ending}.]"
