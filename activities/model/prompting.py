"""Filling in the prompts: a conversation's opening, the notes added later, and its summary."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from activities.runtime.this_worker import this_worker
from activities.step.context import pinned_prompts
from activities.tools.guides import opening_guides, render_guides
from activities.tools.mcp_tools import remote_tools
from activities.tools.parsing import arguments_of
from activities.tools.registry import tools_of
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput
from nightcrew.core.models.messages import (
    BYTES_PER_TOKEN,
    Message,
    System,
    User,
    as_text,
    decode_reply,
)
from nightcrew.core.repository.guides import GUIDE_BYTES
from nightcrew.core.review.criteria import criteria_in
from nightcrew.core.state.evidence import Change, Toolkit
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.test_integrity.excerpts import summary_of
from nightcrew.core.test_integrity.layout import runs_no_tests
from nightcrew.core.text import ends_only, one_line
from nightcrew.core.tools.mcp import is_read_only, servers_for
from nightcrew.core.values import BlobId, digest
from nightcrew.prompts import Prompts
from nightcrew.workspace.git.changes import readable

_TEST_OUTPUT = 12_000
_BASE_OUTPUT = 3_000
_LAST_REPLY = 3_000
_DIFF = 200_000


@dataclass(frozen=True)
class PromptBuilder:
    run: Run
    task: Task

    def pending_messages(self) -> list[Message]:
        """What must be added to the conversation before its next turn."""
        conversation = self.task.conversation
        opening = [] if conversation.number else self.opening()
        notes = [
            self._render(n.prompt, text=n.text, **self._environment) for n in conversation.notes
        ]
        return [*opening, User(text="\n\n".join(notes))] if notes else opening

    def opening(self, summary: str | None = None, work_so_far: str = "") -> list[Message]:
        role, task, start = self.task.role, self.task, self.task.files.start
        assert start
        listing = self._read(start.listing, self._space // 8)
        in_system, in_task = (self._prompts.uses(n, "listing") for n in (role, f"{role}_task"))
        # Nothing of the task goes in here, so that a run's tasks share it in the provider's cache.
        system = self._prompts.render(role, listing="" if in_task else listing, **self._environment)
        room = min(_DIFF, self._space // (2 if role == "reviewer" else 4))
        diff, size, question, passed, failures = work_so_far, "", "", "", None
        last = task.checks.rounds[-1] if task.checks.rounds else None
        conclusion = task.checks.conclusion if role == "reviewer" else None
        if last and role == "reviewer" and not conclusion:
            diff, size = _diff_of(last.change, room), last.change.size
            passed = summary_of(this_worker().journal.text(last.tests.output)) if last.tests else ""
            failures = last.scrutiny.failures if last.scrutiny else None
        if role == "subagent":
            question = task.agents.delegates[task.agents.delegate_at_work].question
        shown = _clip(diff, room)
        failing = start.baseline if start.baseline and start.baseline.outcome != "passed" else None
        followed = [other.checks.rounds for other in self.run.followed(task)]
        user = self._render(
            "answer_review_task" if conclusion else f"{role}_task",
            conclusion=conclusion.text if conclusion else "",
            answers=[_clip(answer, self._space // 8) for answer in task.findings.values()],
            listing=listing,
            summary=None if summary is None else _clip(summary, self._space // 3),
            diff=shown.rstrip("\n"),
            diff_is_cut=shown != diff,
            size=size,
            baseline=failing,
            baseline_output=self._read(
                failing.output if failing else None, min(_BASE_OUTPUT, self._space // 8)
            ),
            litter=start.litter[:20],
            submitted=_clip(last.summary if last else "", self._space // 8),
            notes=_clip(last.notes if last else "", self._space // 8),
            subjects=start.subjects,
            known_checks=[check.command for check in start.checks],
            test_summary=passed or "(no output)",
            failures_without=self._read(failures, self._space // 8),
            untested=runs_no_tests(self.run.test_command(task)),
            question=question,
            follows=[one_line(rounds[-1].subject) for rounds in followed if rounds],
        )
        if role != "reviewer" and not (in_system or in_task):  # A user's prompt may not place it.
            user += f"\n\n{listing}"
        if role in ("coder", "reviewer") and task.following.feedback:
            user += f"\n\n{self._render('feedback_list', recap=True, text='', **self._environment)}"
        if guides := opening_guides(task):
            user += f"\n\n{render_guides(self.run, task, guides, self._space // 4)}"
        return [self._with_tools(system), User(text=user)]

    def _with_tools(self, system: str) -> System:
        run, task = self.run, self.task
        own = tools_of(run, task)
        remote = remote_tools(run, task).values()
        if servers := servers_for(run, task.role):
            gated = [tool.definition.name for tool in remote if not is_read_only(run, tool)]
            absent = [
                name for name in servers if not task.agents.toolkits.get(name, Toolkit()).tools
            ]
            system += f"\n\n{self._prompts.render('servers', gated=gated, absent=absent)}"
        return System(text=system, tools=(*own, *(tool.definition for tool in remote)))

    def summary_prompt(self, messages: list[Message]) -> list[Message]:
        """A conversation of its own, so that it can be sent when the old one no longer can."""
        transcript = "\n\n".join(map(as_text, messages[1:]))
        limit = self._space * 3 // (4 if self.task.conversation.overflows else 2)
        words = min(max(self._space // 25, 100), 1_500)
        return [
            System(text=self._prompts.render("summariser", words=words)),
            User(text=self._render("summariser_task", transcript=_clip(transcript, limit))),
        ]

    @property
    def _environment(self) -> dict[str, object]:
        settings, start = self.run.settings, self.task.files.start
        room = min(GUIDE_BYTES, self._space // 2)
        return {
            "guide": self._read(start.guide if start else None, room),
            "sealed": settings.sandbox.isolated,
            "hosts": self.run.hosts_of(self.task),
            "may_ask": settings.limits.questions > 0,
            "ports": settings.sandbox.forward_ports,
            "setup": self.run.pins.setup,
            "command_limit": format_duration(settings.timeouts.command),
        }

    def _reply_text(self, reply: BlobId | None) -> str:
        """What the coder said to people in that reply."""
        if not reply:
            return ""
        message = decode_reply(this_worker().journal.blob(reply))
        parts = [message.text]
        for call in (
            call for call in message.calls if call.tool in ("give_up", "submit", "answer", "ask")
        ):
            with suppress(BadInput):
                parts += map(str, arguments_of(call).values())
        return _clip("\n".join(parts).strip(), min(_LAST_REPLY, self._space // 16))

    @cached_property
    def _space(self) -> int:
        """Half of what the context holds beside the brief, in bytes."""
        conversation, tokens = self.task.conversation, self.run.pins.context_cap(self.task.role)
        if conversation.overflows:  # The real window is smaller than the settings say.
            tokens = min(tokens, conversation.tokens) // 2 ** (conversation.overflows - 1)
        return max((tokens * BYTES_PER_TOKEN - len(self.task.spec.brief.encode())) // 2, 2_000)

    @cached_property
    def _prompts(self) -> Prompts:
        return pinned_prompts(self.run.pins.prompts)

    def _read(self, blob: BlobId | None, limit: int) -> str:
        return _clip(this_worker().journal.text(blob).strip(), limit) if blob else ""

    def _render(self, prompt: str, **values: object) -> str:
        task = self.task
        last = task.checks.rounds[-1] if task.checks.rounds else None
        tests, integrity = (last.tests, last.scrutiny) if last else (None, None)
        verdicts = [round.verdict for round in task.checks.rounds if round.verdict]
        if (conclusion := task.checks.conclusion) and conclusion.verdict:
            verdicts.append(conclusion.verdict)
        base_tests = integrity.base_tests if integrity else None
        space = min(_TEST_OUTPUT, self._space // 4)
        output = self._read(tests.output if tests else None, space)
        rejection = verdicts[-1] if verdicts and not verdicts[-1].accept else None
        feedback = task.following.feedback
        room = self._space // (2 * len(task.following.in_hand) or 8)
        return self._prompts.render(
            prompt,
            role=task.role,
            brief=task.spec.brief,
            issue=task.spec.issue,
            seal=digest(task.spec.brief, length=8),
            criteria=criteria_in(task.spec.brief),
            test=self.run.test_command(task),
            check=self.run.settings.check,
            checks=last.checks if last else (),
            steering=task.steering.messages,
            asked=list(map(self._reply_text, task.steering.after)),
            questions=task.questions,
            feedback=[item.but(text=_clip(item.text, room)) for item in feedback],
            feedback_seal=digest(*(item.title + item.text for item in feedback), length=8),
            conflicts=task.files.conflicts,
            tests=tests,
            test_output=output or "(no output)",
            flaky=task.checks.flaky,
            tester=task.checks.tester_work,
            scrutiny=integrity,
            base_output=self._read(base_tests.output if base_tests else None, space),
            findings=rejection.findings if rejection else (),
            unmet=[j for j in rejection.criteria if not j.met] if rejection else (),
            rounds_left=self.run.settings.limits.review_rounds - len(task.counted_rounds),
            **{"recap": False} | values,
        )


def _diff_of(change: Change, room: int) -> str:
    """With the functions around its hunks, if there is room for them."""
    journal = this_worker().journal
    if change.widened and len(wide := journal.blob(change.widened)) <= room:
        return wide.decode()
    return readable(journal.blob(change.redacted or change.diff))


def _clip(text: str, size: int) -> str:
    """To a size in bytes, which is what tokens follow."""
    encoded = text.encode(errors="replace")
    if len(encoded) <= size:
        return text
    half = max(size // 2, 1)
    head, tail = (part.decode(errors="ignore") for part in (encoded[:half], encoded[-half:]))
    return ends_only(text, head, tail)
