"""Which activity takes which kind of step."""

from collections.abc import Awaitable, Callable

from activities import bookkeeping, effects, notifications, prepare
from activities.delivery import branch, merge, pull_request, rebase
from activities.doctor import machine, mcp, model, workspace
from activities.model import turns
from activities.schedules import scheduler
from activities.testing import merge_tester, run_tests
from activities.tools import call_tool, mcp_tools
from nightcrew.core.planning.plans import Step, TaskPicture
from nightcrew.core.state.events import StepKind

STEPS: dict[StepKind, Callable[[Step], Awaitable[TaskPicture]]] = {
    "prepare": prepare.prepare,
    "model": turns.call_model,
    "compact": turns.compact,
    "tool": call_tool.call_tool,
    "test": run_tests.run_tests,
    "deliver": branch.deliver,
    "bank": branch.bank,
    "sync": rebase.sync,
    "merge": merge.merge,
    "propose": pull_request.propose,
    "join": merge_tester.join,
    "connect": mcp_tools.connect,
}
ACTIVITIES: list[Callable[..., object]] = [
    *STEPS.values(),
    bookkeeping.open_run,
    bookkeeping.look_at_run,
    bookkeeping.look_at_task,
    bookkeeping.hear_update,
    bookkeeping.close_run,
    effects.perform_effect,
    notifications.notify,
    scheduler.begin_night,
    machine.check_machine,
    model.check_model,
    machine.check_github,
    mcp.check_mcp,
    workspace.check_setup,
    workspace.check_tests,
    workspace.end_checkup,
]
