"""A pydantic-ai agent in a Temporal workflow, with timeouts set for a quick recovery."""

import asyncio
import os
from datetime import timedelta

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.temporal import (
    PydanticAIPlugin,
    PydanticAIWorkflow,
    TemporalDurability,
)
from pydantic_ai.models.openai import OpenAIChatModel
from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from shell import BRIEF, bash

ACTIVITIES = workflow.ActivityConfig(
    start_to_close_timeout=timedelta(minutes=5),
    heartbeat_timeout=timedelta(seconds=3),
    retry_policy=RetryPolicy(initial_interval=timedelta(seconds=0.2)),
)
agent = Agent(
    OpenAIChatModel("scripted"),  # Named by a string, it fails to import in the sandbox.
    name="bench",
    tools=[bash],
    capabilities=[TemporalDurability(activity_config=ACTIVITIES)],
)


@workflow.defn
class Work(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self) -> str:
        return (await agent.run(BRIEF, usage_limits=UsageLimits(request_limit=None))).output


async def main() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[PydanticAIPlugin()])
    sticky = timedelta(seconds=1)
    async with Worker(
        client, task_queue="bench", workflows=[Work], sticky_queue_schedule_to_start_timeout=sticky
    ):
        await client.execute_workflow(
            Work.run,
            id="bench",
            task_queue="bench",
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )


if __name__ == "__main__":
    asyncio.run(main())
