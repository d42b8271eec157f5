"""The step that runs one of the model's tool calls, and gives it exactly one result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from temporalio import activity

from activities.runtime.context import context
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.testing.baseline import against_base
from activities.testing.suite import run_on
from activities.tools import files
from activities.tools.builtin.submit import submit
from activities.tools.context import ToolWorkspace
from activities.tools.mcp_tools import Deferred, call_remote, down, remote_tools
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput, Unanswered
from nightcrew.core.models.messages import Call, Reply, Result, decode_message, encode_message
from nightcrew.core.planning.detectors import result_fingerprint
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.review.criteria import with_criteria
from nightcrew.core.state.events import (
    Answered,
    Delegated,
    Event,
    GaveUp,
    Reviewed,
    TaskFlagged,
    TestsTried,
    ToolFinished,
)
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.text import clip, decode_output, encodable, listed, one_line
from nightcrew.core.tools import arguments
from nightcrew.core.tools.mcp import RemoteTool, settled_by_a_person
from nightcrew.journal.attempts import Done
from nightcrew.workspace.workspace import Workspace

_RESULT_CHARACTERS = 20_000
_LONGEST_COMMAND = 120_000  # Linux refuses one argument of 128 KB.
_FILE_CLOCK_LAG = 10_000_000  # Nanoseconds.
_CUT_OFF = (
    "Not run: your reply was cut off at the output limit, so none of its calls ran. "
    "Make them again in smaller pieces."
)


@activity.defn(name="call_tool")
async def call_tool(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(answer_call))


def answer_call(ctx: StepContext) -> Done | Failure:
    try:
        return _ToolCall(ctx).answer()
    except Deferred as deferred:
        return deferred.outcome


@dataclass
class _ToolCall:
    ctx: StepContext
    remarks: list[str] = field(default_factory=list)
    """What the harness adds to the tool's own result."""
    events: list[Event] = field(default_factory=list)
    failed: bool = False

    def __post_init__(self) -> None:
        self._files = ToolWorkspace(self.ctx, self.remarks)

    def answer(self) -> Done:
        ctx, conversation = self.ctx, self.ctx.task.conversation
        reply = decode_message(context().journal.blob(str(conversation.reply)))
        assert isinstance(reply, Reply)
        call = reply.calls[conversation.answered]
        text, invalid = self._result_of(call, reply.calls[conversation.answered + 1 :])
        text = ctx.redact(text)
        whole = encodable("\n\n".join([text, *(f"[{remark}]" for remark in self.remarks)]))
        message = encode_message(Result(call=call.id, tool=call.tool, text=whole))
        finished = ToolFinished(
            task=ctx.task.id,
            tool=call.tool[:100],
            message=ctx.keep(message),
            size=len(message),
            call_print=arguments.fingerprint(ctx.task.role, call),
            result_print=result_fingerprint(encodable(text)),
            invalid=invalid,
            failed=self.failed or self._files.lost_files,
            snapshot=self._files.snapshot,
            pack=ctx.keep(self._files.pack) if self._files.pack else None,
            left_out=self._files.left_out,
        )
        return Done(finished, self.events)

    def _result_of(self, call: Call, later: Sequence[Call]) -> tuple[str, bool]:
        """The result, and whether the call was one that could not have run."""
        run, task = self.ctx.run, self.ctx.task
        if task.conversation.cut_off:
            return _CUT_OFF, True
        if settled := settled_by_a_person(task):
            return settled, False
        own = arguments.offered(task.role, run.may_delegate(task))
        remote = {} if call.tool in own else remote_tools(run, task)
        try:
            if call.tool in remote:
                use = partial(self._use_remote, remote[call.tool], arguments.arguments_of(call))
            else:
                tool = arguments.parse_call(task.role, call, [*own, *remote])
                use = partial(self._use, tool, call, later)
        except BadInput as error:
            return f"Error: {error}\nNothing was run.", True
        try:
            return use(), False
        except BadInput as error:
            self.failed = True
            return f"Error: {error}", False

    def _time_left(self) -> float:
        limit = self.ctx.run.settings.timeouts.turn
        if (left := limit - self.ctx.task.agents.turn_seconds) <= 0:
            after = format_duration(limit)
            raise BadInput(f"Not run: this turn timed out after {after}. Call it in the next.")
        return left

    def _use_remote(self, tool: RemoteTool, arguments: dict[str, object]) -> str:
        ctx = self.ctx
        limit = min(ctx.run.settings.timeouts.command, self._time_left())
        try:
            result = call_remote(ctx, tool, arguments, limit)
        except Unanswered as error:
            hole = f"A call of {one_line(tool.name)} on the MCP server {tool.server} got no answer."
            if hole not in ctx.task.flags:
                self.events.append(TaskFlagged(task=ctx.task.id, flag=hole))
            raise BadInput(f"{down(ctx, tool.server, error)} Go on without it.") from None
        return clip(ctx.redact(result), self._limit).strip() or "(no output)"

    def _use(self, tool: arguments.Tool, call: Call, later: Sequence[Call]) -> str:
        ctx, task, timeouts = self.ctx, self.ctx.task, self.ctx.run.settings.timeouts
        time_left = self._time_left()
        match tool:
            case arguments.Bash():
                return self._run_command(tool.command, min(timeouts.command, time_left))
            case arguments.ReadFile():
                with self._files.open() as workspace:
                    tool = tool.but(path=workspace.expand(tool.path))
                    return files.read_file(workspace, tool, 2 * self._limit)
            case arguments.WriteFile() | arguments.EditFile():
                return self._change_file(tool)
            case arguments.RunTests():
                return self._run_tests(min(max(timeouts.test), time_left))
            case arguments.Submit():
                self._check_reply_is_sound(call, later)
                self.events.append(submit(ctx, tool.summary))
                return "Submitted. It will now be tested and reviewed."
            case arguments.Delegate():
                asked = Delegated(
                    task=task.id, question=tool.question, call=call.id, depth=task.depth + 1
                )
                self.events.append(asked)
                return "The sub-agent stopped without an answer."  # Its answer replaces this.
            case arguments.Answer():
                self.events.append(self._hand_back(tool.text))
                return "Your answer is passed on."
            case arguments.GiveUp():
                self.events.append(GaveUp(task=task.id, reason=tool.reason))
                return "Noted. The task goes to the maintainer, with your work so far."
            case arguments.Verdict():
                if task.phase != "reviewing":
                    raise BadInput("You have given your verdict already, and it stands.")
                if tool.accept:
                    self._check_reply_is_sound(call, ())
                # It is asked once: a model that cannot do it is flagged rather than shelved.
                insist = (
                    not task.agents.reviewer.verdicts
                    and not ctx.run.pins.models["reviewer"][0].script
                )
                verdict = with_criteria(task.spec.brief, tool, insist)
                self.events.append(Reviewed(task=task.id, verdict=verdict))
                return "Your verdict is recorded."

    def _check_reply_is_sound(self, call: Call, later: Sequence[Call]) -> None:
        """A call that ends the work was written before any result of its reply was known."""
        conversation = self.ctx.task.conversation
        if conversation.failed_call is not None:
            raise BadInput(
                f"Held back, because an earlier call of this reply failed: "
                f"{conversation.calls[conversation.failed_call]}. Read its result, mend what "
                f"needs it, and call `{call.tool}` again."
            )
        if any(other.tool in arguments.CHANGE_FILES for other in later):
            raise BadInput(
                "Held back, because a later call of this reply may change the files. Call "
                f"`{call.tool}` again, last."
            )

    def _run_command(self, command: str, limit: float) -> str:
        if len(command.encode()) > _LONGEST_COMMAND:
            raise BadInput("The command is too long. Write it to a file and run that.")
        ctx = self.ctx
        with self._files.open() as workspace:
            started = time.time_ns() - _FILE_CLOCK_LAG
            finished = workspace.bash(command, limit)
            self.failed = finished.end != 0
            own = Layout(command.replace(ctx.task.spec.test or ctx.run.settings.test, " "))
            workspace.note_named(command, set(own.words) - {ctx.run.pins.junit}, since=started)
            output = ctx.redact(decode_output(finished.output))
            return self._report(output, workspace, f"The command {finished.ending}")

    def _hand_back(self, answer: str) -> Answered:
        ctx, task = self.ctx, self.ctx.task
        text, asked = (
            encodable(ctx.redact(answer)),
            task.agents.delegates[task.agents.delegate_at_work],
        )
        message = encode_message(Result(call=asked.call, tool="delegate", text=text))
        return Answered(
            task=task.id,
            depth=asked.depth,
            message=ctx.keep(message),
            size=len(message),
            result_print=result_fingerprint(text),
        )

    def _run_tests(self, limit: float) -> str:
        ctx, task = self.ctx, self.ctx.task
        ran, base = against_base(ctx, run_on(ctx, str(task.files.snapshot), limit))
        passed = ran.trial.passes(base)
        self.failed = passed == task.writes_tests  # A tester's tests are meant to fail.
        if not ran.timed_out:
            self.events.append(TestsTried(task=task.id, on=ran.on, passed=passed))
            if task.checks.trials.get(ran.on, passed) != passed:
                self.remarks.append(
                    "On these same files they ended otherwise before: they are flaky."
                )
        if base and (failing := ran.trial.new_failures(base)):
            self.remarks.append(
                f"These fail, and did not on the base commit: {listed(failing, 20)}"
            )
        elif base and not ran.trial.unexcused:
            self.remarks.append("Each test that failed also fails on the base commit.")
        verdict = "The tests passed" if passed else "The tests did not pass"
        with self._files.open() as workspace:
            return self._report(ran.output, workspace, f"{verdict}: the command {ran.ending}")

    def _change_file(self, tool: arguments.WriteFile | arguments.EditFile) -> str:
        with self._files.open() as workspace:
            tool = tool.but(path=workspace.expand(tool.path))
            if isinstance(tool, arguments.WriteFile):
                result = files.write_file(workspace, tool)
            else:
                result = clip(files.edit_file(workspace, tool), self._limit)
        if self._files.snapshot is None and not workspace.marker.index.left_out:
            self.remarks.append(
                "This changed nothing that will be delivered: the file is as it was, or outside "
                "the repository."
            )
        return result

    @property
    def _limit(self) -> int:
        """A result must leave room in a small context for the work to go on."""
        return min(_RESULT_CHARACTERS, self.ctx.run.pins.context_cap(self.ctx.task.role) // 2)

    def _report(self, output: str, workspace: Workspace, ending: str) -> str:
        if len(output) > self._limit:
            self.remarks.append(f"More of the output is in {workspace.save_output(output)}.")
        return f"{clip(output, self._limit).rstrip() or '(no output)'}\n[{ending}.]"
