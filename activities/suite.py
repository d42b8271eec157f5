"""The harness's own run of the test command, on a fresh copy of a snapshot and nothing else."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from activities.job import Job
from nightcrew.core.evidence import Cases, TestResult
from nightcrew.core.scrutiny.junit import Outcomes, Trial, having, read_reports
from nightcrew.core.text import decode_output, one_line
from nightcrew.core.values import GitId, digest
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.processes import Finished
from nightcrew.workspace.workspace import Workspace

_REPORT_BYTES = 100 * 2**20
_NAMES_KEPT = 20


@dataclass(frozen=True)
class Ran:
    """A run of the tests, before it is judged or stored."""

    trial: Trial
    timed_out: bool
    ending: str
    output: str
    on: str


@contextmanager
def fresh_copy(
    job: Job, workspaces: Workspaces, snapshot: GitId | None, pack: bytes | None = None
) -> Iterator[Workspace]:
    def packs() -> Sequence[bytes]:
        return [*job.packs(), pack] if pack else job.packs()

    try:
        with workspaces.open("test", snapshot, packs, fresh=True) as workspace:
            yield workspace
    finally:
        workspaces.discard("test")


def run_suite(
    workspace: Workspace, command: str, limit: float, junit: str | None
) -> tuple[Finished, Outcomes | None]:
    for stale in _reports(workspace, junit):
        stale.unlink()
    finished = workspace.failed_setup or workspace.bash(command, limit)
    return finished, read_reports(path.read_bytes() for path in _reports(workspace, junit))


def run_in(job: Job, workspace: Workspace, limit: float) -> Ran:
    settings, command = job.run.settings, job.run.test_command(job.task)
    on = digest(workspace.marker.index.tree, command, settings.setup, settings.sandbox)
    finished, outcomes = run_suite(workspace, command, limit, settings.tests.junit)
    ending = finished.ending
    if workspace.failed_setup:
        ending = f"could not run, because `setup` {ending} with the changed manifests"
    trial = Trial(
        code=finished.end if isinstance(finished.end, int) else None,
        outcomes=outcomes and {job.redact(name): outcome for name, outcome in outcomes.items()},
    )
    timed_out = finished.end == "timed_out" and not workspace.failed_setup
    return Ran(trial, timed_out, ending, job.redact(decode_output(finished.output)), on)


def run_on(job: Job, snapshot: GitId, limit: float, pack: bytes | None = None) -> Ran:
    with fresh_copy(job, job.workspaces, snapshot, pack) as workspace:
        return run_in(job, workspace, limit)


def judged(job: Job, ran: Ran, base: Trial | None) -> TestResult:
    """Tests that fail on `base` too are not held against it."""
    trial, cases = ran.trial, None
    if (outcomes := trial.outcomes) is not None:
        failed, failing = having(outcomes, "failed"), trial.new_failures(base)
        cases = Cases(
            outcomes=job.keep(json.dumps(outcomes)),
            passed=len(having(outcomes, "passed")),
            failed=len(failed),
            skipped=len(having(outcomes, "skipped")),
            failing=_first(failing),
            known=_first(sorted({*failed} - {*failing})),
        )
    return TestResult(
        command=job.run.test_command(job.task),
        outcome="timed_out" if ran.timed_out else "passed" if trial.passes(base) else "failed",
        ending=ran.ending,
        output=job.keep(ran.output),
        cases=cases,
        code=trial.code,
        on=ran.on,
    )


def _first(names: list[str]) -> tuple[str, ...]:
    return tuple(one_line(name, 200) for name in names[:_NAMES_KEPT])


def _reports(workspace: Workspace, pattern: str | None) -> list[Path]:
    """They are read from outside the sandbox, so no link is followed."""
    root = workspace.git.cwd.resolve()
    found = sorted(root.glob(pattern)) if pattern else []
    files = [path for path in found if os.path.realpath(path) == str(path) and path.is_file()]
    return files if sum(path.stat().st_size for path in files) <= _REPORT_BYTES else []
