"""GitLab's jobs and external statuses, and the jobs' logs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pydantic import BaseModel

from nightcrew.core.values import GitId
from nightcrew.forge.checks import worst_of_each_name
from nightcrew.forge.errors import IgnoreStatus
from nightcrew.forge.gitlab.payloads import Commit, MergeRequest, Pipeline
from nightcrew.forge.protocol import Check, CheckState
from nightcrew.forge.rest import RestClient

_STATES: dict[str, CheckState] = {
    "success": "passed",
    "skipped": "passed",
    "failed": "failed",
    "canceling": "cancelled",
    "canceled": "cancelled",
}
"""Any other, such as `running` or `manual`, is pending."""
_NEWEST_STATUSES = 2_000  # A schedule adds pipelines to an idle branch's commit without end.
_NEWEST_PIPELINES = 20
_MERGE_REQUEST_REF = re.compile(r"(refs/merge-requests/\d+)/(head|merge|train)")


def checks(
    api: RestClient, project: int, commit: GitId, request: MergeRequest | None
) -> list[Check]:
    latest: dict[tuple[str, str], tuple[_Status, int]] = {}
    pipelines: dict[str, Pipeline] = {}
    for place, sha in _places(api, project, commit, request):
        listed = api.each(Pipeline, f"/projects/{place}/pipelines", sha=sha)
        for pipeline in islice(listed, _NEWEST_PIPELINES):
            ref = _series(pipeline.ref)
            pipelines[ref] = max(pipeline, pipelines.get(ref, pipeline), key=lambda p: p.id)
        path = f"/projects/{place}/repository/commits/{sha}/statuses"
        for status in islice(api.each(_Status, path, sort="desc"), _NEWEST_STATUSES):
            key = (_series(status.ref), status.name)
            if key not in latest or latest[key][0].id < status.id:
                latest[key] = status, place
    found = [_check(api, *entry, pipelines.get(ref)) for (ref, _), entry in latest.items()]
    for ref, pipeline in pipelines.items():
        states = {status.state for (other, _), (status, _) in latest.items() if other == ref}
        if pipeline.status == "failed" and "failed" not in states:
            found += _not_started(api, pipeline, has_jobs=bool(states))
    return worst_of_each_name(found)


def log_of(api: RestClient, check: Check) -> str:
    if check.job is None:
        return ""
    project, job = map(int, check.job.split("/"))
    return api.log(f"/projects/{project}/jobs/{job}/trace")


def _places(
    api: RestClient, project: int, commit: GitId, request: MergeRequest | None
) -> Iterator[tuple[int, GitId]]:
    """Each project and commit whose pipelines speak of this commit."""
    yield project, commit
    if request is None:
        return
    if request.source_project_id and request.source_project_id != project:
        yield request.source_project_id, commit
    head = request.head_pipeline
    if head and head.sha != commit and head.ref.endswith(("/merge", "/train")):
        # It tests a trial merge, which after a push is for a time that of the commit before.
        merge = api.find(Commit, f"/projects/{head.project_id}/repository/commits/{head.sha}")
        if merge and commit in merge.parent_ids:
            yield head.project_id, head.sha


def _series(ref: str | None) -> str:
    """In one series, a later job replaces an earlier one of the same name."""
    return _MERGE_REQUEST_REF.sub(r"\1", ref or "")


def _check(api: RestClient, status: "_Status", project: int, pipeline: Pipeline | None) -> Check:
    url = status.target_url or (pipeline.web_url if pipeline else "")
    check = Check(status.name, status.state, url, status.description or "")
    if check.state != "failed" or status.target_url or not (job := _job(api, status, project)):
        return check
    summary = (job.failure_reason or "").replace("_", " ")
    return replace(check, url=job.web_url, summary=summary, job=f"{project}/{job.id}")


def _job(api: RestClient, status: "_Status", project: int) -> "_Job | None":
    """The job with this id or, if it only starts a child pipeline, one that failed in that."""
    root = f"/projects/{project}"
    with IgnoreStatus(403):  # Jobs are forbidden where only a CI outside GitLab is used.
        if (job := api.find(_Job, f"{root}/jobs/{status.id}")) or not status.pipeline_id:
            return job
        for bridge in api.each(_Bridge, f"{root}/pipelines/{status.pipeline_id}/bridges"):
            child = bridge.downstream_pipeline
            if bridge.id == status.id and child and child.project_id == project:
                failed = api.each(_Job, f"{root}/pipelines/{child.id}/jobs", scope="failed")
                return next((job for job in failed if not job.allow_failure), None)
    return None


def _not_started(api: RestClient, pipeline: Pipeline, has_jobs: bool) -> list[Check]:
    """A fault in `.gitlab-ci.yml` fails a pipeline that has no job to show for it."""
    path = f"/projects/{pipeline.project_id}/pipelines/{pipeline.id}"
    faults = api.get(Pipeline, path).yaml_errors
    if has_jobs and not faults:
        return []
    return [Check("pipeline", "failed", pipeline.web_url, faults or "It failed before any job.")]


class _Status(BaseModel):
    """A job, a trigger of another pipeline, or what a service outside has reported."""

    id: int
    name: str
    status: str
    ref: str | None = None
    pipeline_id: int | None = None
    allow_failure: bool = False
    description: str | None = None
    target_url: str | None = None

    @property
    def state(self) -> CheckState:
        if self.allow_failure and self.status in ("failed", "canceled", "manual"):
            return "passed"
        return _STATES.get(self.status, "pending")


class _Job(BaseModel):
    id: int
    web_url: str
    allow_failure: bool = False
    failure_reason: str | None = None


class _Bridge(BaseModel):
    id: int
    downstream_pipeline: Pipeline | None = None
