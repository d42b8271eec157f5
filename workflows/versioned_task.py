"""`Task` for a versioned worker: each execution stays on the build that began it.

It is a class of its own because a pinned workflow makes no progress on an unversioned worker.
"""

from temporalio import workflow
from temporalio.common import VersioningBehavior

from nightcrew.core.planning.plans import TaskRef
from workflows.task import Task


@workflow.defn(name="Task", versioning_behavior=VersioningBehavior.PINNED)
class PinnedTask(Task):
    @workflow.run
    async def run(self, task: TaskRef) -> None:
        await super().run(task)
