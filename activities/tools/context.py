"""The workspace in which one tool call runs, and what the call leaves in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from activities.step.context import StepContext
from activities.tools.builtin.submit import not_deliverable
from nightcrew.core.text import decode_output
from nightcrew.core.values import GitId
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.workspace import Workspace

_REBUILT = (
    "The workspace was rebuilt before this call. Your changes are there, but ignored files, "
    "temporary files and `.git` are as `setup` left them."
)


@dataclass
class ToolWorkspace:
    ctx: StepContext
    remarks: list[str]
    """The call's own, to which this adds."""
    snapshot: GitId | None = None
    pack: bytes | None = None
    left_out: tuple[str, ...] | None = None
    lost_files: bool = False
    """Whether files that no snapshot held went with the old workspace."""

    @contextmanager
    def open(self) -> Iterator[Workspace]:
        ctx, task = self.ctx, self.ctx.task
        if task.role in ("reviewer", "subagent"):
            name, snapshot = (
                f"subagent-{task.depth}-{task.conversation.number}",
                task.files.snapshot,
            )
            if task.role == "reviewer":
                name, snapshot = (
                    f"review-{task.checks.test_runs}",
                    task.checks.rounds[-1].change.snapshot,
                )
            ctx.workspaces.discard_earlier(name)
            with ctx.workspaces.open(name, snapshot, ctx.packs) as workspace:
                yield workspace
                workspace.keep()
            return
        with ctx.workspaces.open("coder", task.files.snapshot, ctx.packs) as workspace:
            # A tester's first call is what makes its workspace.
            first = task.writes_tests and not (task.agents.turns or task.conversation.answered)
            if workspace.rebuilt and not first:
                self.remarks.append(_REBUILT)
            if workspace.rebuilt and task.files.left_out:
                self.lost_files = True
                self.remarks.append(
                    f"These were not saved, and are lost: {'; '.join(task.files.left_out)}"
                )
            if workspace.set_up_again:
                self.remarks.append(_after_setup(workspace.failed_setup))
            assert task.files.start
            workspace.snapshots.artefacts.expect(task.files.start.litter, ctx.run.pins.junit)
            yield workspace
            self._take_snapshot(workspace)

    def _take_snapshot(self, workspace: Workspace) -> None:
        task = self.ctx.task
        snapshot, self.pack = workspace.snapshot()
        if snapshot != task.files.snapshot:
            self.snapshot = snapshot
        if (left_out := tuple(workspace.marker.index.left_out)) != task.files.left_out:
            self.left_out = left_out
            if left_out:
                self.remarks.append(not_deliverable(left_out))


def _after_setup(failed: Finished | None) -> str:
    said = "A manifest changed, so `setup` ran again before this call"
    if not failed:
        return f"{said}."
    output = decode_output(failed.output).strip()[-2_000:]
    return f"{said}, and it {failed.ending}. The tests fail until it works:\n{output}"
