"""Judging the `check` commands on a change, and taking in what their formatters rewrite."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from activities.step.context import StepContext
from activities.testing.checker import CheckRun, run_checks
from activities.testing.earlier_runs import note_demand, note_pass, once_per_run
from activities.testing.job import Job
from activities.testing.scheduler import Scheduler
from activities.testing.suite import fresh_copy
from activities.tools.change import describe_change
from nightcrew.core.house_rules.configuration import CheckConfiguration, with_base_settings
from nightcrew.core.house_rules.output import new_findings
from nightcrew.core.limits.demand import Demand
from nightcrew.core.limits.resources import remedy
from nightcrew.core.state.evidence import CheckResult, Rewrite, TestResult
from nightcrew.core.text import encodable, listed, one_line
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.packs import pack_between
from nightcrew.workspace.git.texts import read_texts
from nightcrew.workspace.sandbox.processes import was_killed
from nightcrew.workspace.workspace import Workspace

_FILES_NAMED = 50


@dataclass(frozen=True)
class BaseChecks:
    runs: list[CheckRun]
    litter: list[str]
    """The files that they write."""
    demand: Demand = field(default_factory=Demand)


@dataclass(frozen=True)
class ChecksRun:
    """A run of all the checks on a change, before it is judged."""

    runs: list[CheckRun]
    snapshot: GitId
    demand: Demand
    stopped: bool
    pack: bytes = b""
    rewritten: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """All those of the snapshot, if a check has failed."""


@dataclass(frozen=True)
class Judged:
    results: tuple[CheckResult, ...]
    snapshot: GitId
    """With the change's own files as the checks left them, and nothing else that they wrote."""
    pack: bytes = b""
    rewritten: tuple[str, ...] = ()

    @property
    def failed(self) -> list[CheckResult]:
        return [result for result in self.results if result.outcome == "failed"]


def checks_at(ctx: StepContext, mirror: Mirror) -> BaseChecks:
    """They are run once, for all the tasks that start from this commit."""
    pins, settings = ctx.run.pins, ctx.run.settings

    def run() -> BaseChecks:
        with fresh_copy(ctx.workspaces_on(mirror)) as workspace:
            checked = run_checks(pins, workspace, (), max(settings.timeouts.test))
            workspace.git("read-tree", workspace.marker.index.origin)  # Snapshots took them in.
            litter = workspace.snapshots.artefacts.left_by_tests()
        return BaseChecks(checked.runs, list(map(encodable, litter)), checked.demand)

    if not settings.check:
        return BaseChecks([], [])
    inputs = (
        settings.check,
        pins.workdir,
        settings.setup,
        settings.sandbox,
        settings.timeouts.test,
    )
    # A program that is missing may be installed, and a limit raised, before a retry.
    base = once_per_run(
        ctx,
        (mirror.commit, *inputs),
        BaseChecks,
        run,
        lambda b: not any(r.code == 127 or remedy(r.ending) for r in b.runs),
    )
    note_demand(ctx, _command(ctx), base.demand)
    return base


def _command(ctx: StepContext) -> str:
    return "; ".join(ctx.run.settings.check)


def as_result(ctx: StepContext, run: CheckRun) -> CheckResult:
    if run.code == 0:
        return CheckResult(command=run.command, outcome="passed")
    output = ctx.keep(ctx.redact(run.output))
    return CheckResult(command=run.command, outcome="failed", ending=run.ending, output=output)


def checks_job(ctx: StepContext, snapshot: GitId, limit: float, *more: bytes) -> Job[ChecksRun]:
    def work(workspace: Workspace, limit: float) -> ChecksRun:
        if failed := workspace.failed_setup:  # The tests will say so.
            stopped = not isinstance(failed.end, int) or was_killed(failed.end)
            return ChecksRun([], snapshot, Demand(), stopped)
        git, origin = workspace.git, workspace.marker.index.origin
        checked = run_checks(ctx.run.pins, workspace, git.changed(origin, snapshot), limit)
        runs, new, pack = checked.runs, snapshot, b""
        if checked.rewritten:
            new = ScratchRepo(git, origin).with_paths(snapshot, checked.tree, checked.rewritten)
            pack = pack_between(git, snapshot, new)
        stopped = any(was_killed(run.code) for run in runs)
        files = tuple(git.files_of(snapshot)) if any(run.has_failed for run in runs) else ()
        rewritten = tuple(map(encodable, checked.rewritten))
        return ChecksRun(runs, new, checked.demand, stopped, pack, rewritten, files)

    def packs() -> list[bytes]:
        return [*ctx.packs(), *more]

    return Job(ChecksRun, _command(ctx), ctx.workspaces, snapshot, packs, limit, work)


def judge_checks(
    ctx: StepContext,
    snapshot: GitId,
    limit: float,
    *more: bytes,
    scheduler: Scheduler | None = None,
) -> Judged:
    if not ctx.run.settings.check:
        return Judged((), snapshot)
    job = checks_job(ctx, snapshot, limit, *more)
    ran = scheduler.result(job) if scheduler else job.run()
    if ran.runs and not (ran.rewritten or ran.stopped or any(r.has_failed for r in ran.runs)):
        note_pass(ctx, job, ran)
    results = tuple(_against_base(ctx, run, ran.files) for run in ran.runs)
    return Judged(results, ran.snapshot, ran.pack, ran.rewritten)


def _against_base(ctx: StepContext, run: CheckRun, files: Sequence[str]) -> CheckResult:
    if run.code == 0 and not (run.has_failed and run.rewrote):
        return as_result(ctx, run)
    base = next(base for base in checks_at(ctx, ctx.mirror).runs if base.command == run.command)
    if stale := sorted({*run.rewrote} - {*base.rewrote}):
        ending = f"rewrote {listed(stale)} because of the change, which must include that"
        return CheckResult(command=run.command, outcome="failed", ending=ending)
    result = as_result(ctx, run)
    if run.code == 0 or run.ending != base.ending or remedy(run.ending):
        return result
    new = [one_line(ctx.redact(n), 300) for n in new_findings(run.output, base.output, files)]
    return result.but(new=tuple(new)) if new else result.but(outcome="known")


def take_rewrite(ctx: StepContext, judged: Judged) -> Rewrite | CheckResult:
    """The submission as the checks left it, or else a failure that says why it cannot be that."""
    start, current = ctx.task.files.start, ctx.task.files.snapshot
    assert start and current
    with open_scratch_repo(ctx.mirror, [*ctx.packs(), judged.pack]) as scratch:
        tree = scratch.deliverable(start.snapshot, judged.snapshot)
        diff = scratch.readable_diff(tree)
        if not diff or (secret := ctx.secrets.added_by(diff)):
            ending = f"wrote the secret {secret} into it" if diff else "undid the whole change"
            return CheckResult(command=_command(ctx), outcome="failed", ending=ending)
        return Rewrite(
            change=describe_change(ctx, scratch, judged.snapshot, tree),
            pack=ctx.keep(pack_between(scratch.git, current, judged.snapshot)),
            files=judged.rewritten[:_FILES_NAMED],
        )


def failures_text(ctx: StepContext, failed: Sequence[CheckResult]) -> str:
    def told(check: CheckResult) -> str:
        output = ctx.kept(check.output).decode().strip() if check.output else ""
        new = ["It fails on the base commit too. This is new:", *check.new] if check.new else []
        return "\n".join(filter(None, [f"`{check.command}` {check.ending}.", output, *new]))

    return "\n\n".join(map(told, failed))


def as_test_result(ctx: StepContext, failed: Sequence[CheckResult]) -> TestResult:
    output = ctx.keep(failures_text(ctx, failed))
    return TestResult(
        command=failed[0].command, outcome="failed", ending=failed[0].ending, output=output
    )


@dataclass(frozen=True)
class AlteredChecks:
    ways: list[str]
    """How a change alters the checks, as far as its text shows."""
    put_back: list[str] = field(default_factory=list)
    """Its files that may configure them. Empty if nothing can be learnt by putting them back."""
    tree: GitId = ""
    """The change, with those as the base has them."""
    pack: bytes = b""


def altered_checks(ctx: StepContext, scratch: ScratchRepo, snapshot: GitId) -> AlteredChecks:
    pins, start = ctx.run.pins, ctx.task.files.start
    if not (pins.settings.check and start):
        return AlteredChecks([])
    read = partial(read_texts, scratch.git, start.snapshot)
    configuration = CheckConfiguration(pins.settings.check, pins.workdir, read)
    edits = scratch.edits(start.snapshot, snapshot, configuration.may_hold)
    ways = list(configuration.changes(edits))
    texts = {e.path: text for e in edits if (text := with_base_settings(e)) is not None}
    if not (edits := [e for e in edits if e.path not in texts or texts[e.path] != e.after]):
        return AlteredChecks(ways)
    put_back = [edit.path for edit in edits]
    texts = {path: texts[path] for path in put_back if path in texts}
    tree = scratch.with_paths(snapshot, start.snapshot, put_back, texts)
    if tree == start.snapshot:
        return AlteredChecks(ways)
    return AlteredChecks(ways, put_back, tree, pack_between(scratch.git, snapshot, tree))


def ways_round_checks(
    ctx: StepContext, altered: AlteredChecks, scheduler: Scheduler
) -> tuple[list[str], TestResult | None]:
    """How a change alters the checks, and how they fail on it with the base's configuration."""
    ways, put_back, limit = altered.ways, altered.put_back, max(ctx.run.settings.timeouts.test)
    if not put_back:
        return ways, None
    judged = judge_checks(ctx, altered.tree, limit, altered.pack, scheduler=scheduler)
    before = f"With {listed(put_back)} as on the base commit"
    if failed := judged.failed:
        commands = listed([f"`{check.command}`" for check in failed])
        return [*ways, f"{before}, it fails {commands}."], as_test_result(ctx, failed)
    if unformatted := [path for path in judged.rewritten if path not in put_back]:
        return [*ways, f"{before}, the checks rewrite {listed(unformatted)}."], None
    return ways, None
