"""Opening a task's draft pull request, exactly once."""

from temporalio import activity

from nightcrew.core.steps import Step, TaskPicture


@activity.defn
async def propose(step: Step) -> TaskPicture:
    raise NotImplementedError
