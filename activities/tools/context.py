"""`ToolContext`: what a tool's handler is given, and what it leaves behind beside its result."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from activities.step.context import StepContext
from nightcrew.core.errors import BadInput
from nightcrew.core.fold.questions import is_awaited
from nightcrew.core.models.messages import Call, Image
from nightcrew.core.state.events import Event
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import decode_output
from nightcrew.core.values import GitId
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.workspace import Workspace

_REBUILT = (
    "The workspace was rebuilt before this call. Your changes are there, but ignored files, "
    "temporary files and `.git` are as `setup` left them."
)


@dataclass
class ToolContext:
    step: StepContext
    call: Call
    later_calls_change_files: bool
    """Whether a later call of the same reply may."""
    remarks: list[str] = field(default_factory=list)
    """Shown to the model after the tool's own result."""
    image: Image | None = None
    touched: set[str] = field(default_factory=set)
    """The paths that the call named or changed, from the top of the repository."""
    events: list[Event] = field(default_factory=list)
    """Recorded together with the result."""
    invalid: bool = False
    """The call could not have run."""
    failed: bool = False
    stopped: str = ""
    snapshot: GitId | None = None
    pack: bytes | None = None
    left_out: tuple[str, ...] | None = None
    """These three are set by `workspace`, if the call changed them."""

    @property
    def run(self) -> Run:
        return self.step.run

    @property
    def task(self) -> Task:
        return self.step.task

    @property
    def time_left(self) -> float:
        return self.run.settings.timeouts.turn - self.task.agents.turn_seconds

    def path_in(self, workspace: Workspace, path: str) -> str:
        """What a file tool's `path` means."""
        self.touched.add(workspace.within(path := workspace.expand(path)))
        return path

    def remark_if_unchanged(self, workspace: Workspace) -> None:
        if self.snapshot is None and not workspace.marker.index.left_out:
            self.remarks.append(
                "This changed nothing that will be delivered: the file is as it was, or outside "
                "the repository."
            )

    def check_no_earlier_call_failed(self) -> None:
        """A call that ends the work was written before any result of its reply was known."""
        conversation = self.task.conversation
        if conversation.failed_call is not None:
            raise BadInput(
                f"Held back, because an earlier call of this reply failed: "
                f"{conversation.calls[conversation.failed_call]}. Read its result, mend what "
                f"needs it, and call `{self.call.tool}` again."
            )

    def check_may_hand_in(self) -> None:
        self.check_no_earlier_call_failed()
        if self.later_calls_change_files:
            raise BadInput(
                "Held back, because a later call of this reply may change the files. Call "
                f"`{self.call.tool}` again, last."
            )
        if any(map(is_awaited, self.task.questions)):
            raise BadInput("Held back until the maintainer has answered you.")

    def workspace(self) -> AbstractContextManager[Workspace]:
        """The agent's files. A reviewer and a sub-agent get a copy, whose changes are dropped."""
        task = self.task
        if task.role == "reviewer":
            if task.checks.conclusion:
                return self._copy(f"review-0{task.conversation.number}", task.files.snapshot)
            submitted = task.checks.rounds[-1].change.snapshot
            return self._copy(f"review-{task.checks.test_runs}", submitted)
        if task.role == "subagent":
            name = f"subagent-{task.depth}-{task.conversation.number}"
            return self._copy(name, task.files.snapshot)
        return self._coders_workspace()

    @contextmanager
    def _copy(self, name: str, snapshot: GitId | None) -> Iterator[Workspace]:
        with self.step.workspaces.open(name, snapshot, self.step.packs) as workspace:
            yield workspace
            workspace.keep()

    @contextmanager
    def _coders_workspace(self) -> Iterator[Workspace]:
        task = self.task
        with self.step.workspaces.open("coder", task.files.snapshot, self.step.packs) as workspace:
            # A tester's first call is what makes its workspace.
            first = task.writes_tests and not (task.agents.turns or task.conversation.answered)
            if workspace.rebuilt and not first:
                self.remarks.append(_REBUILT)
            if workspace.rebuilt and task.files.left_out:
                self.failed = True
                self.remarks.append(
                    f"These were not saved, and are lost: {'; '.join(task.files.left_out)}"
                )
            if workspace.set_up_again:
                self.remarks.append(_after_setup(workspace.failed_setup))
            assert task.files.start
            left_by_tests = task.files.start.litter
            workspace.snapshots.artefacts.expect(left_by_tests, self.run.pins.junit)
            yield workspace
            self._take_snapshot(workspace)

    def _take_snapshot(self, workspace: Workspace) -> None:
        task = self.task
        snapshot, self.pack = workspace.snapshot()
        if snapshot != task.files.snapshot:
            self.snapshot = snapshot
            if task.files.start and task.files.start.guides:
                self.touched.update(workspace.git.changed(str(task.files.snapshot), snapshot))
        if (left_out := tuple(workspace.marker.index.left_out)) != task.files.left_out:
            self.left_out = left_out
            if left_out:
                self.remarks.append(not_deliverable(left_out))


def not_deliverable(left_out: Sequence[str]) -> str:
    return (
        f"These files would not be delivered, so no submission is taken: {'; '.join(left_out)}. "
        "Delete each that is no part of the change, and stage each that is with `git add -f`. No "
        "file over a limit, and no compiled program, can be added."
    )


def _after_setup(failed: Finished | None) -> str:
    remark = "A manifest changed, so `setup` ran again before this call"
    if not failed:
        return f"{remark}."
    output = decode_output(failed.output).strip()[-2_000:]
    return f"{remark}, and it {failed.ending}. The tests fail until it works:\n{output}"
