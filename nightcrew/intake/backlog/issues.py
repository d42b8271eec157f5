"""Issues as tasks. Their text becomes a brief and nothing else, since anyone may write it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from nightcrew.core import settings as s
from nightcrew.core.errors import BadInput
from nightcrew.core.state.pins import Backlog
from nightcrew.core.text import one_line
from nightcrew.core.validation import validate
from nightcrew.forge.protocol import Forge, Issue
from nightcrew.forge.quoting import author, quoted, visible
from nightcrew.forge.registry import INTERACTIVE, open_forge


def read_issues(
    settings: s.ForgeSettings,
    backlog: Backlog,
    variables: Mapping[str, str],
    may_be_empty: bool = False,
) -> list[s.TaskSettings]:
    repository = str(settings.repository)
    with open_forge(settings, variables, INTERACTIVE) as forge:
        issues = _distinct(_chosen(forge, repository, backlog, may_be_empty))
        tasks, size = [], 0
        for issue in issues:
            tasks.append(_task(forge, repository, issue))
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


def _task(forge: Forge, repository: str, issue: Issue) -> s.TaskSettings:
    name = f"Issue #{issue.number} of {repository}"
    brief = ""
    for part in filter(None, _parts(forge, issue)):
        if len(brief := f"{brief}\n\n{part}".lstrip()) > s.MAX_BRIEF_CHARACTERS:
            raise BadInput(
                f"{name}, with its comments, is over the limit of {s.MAX_BRIEF_CHARACTERS:,} "
                "characters for a brief. Sum it up in a new issue, or in a --tasks file."
            )
    link = {"number": issue.number, "url": issue.url}
    task = {"id": f"issue-{issue.number}", "brief": brief, "issue": link}
    return validate(s.TaskSettings, task, name)


def _parts(forge: Forge, issue: Issue) -> Iterator[str]:
    yield one_line(issue.title, 1_000)
    yield visible(issue.body)
    for comment in forge.issue_comments(issue.number) if issue.has_comments else ():
        if body := visible(comment.body):
            yield f"{author(comment)} comments:\n{quoted(body)}"
