"""A commit's statuses on Gitea, and the logs of those that Actions set."""

import re
from urllib.parse import urljoin

from pydantic import BaseModel

from nightcrew.core.values import GitId
from nightcrew.forge.checks import worst_of_each_name
from nightcrew.forge.gitea.api import if_shown
from nightcrew.forge.gitea.payloads import Repository
from nightcrew.forge.protocol import Check, CheckState
from nightcrew.forge.rest import RestClient

_STATES: dict[str, CheckState] = {"pending": "pending", "failure": "failed", "error": "failed"}
_CANCELLED = "Has been cancelled"  # There is no such state, so Actions says it of a failure.
_JOB_PAGE = re.compile(r"/.+/actions/runs/(\d+)/jobs/(\d+)", re.ASCII)
_EVENT = re.compile(r" \((push|pull_request\w*)\)$")
"""With this in its name, a pull request's job would never be found on the base."""


class _Status(BaseModel):
    id: int
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Entry(BaseModel):
    id: int
    html_url: str = ""


class _Runs(BaseModel):
    workflow_runs: list[_Entry] | None = None


class _Jobs(BaseModel):
    jobs: list[_Entry] | None = None


def checks(api: RestClient, api_url: str, path: str, commit: GitId) -> list[Check]:
    # The combined status has only the latest, but gives no link to its next page.
    statuses = api.each(_Status, f"{path}/commits/{commit}/statuses", sort="highestindex")
    latest = {status.context: status for status in sorted(statuses, key=lambda s: s.id)}
    return worst_of_each_name(_as_check(status, api_url, commit) for status in latest.values())


def _as_check(status: _Status, api_url: str, commit: GitId) -> Check:
    state, page = _STATES.get(status.status, "passed"), _JOB_PAGE.fullmatch(status.target_url)
    return Check(
        name=_EVENT.sub("", status.context) if page else status.context,
        state="cancelled" if status.description == _CANCELLED else state,
        url=urljoin(api_url, status.target_url) if page else status.target_url,
        summary=status.description,
        job=f"{commit}/{page[1]}/{page[2]}" if page else None,
    )


def log_of(api: RestClient, path: str, check: Check) -> str:
    if check.job is None:
        return ""
    commit, run, job = check.job.split("/")
    page = f"/actions/runs/{run}/jobs/{job}"
    if id := _job_id(api, path, commit, page):
        return api.log(f"{path}/actions/jobs/{id}/logs")
    repository = api.get(Repository, path)
    if repository.private:
        return ""
    # The download on the job's page, which takes no token. Forgejo has only this.
    log = api.log(f"/../../{repository.full_name}{page}/logs")
    return "" if log.rstrip().endswith("</html>") else log


def _job_id(api: RestClient, path: str, commit: GitId, page: str) -> int | None:
    """Gitea 1.25 numbers a job's page within its run, and lists the ids only for an owner."""
    job = if_shown(api, _Entry, f"{path}/actions/jobs/{page.rpartition('/')[2]}")
    if job and job.html_url.endswith(page):
        return job.id
    runs = if_shown(api, _Runs, f"{path}/actions/runs?head_sha={commit}&limit=50") or _Runs()
    for run in runs.workflow_runs or ():
        if run.html_url.endswith(page.partition("/jobs/")[0]):
            listing = f"{path}/actions/runs/{run.id}/jobs"
            jobs = api.each_in(_Jobs, lambda found: found.jobs or (), listing)
            return next((job.id for job in jobs if job.html_url.endswith(page)), None)
    return None
