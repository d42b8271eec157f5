"""GitHub's check runs and commit statuses, and their logs."""

from itertools import islice

from pydantic import AliasPath, BaseModel, Field, field_validator

from nightcrew.core.text import clip
from nightcrew.core.values import GitId
from nightcrew.forge.checks import worst_of_each_name
from nightcrew.forge.errors import if_forbidden
from nightcrew.forge.protocol import Check, CheckState
from nightcrew.forge.rest import RestClient

_STATES: dict[str | None, CheckState] = {
    None: "pending",
    "pending": "pending",
    "action_required": "pending",
    "success": "passed",
    "neutral": "passed",
    "skipped": "passed",
    "cancelled": "cancelled",
    "stale": "cancelled",
}
"""Any other, such as `timed_out` or `error`, has failed."""
_ACTIONS = "github-actions"
_ANNOTATIONS = 100
_LONGEST_TEXT = 4_000
_NO_CHECKS = "A fine-grained token may have no way to get that: use a classic one, or an app's."


def checks(api: RestClient, repository: str, commit: GitId) -> list[Check]:
    path = f"{repository}/commits/{commit}"
    with if_forbidden(_NO_CHECKS):
        runs = list(api.each_in(_Runs, lambda p: p.check_runs, f"{path}/check-runs"))
    if len({run.name for run in runs}) < len(runs) and any(run.is_job for run in runs):
        runs = _not_superseded(api, repository, commit, runs)
    statuses = api.each_in(_Statuses, lambda page: page.statuses, f"{path}/status")
    return worst_of_each_name([*(r.as_check() for r in runs), *(s.as_check() for s in statuses)])


def log_of(api: RestClient, repository: str, check: Check) -> str:
    if check.job is None:
        return ""
    kind, _, id = check.job.partition("-")
    # A workflow can also make a check run that is no job, and has only annotations.
    if kind == "job" and (log := api.log(f"{repository}/actions/jobs/{int(id)}/logs")):
        return log
    notes = api.each(_Annotation, f"{repository}/check-runs/{int(id)}/annotations")
    return "\n".join(note.as_text() for note in islice(notes, _ANNOTATIONS))


def _not_superseded(
    api: RestClient, repository: str, commit: GitId, runs: list["_Run"]
) -> list["_Run"]:
    """A workflow that starts twice on a commit leaves two suites, and only the later one counts."""
    path = f"{repository}/actions/runs"
    started = api.each_in(_Workflows, lambda page: page.workflow_runs, path, head_sha=commit)
    workflows = {start.check_suite_id: (start.workflow_id, start.event) for start in started}

    def job(run: _Run) -> object:
        return workflows.get(run.suite, run.suite), run.name

    # A job that the later start skipped has not passed by that.
    ranked = sorted(runs, key=lambda run: (run.conclusion != "skipped", run.suite))
    counts = {job(run): run.suite for run in ranked}
    return [run for run in runs if run.suite == counts[job(run)]]


class _Output(BaseModel):
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations_count: int = 0

    @field_validator("summary", "text")
    @classmethod
    def _is_small_enough_to_remember(cls, text: str | None) -> str | None:
        return text and clip(text, _LONGEST_TEXT)


class _App(BaseModel):
    slug: str = ""


class _Run(BaseModel):
    id: int
    name: str
    status: str
    conclusion: str | None = None
    html_url: str | None = None
    output: _Output = _Output()
    app: _App | None = None
    suite: int = Field(default=0, validation_alias=AliasPath("check_suite", "id"))

    @property
    def is_job(self) -> bool:
        return self.app is not None and self.app.slug == _ACTIONS

    def as_check(self) -> Check:
        output = self.output
        kind = "job" if self.is_job else "annotations" if output.annotations_count else None
        return Check(
            name=self.name,
            state=_STATES.get(self.conclusion if self.status == "completed" else None, "failed"),
            url=self.html_url or "",
            summary="\n\n".join(filter(None, [output.title, output.summary, output.text])),
            job=kind and f"{kind}-{self.id}",
        )


class _Runs(BaseModel):
    check_runs: list[_Run]


class _Status(BaseModel):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None

    def as_check(self) -> Check:
        state = _STATES.get(self.state, "failed")
        return Check(self.context, state, self.target_url or "", self.description or "")


class _Statuses(BaseModel):
    statuses: list[_Status]


class _Workflow(BaseModel):
    workflow_id: int
    event: str
    check_suite_id: int | None = None


class _Workflows(BaseModel):
    workflow_runs: list[_Workflow]


class _Annotation(BaseModel):
    path: str
    start_line: int | None = None
    annotation_level: str | None = None
    message: str | None = None

    def as_text(self) -> str:
        message = clip(self.message or "", _LONGEST_TEXT)
        return f"{self.path}:{self.start_line or 1}: {self.annotation_level or 'note'}: {message}"
