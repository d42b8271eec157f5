"""Finding or making the one pull request of a task, and choosing the branch that it targets."""

import re
from dataclasses import dataclass
from functools import cache

from nightcrew.core.state.evidence import PullRequest
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import GitId
from nightcrew.forge.github import Project, Pull
from nightcrew.forge.rest import Invalid

_START, _END = "<!-- nightcrew -->", "<!-- /nightcrew -->"


@dataclass(frozen=True)
class Proposal:
    branch: str
    commit: GitId
    base: str
    title: str
    description: str


def unmerged_below(project: Project, run: Run, task: Task) -> list[Task]:
    """The nearest tasks that it builds on and whose pull requests are yet to be merged."""

    @cache
    def unmerged(id: str) -> bool:
        pull = run.tasks[id].delivery.pull_request
        return bool(
            pull and not run.tasks[id].delivery.merged and not project.pull(pull.number).merged_at
        )

    below = [id for id in _below(run, task) if unmerged(id)]
    covered = {lower for id in below for lower in _below(run, run.tasks[id])}
    return [run.tasks[id] for id in below if id not in covered]


def _below(run: Run, task: Task) -> list[str]:
    ids = list(dict.fromkeys(task.spec.after))
    for id in ids:  # It grows as it is read.
        ids += [lower for lower in run.tasks[id].spec.after if lower not in ids]
    return ids


def find_pull(project: Project, proposal: Proposal, known: PullRequest | None) -> Pull | None:
    """The pull request that shows this commit, or is to. An earlier attempt may have made it."""
    pulls = project.pulls_from(proposal.branch)
    for pull in sorted(pulls, key=lambda pull: pull.state != "open"):
        if pull.state == "open" or pull.head.sha == proposal.commit:
            return pull
    if known and any(pull.number == known.number and not pull.merged_at for pull in pulls):
        try:  # Before the push, since GitHub reopens none whose branch has been made anew.
            return project.amend(known.number, state="open")
        except Invalid:
            return None
    return None


def open_pull(project: Project, proposal: Proposal) -> Pull:
    try:
        body = _marked(proposal.description)
        return project.open_draft(proposal.branch, proposal.base, proposal.title, body)
    except Invalid:  # GitHub allows one for a branch and base, so an attempt that froze may win.
        if pull := find_pull(project, proposal, None):
            return pull
        raise


def update_pull(
    project: Project, pull: Pull, proposal: Proposal, known: PullRequest | None
) -> None:
    """What a person has changed stays: the title, the target, and text around the description."""
    ours = re.search(f"(?s){_START}.*{_END}", pull.body)
    before, after = (pull.body[: ours.start()], pull.body[ours.end() :]) if ours else ("", "")
    body = (before if ours else f"{pull.body}\n\n") + _marked(proposal.description) + after
    changes = {"body": body} if body != pull.body else {}
    if known and known.base == pull.base.ref != proposal.base:
        changes["base"] = proposal.base
    if changes:
        project.amend(pull.number, **changes)


def _marked(description: str) -> str:
    return f"{_START}\n{description}\n{_END}"
