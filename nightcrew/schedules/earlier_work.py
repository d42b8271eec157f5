"""Asking the repository and the forge what became of the tasks that earlier runs had."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.schedules.task_selection import Copy, copies_of
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import GitId
from nightcrew.forge.registry import INTERACTIVE, open_forge
from nightcrew.host.home import Home
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.journal.store import Journal
from nightcrew.views.landings import Landing, find_landings
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository

_TAKEN_AGAIN = {
    "landed": "is not in the base yet",
    "open": "has not landed",
    "reverted": "was reverted",
    "unknown": "cannot be traced",
}


@dataclass(frozen=True)
class NextBase:
    """Where a new run would start."""

    home: Home
    journal: Journal
    repository: Repository
    name: str
    commit: GitId
    workdir: str

    @classmethod
    def of(
        cls, home: Home, journal: Journal, loaded: LoadedSettings, variables: Mapping[str, str]
    ) -> "NextBase":
        try:
            repository = Repository.around(loaded.settings.repo, variables)
            name, commit = repository.resolve(loaded.settings.base)
            workdir = repository.folder_in(commit, loaded.settings.repo)
            return cls(home, journal, repository, name, commit, workdir)
        except BadInput as error:
            raise BadInput(f"{loaded.name}: {error}") from None

    def is_project_of(self, run: Run) -> bool:
        """Two projects of one repository may each have a task with the same brief."""
        return (run.settings.repo, run.pins.workdir) == (self.repository.location, self.workdir)

    def landings(self, copies: Iterable[Copy]) -> dict[tuple[str, str], Landing]:
        """Of the done ones, by run and task: in this base, whichever they were made for."""
        runs: dict[str, Run] = {}
        for run, task in copies:
            asked = runs.get(run.id) or run.but(pins=run.pins.but(base=self.name), tasks={})
            runs[run.id] = asked.but(tasks=asked.tasks | {task.id: task})
        found = find_landings(self.home, self.journal, runs.values())
        return {(run, id): landing for run in found for id, landing in found[run].items()}

    def holds(self, landing: Landing) -> bool:
        """Work may have landed upstream, and not have been pulled yet."""
        if landing.outcome != "landed" or landing.commit is None:
            return False
        mirror = Mirror.fetch(self.home, self.repository, self.commit)
        return mirror.git.holds(self.commit, landing.commit)

    def has_work_of(self, run: Run, task: Task) -> bool:
        return self.holds(self.landings([(run, task)])[run.id, task.id])

    def has_settled(self, run: Run, task: Task) -> bool:
        """Whether a done task's work is in, or a person has turned it down."""
        landing = self.landings([(run, task)])[run.id, task.id]
        if landing.outcome == "open" and (known := task.delivery.pull_request):
            forge = open_forge(run.settings.forge, self.repository.variables, INTERACTIVE)
            with suppress(Problem), forge as opened:
                pull = opened.pull(known.number)
                return not (pull.is_open or pull.merged)
        return landing.outcome in ("reverted", "closed") or self.holds(landing)


def already_done(
    home: Home,
    journal: Journal,
    loaded: LoadedSettings,
    variables: Mapping[str, str],
    warn: Callable[[str], None],
) -> dict[str, str]:
    """For each task that an earlier run has landed or answered, a sentence that says so."""
    backlog = [spec for spec in loaded.settings.tasks if not spec.issue]
    found = copies_of(backlog, map(journal.run, journal.run_ids()))
    if not any(task.succeeded for copies in found.values() for _, task in copies):
        return {}
    base = NextBase.of(home, journal, loaded, variables)
    here = {
        id: [(run, task) for run, task in copies if base.is_project_of(run)]
        for id, copies in found.items()
    }
    landings, done = base.landings(c for copies in here.values() for c in copies), {}
    for id, copies in here.items():
        doubts = []
        for run, task in copies:
            landing = landings.get((run.id, task.id))
            stands = not (run.fork or any(asked.task == task.id for asked in run.open_requests))
            if task.status == "answered" and stands and run.pins.base == base.name:
                done[id] = f"It was answered in run {run.id}."
                break
            if landing and base.holds(landing):
                done[id] = f"It landed as {str(landing.commit)[:10]}, from run {run.id}."
                break
            if landing and landing.outcome in _TAKEN_AGAIN:
                why = _TAKEN_AGAIN[landing.outcome]
                doubts.append(f"Run {run.id} did {id}, but that {why} ({landing.detail}).")
        if doubts and id not in done:
            warn(f"{doubts[0]} It is taken again.")
    return done
