"""The mixtures of a change and its base on which the tests are run."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from activities.runtime.this_worker import this_worker
from activities.step.context import StepContext
from activities.testing.baseline import base_trial
from activities.testing.job import Job, suite_job
from activities.testing.suite import Suite, SuiteRun
from nightcrew.core.state.evidence import TesterWork
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.test_integrity.tampering import SuiteEdits, concerns_tests
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo
from nightcrew.workspace.git.packs import pack_between, unpack


@dataclass(frozen=True)
class Variants:
    ctx: StepContext
    scratch: ScratchRepo
    origin: GitId
    snapshot: GitId
    of_base: bool = True

    @classmethod
    def of(cls, ctx: StepContext, scratch: ScratchRepo) -> "Variants":
        """Those of the task's latest submission."""
        task = ctx.task
        assert task.files.start
        return cls(ctx, scratch, task.files.start.snapshot, task.checks.rounds[-1].change.snapshot)

    def as_the_tester_wrote(self, work: TesterWork) -> "Variants":
        """As though the base had had the tester's tests."""
        unpack(self.scratch.git, [this_worker().journal.blob(work.pack)], like=work.tree)
        origin = self.scratch.with_paths(self.origin, work.tree, work.files)
        return replace(self, origin=origin, of_base=False)

    @cached_property
    def layout(self) -> Layout:
        return Suite.of(self.ctx).layout

    @cached_property
    def changed(self) -> list[str]:
        return self.scratch.git.changed(self.origin, self.snapshot, "AM")

    @cached_property
    def suite_edits(self) -> SuiteEdits:
        wanted = partial(concerns_tests, self.layout)
        edits = self.scratch.edits(self.origin, self.snapshot, wanted)
        listing = self.scratch.git.files_of(self.origin) if edits else []
        tests = [p for p in listing if self.layout.kind(p) in ("test", "script")]
        return SuiteEdits(self.layout, edits, tests)

    @cached_property
    def base_has_tests(self) -> bool:
        """A change that brings the first tests, and sets up their runner, gets round nothing."""
        changed = self.suite_edits
        had = (
            e.old.tests or (e.before and e.path in changed.with_base_runners) for e in changed.edits
        )
        return bool(changed.tests) or any(had)

    def old_tests(self) -> Job[SuiteRun] | None:
        """The base's tests against the change's code, unless that is known to pass."""
        if not self.base_has_tests:
            return None
        # A new file stays if the command names it, since the command could not run without it.
        edits = [e for e in self.suite_edits.test_only if e.before or not self.layout.names(e.path)]
        put_back = [edit.path for edit in edits]
        tree = self.scratch.with_paths(
            self.snapshot, self.origin, put_back, self.suite_edits.with_base_runners
        )
        known = self.of_base and tree == self.origin and base_trial(self.ctx).passes(None)
        return None if known else self._job(tree)

    def new_tests(self) -> Job[SuiteRun] | None:
        """The change's tests against the base's code, if it has both tests and more."""
        edits = self.suite_edits.test_only
        if not any(e.after and self.layout.kind(e.path) == "test" for e in edits):
            return None
        tests = [edit.path for edit in edits]
        return self._job(self.scratch.with_paths(self.origin, self.snapshot, tests))

    def _job(self, tree: GitId) -> Job[SuiteRun] | None:
        if tree == self.snapshot:
            return None
        pack = pack_between(self.scratch.git, self.snapshot, tree)
        return suite_job(self.ctx, tree, max(self.ctx.run.settings.timeouts.test), pack)
