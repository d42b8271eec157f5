"""A pydantic-ai agent in a DBOS workflow, on SQLite."""

import asyncio
import os

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from shell import BRIEF, bash

DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{os.environ['STATE']}/dbos.db"})
agent = Agent("openai-chat:scripted", name="bench", capabilities=[DBOSDurability()])
agent.tool_plain(DBOS.step()(bash))


@DBOS.workflow()
async def work() -> str:
    return (await agent.run(BRIEF, usage_limits=UsageLimits(request_limit=None))).output


async def main() -> None:
    DBOS.launch()  # This also recovers an unfinished workflow, which the same id then waits for.
    with SetWorkflowID("bench"):
        await work()
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main())
