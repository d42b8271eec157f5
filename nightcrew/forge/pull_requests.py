"""Finding, opening and updating the one pull request of a task."""

import re
from contextlib import suppress
from dataclasses import dataclass

from nightcrew.core.planning.dependencies import ancestors
from nightcrew.core.state.evidence import PullRequest
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import GitId
from nightcrew.forge.errors import Invalid
from nightcrew.forge.protocol import Forge, Pull

_START, _END = "<!-- nightcrew -->", "<!-- /nightcrew -->"


@dataclass(frozen=True)
class Draft:
    """What the task's pull request should show."""

    branch: str
    commit: GitId
    base: str
    title: str
    description: str

    @property
    def body(self) -> str:
        return f"{_START}\n{self.description}\n{_END}"


def unmerged_predecessors(forge: Forge, run: Run, task: Task) -> list[Task]:
    """The nearest tasks that it builds on and whose pull requests are yet to be merged."""
    unmerged = [
        other
        for other in (run.tasks[id] for id in ancestors(run, task))
        if (pull := other.delivery.pull_request)
        and not (other.delivery.merged or forge.pull(pull.number).merged)
    ]
    covered = {id for other in unmerged for id in ancestors(run, other)}
    return [other for other in unmerged if other.id not in covered]


def find_pull(forge: Forge, draft: Draft, known: PullRequest | None) -> Pull | None:
    """The pull request that shows this commit, or will. An earlier attempt may have opened it."""
    pulls = forge.pulls_from(draft.branch)
    for pull in sorted(pulls, key=lambda pull: not pull.is_open):
        if pull.is_open or pull.commit == draft.commit:
            return pull
    if known and any(pull.number == known.number and not pull.merged for pull in pulls):
        # Before the push, since GitHub will not reopen one whose branch has been recreated.
        with suppress(Invalid):
            return forge.reopen(known.number)
    return None


def open_pull(forge: Forge, draft: Draft) -> Pull:
    try:
        return forge.open_draft(draft.branch, draft.base, draft.title, draft.body)
    except Invalid:  # An earlier attempt that had frozen may just have opened it.
        if pull := find_pull(forge, draft, None):
            return pull
        raise


def update_pull(forge: Forge, pull: Pull, draft: Draft, known: PullRequest | None) -> None:
    """What a person has changed stays: the title, the target, and text around the description."""
    body, found = re.subn(f"(?s){_START}.*{_END}", lambda _: draft.body, pull.body)
    if not found:
        body += f"\n\n{draft.body}"
    retarget = known and known.base == pull.base != draft.base
    if retarget or body != pull.body:
        forge.edit(
            pull.number, body if body != pull.body else None, draft.base if retarget else None
        )
