"""The step that merges the tester's tests into the coder's submission."""

from temporalio import activity

from activities.runtime.this_worker import this_worker
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.tools.change import describe_change
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.planning.tester import findings
from nightcrew.core.state.events import Joined
from nightcrew.core.state.evidence import TesterWork
from nightcrew.core.text import listed
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.packs import pack_between


@activity.defn(name="join")
async def merge_tester_work(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_join))


def _join(ctx: StepContext) -> Done:
    task, tester = ctx.task, ctx.run.tester_of(ctx.task)
    assert task.files.start and task.files.snapshot and tester and tester.files.start
    packs = [*ctx.packs(), *map(this_worker().journal.blob, tester.files.packs)]
    theirs = tester.checks.rounds[-1]
    with open_scratch_repo(ctx.mirror, packs) as scratch:
        snapshot, conflicts = scratch.three_way(
            tester.files.start.snapshot,
            task.checks.rounds[-1].change.snapshot,
            theirs.change.snapshot,
        )
        nothing = scratch.git.line("mktree", input=b"")
        alone = scratch.with_paths(nothing, theirs.change.snapshot, theirs.change.files)
        clash = f"The coder and the tester wrote the same lines of {listed(conflicts)}."
        work = TesterWork(
            files=theirs.change.files,
            tree=alone,
            pack=ctx.keep(pack_between(scratch.git, nothing, alone)),
            summary="\n\n".join(filter(None, [theirs.summary, theirs.notes])),
            changed_tests=theirs.changed_tests,
            findings=(*findings(tester), *[f"{clash} The coder merged them."] * bool(conflicts)),
        )
        joined = Joined(
            task=task.id,
            work=work,
            snapshot=snapshot,
            pack=ctx.keep(pack_between(scratch.git, task.files.snapshot, snapshot)),
            conflicts=tuple(conflicts[:50]),
        )
        if conflicts:
            return Done(joined)
        tree = scratch.deliverable(task.files.start.snapshot, snapshot)
        return Done(joined.but(change=describe_change(ctx, scratch, snapshot, tree)))
