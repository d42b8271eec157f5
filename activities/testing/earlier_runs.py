"""What a run's tests and checks have shown on this host: what they take, and which files pass.

These files only save time. Without them, everything is run, one thing at a time.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from activities.step.context import StepContext, workspaces_folder
from activities.testing.job import Job, R
from nightcrew.core.limits.demand import Demand
from nightcrew.core.test_integrity.junit import Trial
from nightcrew.core.values import GitId, digest
from nightcrew.host.files import locked

T = TypeVar("T")


def once_per_run(
    ctx: StepContext,
    inputs: tuple[object, ...],
    kind: type[T],
    make: Callable[[], T],
    lasts: Callable[[T], bool],
) -> T:
    """What `make` gives, which the run's other tasks on this host wait for and share."""
    path = workspaces_folder(ctx.run.id) / f".baseline-{digest(*inputs)}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.with_suffix(".lock"), ctx.cancel):
        if (known := _read(path, kind)) is not None:
            return known
        if lasts(made := make()):
            _write(path, kind, made)
    return made


def note_demand(ctx: StepContext, command: str, demand: Demand) -> None:
    """The most is kept, since a run that fails may end early."""
    known = demand_of(ctx, command)
    if (most := demand.at_least(known or demand)) != known:
        _write(_demand_file(ctx, command), Demand, most)


def demand_of(ctx: StepContext, command: str) -> Demand | None:
    return _read(_demand_file(ctx, command), Demand)


def note_usual_demand(job: Job[R], demand: Demand | None) -> None:
    """This one outlasts the run, for the repository's next. None forgets it."""
    if demand:
        _write(_usual_demand_file(job), Demand, demand)
    else:
        with suppress(OSError):
            _usual_demand_file(job).unlink()


def usual_demand(job: Job[R]) -> Demand | None:
    return _read(_usual_demand_file(job), Demand)


def note_pass(ctx: StepContext, job: Job[R], result: R) -> None:
    """A failure is not kept: if the same files then pass, that shows the tests to be flaky."""
    note_demand(ctx, job.command, result.demand)
    if job.workspaces.recipe.sandbox.is_hermetic:  # Otherwise the files are not all that it reads.
        _write(_pass_file(ctx, job), job.kind, result)


def forget_pass(ctx: StepContext, job: Job[R]) -> None:
    with suppress(OSError):
        _pass_file(ctx, job).unlink()


def earlier_pass(ctx: StepContext, job: Job[R]) -> R | None:
    return _read(_pass_file(ctx, job), job.kind)


def note_trial(ctx: StepContext, tree: GitId, trial: Trial) -> None:
    """These files may be merged, and are then the base by which the next change is judged.

    That makes no baseline: a task that starts from them also needs their canary and their litter.
    """
    _write(_trial_file(ctx, tree), Trial, trial)


def trial_of(ctx: StepContext, tree: GitId) -> Trial | None:
    return _read(_trial_file(ctx, tree), Trial)


def _trial_file(ctx: StepContext, tree: GitId) -> Path:
    settings = ctx.run.settings
    inputs = (ctx.run.test_command(ctx.task), settings.setup, settings.sandbox, settings.tests)
    return workspaces_folder(ctx.run.id) / f".trial-{digest(tree, *inputs, length=32)}"


def _demand_file(ctx: StepContext, command: str) -> Path:
    return workspaces_folder(ctx.run.id) / f".demand-{digest(command)}"


def _usual_demand_file(job: Job[R]) -> Path:
    sandbox = job.workspaces.recipe.sandbox
    return sandbox.downloads.path / f"demand-{digest(job.command, sandbox.workdir)}"


def _pass_file(ctx: StepContext, job: Job[R]) -> Path:
    inputs = (ctx.task.id, job.key, job.workspaces.recipe.name, ctx.run.settings.tests)
    return workspaces_folder(ctx.run.id) / f".passed-{digest(*inputs, length=32)}"


def _read(path: Path, kind: type[T]) -> T | None:
    with suppress(OSError, ValidationError):  # One that is half written is no JSON.
        return TypeAdapter(kind).validate_json(path.read_bytes())
    return None


def _write(path: Path, kind: type[T], value: T) -> None:
    with suppress(OSError):
        path.write_bytes(TypeAdapter(kind).dump_json(value))
