"""The harness's own run of the test command, on what would be delivered and nothing else."""

from temporalio import activity

from activities.job import Job
from activities.stepping import in_thread, take_step
from nightcrew.core.events import Tested
from nightcrew.core.evidence import TestResult
from nightcrew.core.steps import Step, TaskPicture
from nightcrew.core.text import decode_output
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.processes import Finished


@activity.defn
async def run_tests(step: Step) -> TaskPicture:
    return await take_step(step, in_thread(_test_submission))


def test_snapshot(job: Job, snapshot: GitId, limit: float) -> Finished:
    try:
        with job.workspaces.open("test", snapshot, job.packs, fresh=True) as workspace:
            return workspace.bash(job.run.test_command(job.task), limit)
    finally:
        job.workspaces.discard("test")


def _test_submission(job: Job) -> Done:
    task, limits = job.task, job.run.settings.timeouts.test
    limit = limits[min(task.shift.test_timeouts, len(limits) - 1)]
    finished = test_snapshot(job, task.rounds[-1].change.snapshot, limit)
    result = TestResult(
        command=job.run.test_command(task),
        outcome="passed"
        if finished.end == 0
        else "timed_out"
        if finished.end == "timed_out"
        else "failed",
        ending=finished.ending,
        output=job.keep(decode_output(finished.output)),
    )
    return Done(Tested(task=task.id, result=result))
