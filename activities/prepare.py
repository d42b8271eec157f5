"""The first step of a task: its workspace, as `setup` leaves it, and how its tests stand."""

from contextlib import suppress

from temporalio import activity

from activities.delivery.stacked_base import base_tip, find_stacked_base
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.testing.baseline import baseline_at
from activities.testing.suite import to_test_result
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import Prepared
from nightcrew.core.state.evidence import StackedBase
from nightcrew.core.text import listed, one_line
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.packs import pack_between
from nightcrew.workspace.workspace import Workspace

_GUIDES = ("AGENTS.md", "CLAUDE.md")
_GUIDE_BYTES = 100_000
_LISTED = 80


@activity.defn(name="prepare")
async def prepare_workspace(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_prepare))


def _prepare(ctx: StepContext) -> Done:
    mirror, stacked = find_stacked_base(ctx) if ctx.task.spec.after else (ctx.mirror, None)
    if ctx.run.was_added(ctx.task) and not (stacked or ctx.run.fork):
        mirror = ctx.mirror_at(base_tip(ctx))
    if (baseline := baseline_at(ctx, mirror)).stale:
        raise Problem(baseline.stale)
    start = prepare_on(ctx, mirror, stacked)
    return Done(
        start.but(baseline=to_test_result(ctx, baseline.ran, None), litter=tuple(baseline.litter))
    )


def prepare_on(ctx: StepContext, mirror: Mirror, stacked: StackedBase | None) -> Prepared:
    with ctx.workspaces_on(mirror).open("coder", None, list) as workspace:
        base, snapshot = workspace.git.tree_of(mirror.commit), workspace.marker.index.origin
        pack = None if snapshot == base else pack_between(workspace.git, base, snapshot)
        guide, absent = _guide(workspace), workspace.marker.absent
    missing = f"\nMissing here: {listed(absent, 20)}" if absent else ""
    return Prepared(
        task=ctx.task.id,
        commit=mirror.commit,
        snapshot=snapshot,
        pack=ctx.keep(pack) if pack else None,
        guide=ctx.keep(guide) if guide else None,
        listing=ctx.keep(_listing(mirror) + missing),
        footing=stacked,
        litter=ctx.task.files.start.litter if ctx.task.files.start else (),
    )


def _guide(workspace: Workspace) -> bytes | None:
    for name in _GUIDES:
        with suppress(BadInput):
            return workspace.redact(workspace.read(name, _GUIDE_BYTES))
    return None


def _listing(mirror: Mirror) -> str:
    """Every file of a small repository, or the top of a large one. It saves the first turn."""
    paths = mirror.git.files_of(mirror.commit)
    heading = "The repository's files:"
    if len(paths) > _LISTED:
        heading = f"The repository has {len(paths):,} files. At its top:"
        paths = list(dict.fromkeys("".join(path.partition("/")[:2]) for path in paths))
    more = ["..."] if len(paths) > _LISTED else []
    return "\n".join([heading, *map(one_line, paths[:_LISTED]), *more])
