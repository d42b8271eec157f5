"""One attempt at a step, as the code that does the work sees it."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from activities.context import context
from nightcrew.core.names import safe_name
from nightcrew.core.spend import Spend
from nightcrew.core.state import Run, Task
from nightcrew.core.values import BlobId
from nightcrew.journal.attempts import Attempt
from nightcrew.journal.blobs import Blob
from nightcrew.workspace.building import Recipe
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.mirror import Mirror
from nightcrew.workspace.repository import Repository
from nightcrew.workspace.sandbox import Sandbox


def workspaces_folder(run: str) -> Path:
    return context().home.folder("workspaces") / safe_name(run)


def packs_of(task: Task) -> list[bytes]:
    return [context().journal.blob(pack) for pack in task.packs]


@dataclass
class Job:
    attempt: Attempt
    halt: threading.Event = field(default_factory=threading.Event)
    """Set when the work must stop, for work that runs in a thread."""
    blobs: list[Blob] = field(default_factory=list)
    owed: Spend = field(default_factory=Spend)
    """What the attempt has cost so far, should it be cut short."""

    @property
    def run(self) -> Run:
        return self.attempt.run

    @property
    def task(self) -> Task:
        return self.attempt.task

    def keep(self, content: bytes | str) -> BlobId:
        """Store this together with the attempt's outcome."""
        self.blobs.append(Blob.of(content))
        return self.blobs[-1].id

    def packs(self) -> list[bytes]:
        return packs_of(self.task)

    @cached_property
    def variables(self) -> dict[str, str]:
        return context().variables(self.run.id)

    @cached_property
    def repository(self) -> Repository:
        return Repository(self.run.settings.repo, self.variables)

    @cached_property
    def mirror(self) -> Mirror:
        commit = self.task.start.commit if self.task.start else self.run.pins.commit
        return Mirror.fetch(context().home, self.repository, commit, self.halt)

    @cached_property
    def workspaces(self) -> Workspaces:
        settings = self.run.settings
        sandbox = Sandbox(
            settings.sandbox, self.variables, context().home.path, self.mirror.objects
        )
        recipe = Recipe(self.mirror, sandbox, settings.setup, settings.timeouts.setup)
        return Workspaces(workspaces_folder(self.run.id), self.task.id, recipe, self.halt)
