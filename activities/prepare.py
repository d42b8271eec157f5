"""The first step of a task: its workspace, as `setup` leaves it, and how its tests stand."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from temporalio import activity

from activities.delivery.stacked_base import base_tip, find_stacked_base
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.testing.baseline import baseline_at
from activities.testing.checks import as_result, checks_at
from activities.testing.suite import to_test_result
from nightcrew.core.errors import Problem
from nightcrew.core.limits.resources import remedy
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.repository.guides import governing, load_guides
from nightcrew.core.repository.map import repository_map
from nightcrew.core.state.events import Prepared
from nightcrew.core.state.evidence import StackedBase
from nightcrew.core.text import first_line, listed, one_line
from nightcrew.host.programs import ripgrep
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.packs import pack_between
from nightcrew.workspace.git.recent_commits import messages_of, recent_commits
from nightcrew.workspace.git.texts import read_texts
from nightcrew.workspace.setup.results import forget_results


@activity.defn(name="prepare")
async def prepare_workspace(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_prepare))


def _prepare(ctx: StepContext) -> Done:
    mirror, stacked = find_stacked_base(ctx) if ctx.run.followed(ctx.task) else (ctx.mirror, None)
    if ctx.run.was_added(ctx.task) and not (stacked or ctx.run.fork):
        mirror = ctx.mirror_at(base_tip(ctx))
    with ThreadPoolExecutor(1) as beside:
        # Where the coder's workspace is only a copy, it is made while the base is tested.
        is_copy = ctx.workspaces_on(mirror).movable
        early = beside.submit(prepare_on, ctx, mirror, stacked) if is_copy else None
        if (baseline := baseline_at(ctx, mirror)).stale:
            raise Problem(baseline.stale)
        checks = checks_at(ctx, mirror)
    if stopped := next((run for run in checks.runs if remedy(run.ending)), None):
        raise Problem(f"On the base commit, `check` {stopped.ending}.")
    start = (early.result() if early else prepare_on(ctx, mirror, stacked)).but(
        baseline=to_test_result(ctx, baseline.ran, None),
        checks=tuple(as_result(ctx, run) for run in checks.runs if run.code != 0),
        litter=tuple(dict.fromkeys([*baseline.litter, *checks.litter])),
    )
    if not baseline.ran.trial.passes(baseline.ran.trial):
        forget_results(ctx.workspaces_on(mirror).recipe)
    return Done(start)


def prepare_on(ctx: StepContext, mirror: Mirror, stacked: StackedBase | None) -> Prepared:
    with ctx.workspaces_on(mirror).open("coder", None, list) as workspace:
        log, snapshot = recent_commits(workspace.git, mirror.commit), workspace.marker.index.origin
        base = log[0].tree
        pack = None if snapshot == base else pack_between(workspace.git, base, snapshot)
        absent = workspace.marker.absent + ([] if ripgrep() else ["rg"])
    paths = mirror.git.files_of(mirror.commit)
    guide, guides = _guides(ctx, mirror, paths)
    missing = f"\nMissing here: {listed(absent, 20)}" if absent else ""
    return Prepared(
        task=ctx.task.id,
        commit=mirror.commit,
        snapshot=snapshot,
        pack=ctx.keep(pack) if pack else None,
        guide=ctx.keep(guide) if guide else None,
        guides=ctx.keep(json.dumps(guides)) if guides else None,
        listing=ctx.keep(repository_map(paths, ctx.run.pins.workdir) + missing),
        subjects=tuple(one_line(ctx.redact(first_line(m)), 80) for m in messages_of(log)),
        footing=stacked,
        litter=ctx.task.files.start.litter if ctx.task.files.start else (),
    )


def _guides(ctx: StepContext, mirror: Mirror, paths: list[str]) -> tuple[str, dict[str, str]]:
    """What holds for the whole project, and the guides of its other folders.

    They come from the user's own commit, so no agent can write another's instructions.
    """
    base = mirror.at_user_commit.commit
    paths = paths if base == mirror.commit else mirror.git.files_of(base)
    loaded = load_guides(paths, partial(read_texts, mirror.git, base))
    guides = {path: ctx.redact(text) for path, text in loaded.items()}
    general = [guides.pop(path) for path in governing(guides, [ctx.run.pins.workdir])]
    return "\n\n".join(general), guides
