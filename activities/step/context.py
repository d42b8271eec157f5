"""`StepContext`: the inputs, workspace and outputs of one attempt at one step."""

import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import zstandard

from activities.runtime.operator_limits import may_reach, resource_limits
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Problem
from nightcrew.core.limits.spend import Spend
from nightcrew.core.names import safe_name
from nightcrew.core.planning.failures import Failure
from nightcrew.core.redaction import Secrets
from nightcrew.core.state.events import ModelSent, ToolSent
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import BlobId, GitId
from nightcrew.host.files import Cancelled
from nightcrew.journal.attempts import Attempt, Done, for_attempt
from nightcrew.journal.blobs import Blob
from nightcrew.prompts import Prompts, load_prompts
from nightcrew.service.recipes import recipe_in
from nightcrew.workspace.cache import Workspaces, pack_from
from nightcrew.workspace.git.commits import Committer
from nightcrew.workspace.git.mirror import Mirror, mirror_of
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.secrets import secrets_of


def workspaces_folder(run: str) -> Path:
    return this_worker().home.folder("workspaces") / safe_name(run)


@contextmanager
def ignore_cleanup_errors() -> Iterator[None]:
    """Files that cannot be removed must not hold up a run."""
    try:
        yield
    except (OSError, Problem) as error:
        logging.getLogger(__name__).warning("Workspaces were not removed: %s", error)


def repository_of(run: Run) -> Repository:
    return Repository(run.settings.repo, run.pins.without_secrets(this_worker().variables(run.id)))


@lru_cache(32)
def pinned_prompts(blob: BlobId) -> Prompts:
    return load_prompts(this_worker().journal.text(blob))


@dataclass
class StepContext:
    attempt: Attempt
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set when the work must stop, for work that runs in a thread."""
    blobs: list[Blob] = field(default_factory=list)
    spent: Spend = field(default_factory=Spend)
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

    def kept(self, id: BlobId) -> bytes:
        """A blob that this attempt has made, or else one in the journal."""
        own = (zstandard.decompress(blob.data) for blob in self.blobs if blob.id == id)
        return next(own, None) or this_worker().journal.blob(id)

    def check_may_continue(self) -> None:
        """Call this just before anything irreversible. Raises `Cancelled` if it must not go on."""
        if not self.attempt.may_continue(this_worker().journal.run(self.run.id)):
            raise Cancelled

    def record_sending(self, sent: ModelSent | ToolSent, *blobs: Blob) -> None:
        """Call this just before a request is sent. Raises `Cancelled` if it must not go on."""
        with this_worker().journal.write() as tx:
            if not self.attempt.may_continue(tx.run(self.run.id)):
                raise Cancelled
            for blob in blobs:
                tx.put(blob)
            tx.append(self.run.id, [for_attempt(self.attempt.intent, sent)])

    def packs(self) -> list[bytes]:
        return [self.kept(pack) for pack in self.task.files.packs]

    def latest_packs(self) -> list[bytes]:
        """Enough for the first snapshot and the latest, at a cost that does not grow with steps."""
        start, snapshot = self.task.files.start, self.task.files.snapshot
        assert start and snapshot
        folder = workspaces_folder(self.run.id) / self.task.id / "coder"
        if (since := pack_from(folder, start.snapshot, snapshot)) is None:
            return self.packs()
        return [this_worker().journal.blob(start.pack), since] if start.pack else [since]

    @cached_property
    def variables(self) -> dict[str, str]:
        return this_worker().variables(self.run.id)

    @cached_property
    def repository(self) -> Repository:
        return repository_of(self.run)

    @cached_property
    def secrets(self) -> Secrets:
        return secrets_of(self.run.pins, self.variables)

    def redact(self, text: str) -> str:
        return self.secrets.redact(text)

    def mirror_at(self, commit: GitId) -> Mirror:
        return Mirror.fetch(this_worker().home, self.repository, commit, self.cancel)

    @cached_property
    def mirror(self) -> Mirror:
        if self.task.files.start is None:
            return self.mirror_at(self.run.pins.commit)
        home, journal = this_worker().home, this_worker().journal
        return mirror_of(home, self.repository, self.task.files.start, journal.blob, self.cancel)

    @property
    def committer(self) -> Committer:
        return Committer(self.run.settings.commit, self.repository)

    def workspaces_on(self, mirror: Mirror) -> Workspaces:
        pins, settings = self.run.pins, self.run.settings
        if self.task.hosts:
            hosts = tuple(filter(may_reach, self.run.hosts_of(self.task)))
            pins = pins.but(settings=settings.but(sandbox=settings.sandbox.but(allow_hosts=hosts)))
        recipe = recipe_in(this_worker().home, pins, self.variables, mirror, resource_limits())
        attempt_group = None if self.task.files.start else self.run.fresh_start
        return Workspaces(
            workspaces_folder(self.run.id), self.task.id, recipe, self.cancel, attempt_group
        )

    @cached_property
    def workspaces(self) -> Workspaces:
        return self.workspaces_on(self.mirror)


Work = Callable[[StepContext], Awaitable[Done | Failure]]
