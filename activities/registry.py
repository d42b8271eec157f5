"""Which activity takes which kind of step."""

from collections.abc import Awaitable, Callable

from activities import (
    checkup,
    delivery,
    effects,
    joining,
    mcp_checkup,
    merging,
    model,
    model_checkup,
    nights,
    notifications,
    prepare,
    proposing,
    remote_tools,
    runs,
    syncing,
    testing,
    tools,
    workspace_checkup,
)
from nightcrew.core.events import StepKind
from nightcrew.core.steps import Step, TaskPicture

STEPS: dict[StepKind, Callable[[Step], Awaitable[TaskPicture]]] = {
    "prepare": prepare.prepare,
    "model": model.call_model,
    "compact": model.compact,
    "tool": tools.call_tool,
    "test": testing.run_tests,
    "deliver": delivery.deliver,
    "bank": delivery.bank,
    "sync": syncing.sync,
    "merge": merging.merge,
    "propose": proposing.propose,
    "join": joining.join,
    "connect": remote_tools.connect,
}
ACTIVITIES: list[Callable[..., object]] = [
    *STEPS.values(),
    runs.open_run,
    runs.look_at_run,
    runs.look_at_task,
    runs.hear_update,
    runs.close_run,
    effects.perform_effect,
    notifications.notify,
    nights.begin_night,
    checkup.check_machine,
    model_checkup.check_model,
    checkup.check_github,
    mcp_checkup.check_mcp,
    workspace_checkup.check_setup,
    workspace_checkup.check_tests,
    workspace_checkup.end_checkup,
]
