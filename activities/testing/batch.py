"""Checking and testing the last commit of a batch, as each of its tasks would have it done."""

import json
from dataclasses import replace

from activities.step.context import StepContext
from activities.testing.baseline import against_base
from activities.testing.checks import Judged, judge_checks
from activities.testing.earlier_runs import note_trial
from activities.testing.job import suite_job
from activities.testing.suite import SuiteRun, fresh_copy, to_test_result
from nightcrew.core.state.batches import Batch
from nightcrew.core.state.events import BatchTested
from nightcrew.core.state.evidence import TestResult
from nightcrew.core.state.task import Files, Task
from nightcrew.core.test_integrity.junit import having
from nightcrew.core.text import listed, one_line
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.packs import pack_between


def check_and_test_batch(ctx: StepContext) -> Done:
    """Each distinct test command runs once. The first failure ends it."""
    batch, limit = ctx.task.delivery.batch, max(ctx.run.settings.timeouts.test)
    assert batch
    files, tree, snapshot, pack = _files_of(ctx, batch)
    tasks = [ctx.run.tasks[id] for id in batch.tasks]
    judged = judge_checks(_for_task(ctx, ctx.task, files), snapshot, limit, pack)
    failure = _failure_of_checks(judged, tasks)
    runs, results = dict[str, SuiteRun](), dict[str, TestResult]()
    for task in tasks:
        if failure:
            break
        own, command = _for_task(ctx, task, files), ctx.run.test_command(task)
        if command not in runs:
            runs[command] = suite_job(own, snapshot, limit, pack).run()
        results[command] = result = to_test_result(own, *against_base(own, runs[command]))
        if result.outcome != "passed":
            failure = f"`{command}` {result.ending}."
        elif undone := _fixes_undone(ctx, task, runs[command]):
            failure = f"{listed(undone)} failed again, which {task.id} had fixed."
        else:
            note_trial(own, tree, runs[command].trial)
    tested = BatchTested(task=ctx.task.id, results=tuple(results.values()), checks=judged.results)
    return Done(tested.but(failure=one_line(failure, 1_000)))


def _files_of(ctx: StepContext, batch: Batch) -> tuple[Files, GitId, GitId, bytes]:
    """`setup` has the network on the base alone. For the batch's manifests it runs without."""
    assert ctx.task.files.start
    mirror = ctx.mirror_at(batch.base)
    with fresh_copy(ctx.workspaces_on(mirror)) as workspace:
        origin = workspace.marker.index.origin
        set_up = pack_between(workspace.git, mirror.git.tree_of(batch.base), origin)
    with open_scratch_repo(mirror, [set_up, ctx.kept(batch.pack)]) as scratch:
        snapshot = scratch.as_snapshot(origin, tree := scratch.git.tree_of(batch.tip))
        pack = pack_between(scratch.git, origin, snapshot)
    start = ctx.task.files.start.but(commit=batch.base, snapshot=origin, pack=None, footing=None)
    return Files(start=start, snapshot=snapshot), tree, snapshot, pack


def _for_task(ctx: StepContext, task: Task, files: Files) -> StepContext:
    """The leader's attempt and workspaces, with the batch's files and this task's demands."""
    spec = task.spec.but(id=ctx.task.spec.id)
    leader = ctx.task.but(spec=spec, steering=task.steering, files=files)
    return replace(ctx, attempt=replace(ctx.attempt, task=leader))


def _failure_of_checks(judged: Judged, tasks: list[Task]) -> str:
    if judged.failed:
        return f"`{judged.failed[0].command}` {judged.failed[0].ending}."
    if judged.rewritten:  # Nobody has approved what they wrote.
        return f"The checks rewrote {listed(judged.rewritten)}."
    excused = {check.command for check in judged.results if check.outcome == "known"}
    for task in tasks:
        failed = {check.command for check in task.files.start.checks} if task.files.start else set()
        for check in task.checks.rounds[-1].checks:
            if check.outcome == "passed" and check.command in failed & excused:
                return f"`{check.command}` failed again, which {task.id} had fixed."
    return ""


def _fixes_undone(ctx: StepContext, task: Task, ran: SuiteRun) -> list[str]:
    """The base excuses these failures, but would not if the task had been merged first."""

    def tests(result: TestResult | None) -> dict[str, str]:
        return json.loads(ctx.kept(result.cases.outcomes)) if result and result.cases else {}

    if not (failed := having(ran.trial.outcomes, "failed")):
        return []
    before, after = tests(task.checks.baseline), tests(task.checks.rounds[-1].tests)
    return [name for name in failed if (before.get(name), after.get(name)) == ("failed", "passed")]
