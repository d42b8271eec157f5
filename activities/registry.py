"""Every activity that the worker registers."""

from collections.abc import Callable

from activities import bookkeeping, effects, handover, notifications, prepare
from activities.delivery import branch, merge, pull_request, rebase
from activities.doctor import machine, mcp, model, workspace
from activities.follow import poll
from activities.model import turns
from activities.schedules import scheduler
from activities.testing import merge_tester, run_tests
from activities.tools import call_tool, mcp_tools

ACTIVITIES: list[Callable[..., object]] = [
    prepare.prepare_workspace,
    turns.call_model,
    turns.compact_conversation,
    call_tool.call_tool,
    run_tests.run_tests,
    branch.deliver_branch,
    branch.save_partial_work,
    rebase.rebase,
    merge.merge_branch,
    pull_request.open_pull_request,
    poll.poll_pull_requests,
    merge_tester.merge_tester_work,
    mcp_tools.list_mcp_tools,
    bookkeeping.open_run,
    bookkeeping.plan_run,
    bookkeeping.plan_task,
    bookkeeping.record_update,
    bookkeeping.close_run,
    handover.wait_for_child,
    handover.watch_parent,
    handover.terminate_stray,
    effects.perform_effect,
    notifications.notify,
    scheduler.start_scheduled_run,
    machine.check_machine,
    model.check_model,
    machine.check_forge,
    mcp.check_mcp,
    workspace.check_setup,
    workspace.check_tests,
    workspace.clean_up,
]
