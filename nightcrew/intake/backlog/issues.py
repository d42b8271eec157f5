"""Issues as tasks. Their text becomes a brief and nothing else, since anyone may write it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from nightcrew.core import settings as s
from nightcrew.core.errors import BadInput
from nightcrew.core.state.pins import Backlog
from nightcrew.core.text import one_line
from nightcrew.core.validation import validate
from nightcrew.forge.github import AT_THE_KEYBOARD, Issue, Project, open_project
from nightcrew.forge.quoting import quoted, visible


def read_issues(
    github: s.GitHubSettings, backlog: Backlog, variables: Mapping[str, str]
) -> list[s.TaskSettings]:
    with open_project(github, variables, AT_THE_KEYBOARD) as project:
        numbered = (_numbered(project, number) for number in backlog.issues)
        issues = _distinct(chain(numbered, _labelled(project, backlog.labels)))
        tasks, size = [], 0
        for issue in issues:
            tasks.append(_task(project, issue))
            if (size := size + len(tasks[-1].brief.encode())) > s.MAX_SETTINGS_BYTES:
                raise BadInput(
                    f"The first {len(tasks):,} of {len(issues):,} issues are over the limit of "
                    f"{s.MAX_SETTINGS_BYTES:,} bytes. Split them between runs."
                )
        return tasks


def _numbered(project: Project, number: int) -> Issue:
    issue = project.issue(number)
    if issue.pull_request is not None:
        raise BadInput(f"#{number} of {project.name} is a pull request, not an issue.")
    if issue.state != "open":
        raise BadInput(f"Issue #{number} of {project.name} is closed. Reopen it, or leave it out.")
    return issue.model_copy(update={"number": number})  # One that was transferred has another.


def _labelled(project: Project, labels: tuple[str, ...]) -> Iterator[Issue]:
    if not labels:
        return
    issues = project.labelled(labels)
    if (first := next(issues, None)) is None:
        names = " and ".join(f"`{one_line(label)}`" for label in labels)
        raise BadInput(f"No open issue of {project.name} is labelled {names}.")
    yield from chain([first], issues)


def _distinct(issues: Iterable[Issue]) -> list[Issue]:
    found: dict[int, Issue] = {}
    for issue in issues:
        found.setdefault(issue.number, issue)
        if len(found) > s.MAX_TASKS:
            raise BadInput(f"The issues are over the limit of {s.MAX_TASKS:,} tasks in a run.")
    return list(found.values())


def _task(project: Project, issue: Issue) -> s.TaskSettings:
    name = f"Issue #{issue.number} of {project.name}"
    brief = ""
    for part in filter(None, _parts(project, issue)):
        if len(brief := f"{brief}\n\n{part}".lstrip()) > s.MAX_BRIEF_CHARACTERS:
            raise BadInput(
                f"{name}, with its comments, is over the limit of {s.MAX_BRIEF_CHARACTERS:,} "
                "characters for a brief. Sum it up in a new issue, or in a --tasks file."
            )
    link = {"number": issue.number, "url": issue.html_url}
    task = {"id": f"issue-{issue.number}", "brief": brief, "issue": link}
    return validate(s.TaskSettings, task, name)


def _parts(project: Project, issue: Issue) -> Iterator[str]:
    yield one_line(issue.title, 1_000)
    yield visible(issue.body)
    for comment in project.comments(issue.number) if issue.comments != 0 else ():
        if body := visible(comment.body):
            yield f"{comment.author} comments:\n{quoted(body)}"
