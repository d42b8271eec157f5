"""`Task`, as a worker with a version registers it. One without would hang on this definition."""

from temporalio import workflow
from temporalio.common import VersioningBehavior

from nightcrew.core.planning.plans import TaskRef
from workflows.task import Task


@workflow.defn(name="Task", versioning_behavior=VersioningBehavior.PINNED)
class PinnedTask(Task):
    @workflow.run
    async def run(self, task: TaskRef) -> None:
        await super().run(task)
