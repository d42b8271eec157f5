"""The tests on a base commit. They are run once, for all the tasks that start from it."""

import json
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from activities.context import context
from activities.job import Job, workspaces_folder
from activities.suite import Ran, fresh_copy, run_in
from nightcrew.core.scrutiny.junit import Trial
from nightcrew.core.text import encodable
from nightcrew.core.values import digest
from nightcrew.host.files import locked
from nightcrew.workspace.mirror import Mirror


@dataclass(frozen=True)
class Baseline:
    ran: Ran
    litter: list[str]


def baseline_at(job: Job, mirror: Mirror) -> Baseline:
    settings, stored = job.run.settings, TypeAdapter(Baseline)
    inputs = (settings.setup, settings.sandbox, settings.tests.junit, settings.timeouts.test)
    name = digest(mirror.commit, job.run.test_command(job.task), *inputs)
    path = workspaces_folder(job.run.id) / f".baseline-{name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.with_suffix(".lock"), job.halt):
        with suppress(FileNotFoundError, ValidationError):
            return stored.validate_json(path.read_bytes())
        with fresh_copy(job, job.workspaces_on(mirror), None) as workspace:
            ran = run_in(job, workspace, max(settings.timeouts.test))
            workspace.snapshots.mend()
            litter = list(map(encodable, workspace.snapshots.litter.left_by_tests()))
        path.write_bytes(stored.dump_json(baseline := Baseline(ran, litter)))
    return baseline


def base_trial(job: Job) -> Trial:
    """After a rebase, or a change of test command, the base is tested only when this is asked."""
    assert job.task.start
    known, junit = job.task.start.baseline, job.run.settings.tests.junit
    if not known or known.command != job.run.test_command(job.task) or (junit and not known.cases):
        return baseline_at(job, job.mirror).ran.trial
    outcomes = json.loads(context().journal.blob(known.cases.outcomes)) if known.cases else None
    return Trial(known.code, outcomes)


def known_failures(job: Job, ran: Ran) -> Trial | None:
    """The base's trial, if `ran` has failures that it could excuse."""
    return base_trial(job) if "failed" in (ran.trial.outcomes or {}).values() else None
