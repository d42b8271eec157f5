"""One task, from its brief to its delivery.

    prepare -> the coder's turns -> tests -> the reviewer's turns -> deliver -> merge or PR
                      ^               |               |
                      +---- failures -+--- findings --+

A turn is one model call and then each tool call of its reply. The coder's turns end when it calls
`submit`, and the reviewer's when it calls `verdict`. With `[roles.tester]`, a second `Task` writes
tests beside the coder, and they are merged in before the first test run. The transitions are in
`nightcrew.core.fold.lifecycle`, and `nightcrew.core.planning.plans` picks each next step.
"""

from temporalio import workflow

from activities.bookkeeping import plan_task
from activities.delivery.branch import deliver_branch, save_partial_work
from activities.delivery.merge import merge_branch
from activities.delivery.pull_request import open_pull_request
from activities.delivery.rebase import rebase
from activities.model.turns import call_model, compact_conversation
from activities.prepare import prepare_workspace
from activities.testing.merge_tester import merge_tester_work
from activities.testing.run_tests import run_tests
from activities.tools.call_tool import call_tool
from activities.tools.mcp_tools import list_mcp_tools
from nightcrew.core.planning.plans import Step, TaskPlan, TaskRef
from workflows.handover import outlive_handover
from workflows.policies import (
    BOOKKEEPING,
    DELIVERY,
    MODEL_CALL,
    SETUP,
    TESTS,
    TOOL_CALL,
    execute,
    execute_step,
)
from workflows.waiting import history_is_long, wait_until


@workflow.defn(name="Task")
class Task:
    """Takes steps until there is none to take, and then returns.

    That is when the task is done, is on the shelf, is paused, or needs a person. It never waits for
    one itself: `Run` does, and then starts a new `Task`, which carries on from the journal.
    """

    def __init__(self) -> None:
        self._nudged = False
        self._winding_down = False

    @workflow.run
    async def run(self, task: TaskRef) -> None:
        await outlive_handover(self._work(task), self.wind_down)

    async def _work(self, task: TaskRef) -> None:
        plan = await execute(plan_task, BOOKKEEPING, task)
        was_merging = plan.merging
        while plan.step:
            if plan.wait:  # A backoff, a rate limit, an open circuit breaker or a usage limit.
                await wait_until(lambda: self._nudged or self._winding_down, plan.wait)
                if self._winding_down:
                    return
            self._nudged = False
            plan = await self._take(plan.step)
            if plan.merging != was_merging:
                return  # It has joined or left the merge queue, so `Run` shares out the slots anew.
            if plan.news or self._may_wind_down(plan) or history_is_long(limit=plan.history_events):
                return

    async def _take(self, step: Step) -> TaskPlan:
        """The kinds of step are stored in the journal, so they keep their short names."""
        match step.does:
            # The workspace: a checkout of the base commit, `setup`, and the base's test results.
            case "prepare":
                return await execute_step(prepare_workspace, SETUP, step)
            case "connect":
                return await execute_step(list_mcp_tools, TOOL_CALL, step)

            # A turn of the coder, the reviewer, the tester or a sub-agent. A model call that fails
            # does not raise: see `policies`.
            case "model":
                return await execute_step(call_model, MODEL_CALL, step)
            case "tool":
                return await execute_step(call_tool, TOOL_CALL, step)
            case "compact":
                return await execute_step(compact_conversation, MODEL_CALL, step)

            # The coder has submitted. If the tests pass, the next turns are the reviewer's.
            case "join":
                return await execute_step(merge_tester_work, TESTS, step)
            case "test":
                return await execute_step(run_tests, TESTS, step)

            # The reviewer has accepted. Every merge needs a person's approval, as by default does a
            # pull request. Until then the plan has no step, so this workflow returns.
            case "deliver":
                return await execute_step(deliver_branch, DELIVERY, step)
            case "merge":
                return await execute_step(merge_branch, DELIVERY, step)
            case "propose":
                return await execute_step(open_pull_request, DELIVERY, step)

            # The base has moved, so the change is rebased and tested again.
            case "sync":
                return await execute_step(rebase, SETUP, step)

            # A person would not raise the budget, so the work so far goes on a branch.
            case "bank":
                return await execute_step(save_partial_work, DELIVERY, step)

    def _may_wind_down(self, plan: TaskPlan) -> bool:
        """Not in mid-turn: a turn's tool calls are finished by the code that began the turn."""
        if self._winding_down and plan.step and plan.step.does == "tool":
            workflow.deprecate_patch("whole-turns")
            return False
        return self._winding_down

    @workflow.signal
    def nudge(self) -> None:
        """A command was recorded, such as a pause, which may make a backoff pointless."""
        self._nudged = True

    @workflow.signal
    def wind_down(self) -> None:
        """Return at the end of this turn: `Run` has continued as new, or a new build is waiting."""
        self._winding_down = True
