"""Issues as tasks. Their text becomes a brief and nothing else, since anyone may write it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

from nightcrew.core import settings as s
from nightcrew.core.errors import BadInput
from nightcrew.core.state.pins import Backlog
from nightcrew.core.text import one_line
from nightcrew.core.validation import validate
from nightcrew.forge.protocol import Comment, Forge, Issue, Labelling
from nightcrew.forge.quoting import author, quoted, visible
from nightcrew.forge.registry import INTERACTIVE, open_forge


class LabelledIssues:
    """For work that starts unattended, where a label stands for a person's choice."""

    def __init__(self, forge: Forge, repository: str, labels: Sequence[str]) -> None:
        self._forge, self._repository, self._labels = forge, repository, labels
        self._may_write = cache(forge.may_write)

    def may_write(self, login: str | None) -> bool:
        return login is not None and self._may_write(login)

    def vouch(self, issue: Issue) -> Labelling:
        """The latest labelling. Issue templates, and people who only triage, can set labels too."""
        found = []
        for label in self._labels:
            labelling = self._forge.labelling(issue.number, label)
            if not (labelling and self.may_write(labelling.login)):
                who = one_line(labelling.login) if labelling and labelling.login else None
                by = f"{who}, who has no write access" if who else "an unknown account"
                raise BadInput(
                    f"`{one_line(label)}` was set by {by}. Someone who may write must take it off "
                    "and put it back."
                )
            found.append(labelling)
        return max(found, key=lambda labelling: labelling.at)

    def task(self, issue: Issue, labelled: float) -> s.TaskSettings:
        """The label vouches only for the comments that there were."""
        comments = _comments(self._forge, issue)
        trusted = (c for c in comments if c.edited < labelled or self.may_write(c.login))
        return _task(self._repository, issue, trusted)


def task_id(number: int) -> str:
    return f"issue-{number}"


def read_issues(
    settings: s.ForgeSettings,
    backlog: Backlog,
    variables: Mapping[str, str],
    refused: dict[str, str] | None = None,
) -> list[s.TaskSettings]:
    """With `refused`, only writers' labels count, and an issue that is no task is noted there."""
    repository = str(settings.repository)
    with open_forge(settings, variables, INTERACTIVE) as forge:
        issues = _distinct(_chosen(forge, repository, backlog, may_be_empty=refused is not None))
        labelled = LabelledIssues(forge, repository, backlog.labels)
        tasks, size = [], 0
        for issue in issues:
            if refused is None:
                tasks.append(_task(repository, issue, _comments(forge, issue)))
            else:
                try:
                    tasks.append(labelled.task(issue, labelled.vouch(issue).at))
                except BadInput as refusal:
                    refused[task_id(issue.number)] = str(refusal)
                    continue
            if (size := size + len(tasks[-1].brief.encode())) > s.MAX_SETTINGS_BYTES:
                raise BadInput(
                    f"The first {len(tasks):,} of {len(issues):,} issues are over the limit of "
                    f"{s.MAX_SETTINGS_BYTES:,} bytes. Split them between runs."
                )
        return tasks


def _chosen(forge: Forge, repository: str, backlog: Backlog, may_be_empty: bool) -> Iterator[Issue]:
    for issue in map(forge.issue, backlog.issues):
        if not issue.is_open:
            raise BadInput(
                f"Issue #{issue.number} of {repository} is closed. Reopen it, or leave it out."
            )
        yield issue
    if backlog.labels:
        labelled = forge.labelled(backlog.labels)
        if first := next(labelled, None):
            yield from chain([first], labelled)
        elif not may_be_empty:
            names = " and ".join(f"`{one_line(label)}`" for label in backlog.labels)
            raise BadInput(f"No open issue of {repository} is labelled {names}.")


def _distinct(issues: Iterable[Issue]) -> list[Issue]:
    found: dict[int, Issue] = {}
    for issue in issues:
        found.setdefault(issue.number, issue)
        if len(found) > s.MAX_TASKS:
            raise BadInput(f"The issues are over the limit of {s.MAX_TASKS:,} tasks in a run.")
    return list(found.values())


def _comments(forge: Forge, issue: Issue) -> Iterable[Comment]:
    return forge.issue_comments(issue.number) if issue.has_comments else ()


def _task(repository: str, issue: Issue, comments: Iterable[Comment]) -> s.TaskSettings:
    name = f"Issue #{issue.number} of {repository}"
    brief = ""
    for part in filter(None, _parts(issue, comments)):
        if len(brief := f"{brief}\n\n{part}".lstrip()) > s.MAX_BRIEF_CHARACTERS:
            raise BadInput(
                f"{name}, with its comments, is over the limit of {s.MAX_BRIEF_CHARACTERS:,} "
                "characters for a brief. Sum it up in a new issue, or in a --tasks file."
            )
    link = {"number": issue.number, "url": issue.url}
    task = {"id": task_id(issue.number), "brief": brief, "issue": link}
    return validate(s.TaskSettings, task, name)


def _parts(issue: Issue, comments: Iterable[Comment]) -> Iterator[str]:
    yield one_line(issue.title, 1_000)
    yield visible(issue.body)
    for comment in comments:
        if body := visible(comment.body):
            yield f"{author(comment)} comments:\n{quoted(body)}"
