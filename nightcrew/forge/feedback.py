"""Reading a followed pull request, and turning what it has into feedback for the coder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from nightcrew.core.ci_logs import failing_part
from nightcrew.core.planning.following import Due
from nightcrew.core.state.following import Feedback, ForgeCheck, PullState, Remark
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, count, decode_output, listed, one_line
from nightcrew.core.values import GitId
from nightcrew.forge.protocol import Check, Comment, Forge, Pull
from nightcrew.forge.quoting import visible
from nightcrew.forge.reviews import as_text, is_own_reply, place_of, was_passed_on

_CHECKS = 100
_LOGS = 5
_REMARKS = 100
_IGNORED = 10
_ROOM = 40_000
"""Characters of comments in one round. The rest wait for the next."""


def ended_state(pull: Pull) -> PullState:
    state = PullState(state="closed", head=pull.commit, base=pull.base)
    return state.but(state="merged", merged_as=pull.merged_as) if pull.merged else state


@dataclass
class PullReader:
    """One poll of one open pull request."""

    forge: Forge
    task: Task
    pull: Pull
    base_tip: GitId | None
    redact: Callable[[str], str]
    _writers: dict[str, bool] = field(default_factory=dict)

    def state(self) -> PullState:
        seen = self.task.following.seen
        known, handled = seen.access if seen else {}, self.task.following.handled
        # A forge wraps comments on lines, and so our replies, in a review that says nothing.
        spoken = (c for c in self.comments if c.kind != "review" or c.body.strip())
        others = [comment for comment in spoken if not is_own_reply(comment)]
        access = {c.id: known[c.id] if c.id in known else self._may_write(c) for c in others}
        said = [c for c in others if c.kind != "approval" and not c.resolved and visible(c.body)]
        new = [c for c in said if c.id not in handled and not was_passed_on(self.task, c)]
        verdicts = {
            one_line(str(c.login)): c.kind
            for c in others
            if c.kind in ("approval", "change_request") and access[c.id]
        }
        writers = dict.fromkeys(one_line(str(c.login)) for c in others if access[c.id])
        unpassed = [check for check in self._checks if check.state != "passed"]
        unpassed.sort(key=lambda check: (check.state != "failed", check.name))
        return PullState(
            head=self.pull.commit,
            base=self.pull.base,
            passed=len(self._checks) - len(unpassed),
            checks=tuple(map(self._check, unpassed[:_CHECKS])),
            approved_by=tuple(who for who in verdicts if verdicts[who] == "approval"),
            changes_asked_by=tuple(who for who in verdicts if verdicts[who] != "approval"),
            commented_by=tuple(who for who in writers if who not in verdicts),
            remarks=tuple(map(self._remark, [c for c in new if access[c.id]][:_REMARKS])),
            ignored=tuple(map(self._remark, [c for c in new if not access[c.id]][-_IGNORED:])),
            access=access,
        )

    def feedback(self, seen: PullState, due: Due) -> tuple[Feedback, ...]:
        title = f"It repeats {listed(seen.repeats)}, which was squashed into {seen.base}"
        if seen.conflicts:
            title = f"It conflicts with {seen.base} in {listed(seen.conflicts)}"
        base = Feedback(about="base", keys=(seen.key(),), title=title)
        return (*self._failures(seen, due), *self._threads(due), *[base] * due.base)

    @cached_property
    def comments(self) -> list[Comment]:
        return list(self.forge.pull_comments(self.pull.number))

    @cached_property
    def _checks(self) -> list[Check]:
        return self.forge.checks(self.pull.commit, self.pull.number)

    @cached_property
    def _base_checks(self) -> dict[str, Check]:
        """Where the base's tip has no verdict yet, that of the commit which the task stands on."""
        start = self.task.files.start
        own = start.commit if start and not (start.footing and start.footing.pack) else None
        found: dict[str, Check] = {}
        for commit in dict.fromkeys(filter(None, [own, self.base_tip])):
            for check in self.forge.checks(commit):
                if check.state in ("passed", "failed") or check.name not in found:
                    found[check.name] = check
        return found

    def _check(self, check: Check) -> ForgeCheck:
        on_base = self._base_checks.get(check.name) if check.state == "failed" else None
        return ForgeCheck(
            name=self._name(check),
            state=check.state,
            url=one_line(self.redact(check.url), 500),
            on_base=on_base.state if on_base else None,
        )

    def _name(self, check: Check) -> str:
        return one_line(self.redact(check.name), 200)

    def _may_write(self, comment: Comment) -> bool:
        if (login := comment.login) and login not in self._writers:
            self._writers[login] = self.forge.may_write(login)
        return bool(login and self._writers[login])

    def _remark(self, comment: Comment) -> Remark:
        return Remark(
            id=comment.id,
            login=one_line(comment.login or "a deleted account"),
            url=one_line(comment.url, 500),
            excerpt=one_line(self.redact(visible(comment.body)), 200),
        )

    def _failures(self, seen: PullState, due: Due) -> Iterator[Feedback]:
        """A matrix fails in the same way many times over, so only the first few logs are read."""
        names = {check.name for check in due.checks}
        failed = (c for c in self._checks if c.state == "failed" and self._name(c) in names)
        for number, check in enumerate(failed):
            log = self.forge.log_of(check) if number < _LOGS else ""
            summary, log = (self.redact(_plain(text)) for text in (check.summary, log))
            text = (
                f"{failing_part(summary)[: None if number < _LOGS else 200]}\n{failing_part(log)}"
            )
            name = self._name(check)
            yield Feedback(
                about="check",
                keys=(seen.key(name),),
                title=f"The check {name} failed",
                text=text.strip() or "(The forge has no log of it.)",
            )

    def _threads(self, due: Due) -> Iterator[Feedback]:
        wanted, room = {remark.id for remark in due.remarks}, _ROOM
        for thread, group in groupby(self.comments, lambda comment: comment.thread):
            comments = [comment for comment in group if not is_own_reply(comment)]
            if room <= 0 or not (new := [c for c in comments if c.id in wanted]):
                continue
            texts = [as_text(replace(c, role=c.role or "has write access")) for c in new]
            seen = self.task.following.seen
            if hidden := sum(not (seen and seen.access.get(c.id)) for c in comments):
                texts.append(
                    f"(Left out: {count(hidden, 'comment')} by people without write access.)"
                )
            text = clip(self.redact("\n\n".join(texts)), _ROOM // 2)
            room -= len(text)
            where = f" on {place}" if (place := place_of(new[0])) else ""
            first = self._remark(new[0])
            yield Feedback(
                about="thread",
                keys=tuple(comment.id for comment in new),
                title=f"{first.login}{where}: {first.excerpt}",
                text=text,
                thread=thread,
                url=first.url,
            )


def _plain(text: str) -> str:
    return decode_output(text.encode(errors="replace"))
