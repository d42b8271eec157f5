"""Running the test command on a fresh copy of a snapshot, and reading its results."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from activities.step.context import StepContext
from nightcrew.core.limits.demand import Demand
from nightcrew.core.limits.resources import Breach
from nightcrew.core.state.evidence import Cases, TestResult
from nightcrew.core.state.pins import Pins
from nightcrew.core.test_integrity.junit import Trial, having, read_reports
from nightcrew.core.test_integrity.layout import Layout, runs_no_tests
from nightcrew.core.test_integrity.summaries import read_summaries, stopped_early
from nightcrew.core.text import decode_output, one_line
from nightcrew.core.values import GitId, digest
from nightcrew.host.awake_clock import awake
from nightcrew.workspace.cache import Packs, Workspaces
from nightcrew.workspace.sandbox.processes import was_killed
from nightcrew.workspace.workspace import Workspace

_REPORT_BYTES = 100 * 2**20
_NAMES_KEPT = 20


@dataclass(frozen=True)
class SuiteRun:
    """A run of the tests, before it is judged or stored."""

    trial: Trial
    timed_out: bool
    ending: str
    output: str
    on: str
    seconds: float
    over_limit: bool = False
    demand: Demand = field(default_factory=Demand)
    overwrote: tuple[str, ...] = ()
    """The change's new files that it wrote to."""

    @property
    def stopped(self) -> bool:
        return was_killed(self.trial.code)


@dataclass(frozen=True)
class Suite:
    pins: Pins
    command: str
    redact: Callable[[str], str]

    @classmethod
    def of(cls, ctx: StepContext) -> "Suite":
        return cls(ctx.run.pins, ctx.run.test_command(ctx.task), ctx.redact)

    @property
    def layout(self) -> Layout:
        return Layout(self.command, self.pins.settings.tests.paths)

    @property
    def is_empty(self) -> bool:
        return runs_no_tests(self.command)

    def run(self, workspace: Workspace, limit: float, prelude: str = "") -> SuiteRun:
        settings, junit, started = self.pins.settings, self.pins.junit, awake()
        on = digest(workspace.marker.index.tree, self.command, settings.setup, settings.sandbox)
        for stale in _reports(workspace, junit):
            stale.unlink()
        finished = workspace.failed_setup or workspace.bash(prelude + self.command, limit)
        output = self.redact(workspace.relative(decode_output(finished.output)))
        ending = finished.ending
        reports = (os.fsdecode(path.read_bytes()) for path in _reports(workspace, junit))
        outcomes, symptoms = read_reports(os.fsencode(workspace.relative(xml)) for xml in reports)
        trial = Trial(
            code=finished.end if isinstance(finished.end, int) else None,
            outcomes=outcomes and {self.redact(name): outcomes[name] for name in outcomes},
            summaries=read_summaries(output),
            cut_short=bool(junit and symptoms and finished.end != 0)
            and (stopped_early(output) or self.layout.goes_on_after(str(junit))),
            symptoms={self.redact(name): symptoms[name] for name in symptoms},
        )
        if workspace.failed_setup:
            ending = f"could not run, because `setup` {ending} with the changed manifests"
        elif trial.ran_nothing and trial.tally:
            ending += ", but skipped every test" if trial.tally.skipped else ", but ran no test"
        elif trial.hides_failures:
            ending += ", but the runner reports failures"
        elif trial.cut_short:
            ending += ", and a failure kept the rest of it from running"
        timed_out = finished.end == "timed_out" and not workspace.failed_setup
        if over_limit := isinstance(finished.end, Breach):
            on = ""  # It says nothing of how these files do, so a later pass is not flaky.
        seconds = awake() - started
        return SuiteRun(trial, timed_out, ending, output, on, seconds, over_limit, finished.demand)


@contextmanager
def fresh_copy(
    workspaces: Workspaces, snapshot: GitId | None = None, packs: Packs = list, place: str = "test"
) -> Iterator[Workspace]:
    try:
        with workspaces.open(place, snapshot, packs, fresh=True) as workspace:
            yield workspace
    finally:
        workspaces.discard(place)


def to_test_result(ctx: StepContext, ran: SuiteRun, base: Trial | None) -> TestResult:
    """Tests that fail on `base` too are not held against it."""
    trial, cases = ran.trial, None
    if (outcomes := trial.outcomes) is not None:
        failed, failing = having(outcomes, "failed"), trial.new_failures(base)
        cases = Cases(
            outcomes=ctx.keep(json.dumps(outcomes)),
            passed=len(having(outcomes, "passed")),
            failed=len(failed),
            skipped=len(having(outcomes, "skipped")),
            failing=_first(failing),
            known=_first(sorted({*failed} - {*failing, *trial.unexcused})),
        )
    return TestResult(
        command=ctx.run.test_command(ctx.task),
        outcome="timed_out" if ran.timed_out else "passed" if trial.passes(base) else "failed",
        ending=ran.ending,
        output=ctx.keep(ran.output),
        cases=cases,
        code=trial.code,
        cut_short=trial.cut_short,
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
