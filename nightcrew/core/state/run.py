"""What the events of a run add up to. `core.fold` is the only code that makes one from another."""

from typing import Literal

from pydantic import Field

from nightcrew.core.errors import Pruned
from nightcrew.core.limits.spend import Clock, Measure, Spend
from nightcrew.core.settings import Allowance, EffectSettings, Settings
from nightcrew.core.state.batches import Batch
from nightcrew.core.state.events import (
    CommandIgnored,
    RequestClosed,
    RequestOpened,
    RunForked,
)
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.task import TESTER, Task
from nightcrew.core.values import BlobId, GitId, Role, Value

RunStatus = Literal["running", "parked", "following", "paused", "stopped", "finished"]


class Effect(Value):
    spec: EffectSettings
    result: Literal["pending", "confirmed", "failed", "declined", "undone", "kept"] = "pending"
    """`kept` is confirmed, with an undo that was declined or that failed."""
    stage: Literal["idle", "asked", "approved", "running", "unknown", "in_doubt"] = "idle"
    """Of the command that comes next: `run` while it is pending, `undo` once it is confirmed."""
    generation: int = 0
    """Rises when it is undone, so that doing it again has a new key."""
    starts: int = 0
    started_at: float = 0
    detail: str = ""
    output: BlobId | None = None

    @property
    def undoing(self) -> bool:
        return self.result == "confirmed"

    @property
    def command(self) -> str:
        """The command that comes next."""
        return str(self.spec.undo) if self.undoing else self.spec.run

    @property
    def stands(self) -> bool:
        return self.result in ("confirmed", "kept")


class Request(Value):
    opened: RequestOpened
    at: float
    closed: RequestClosed | None = None
    added: Allowance | None = None
    """The last top-up of its budget while it was open."""
    effect: Effect | None = None
    """Its effect, as that was when the request was opened."""

    @property
    def command(self) -> str | None:
        """The command or tool call that it is about."""
        if call := self.opened.call:
            return f"{call.tool} on {call.server}"
        return self.effect.command if self.effect else None


class Notice(Value):
    about: Literal["request", "shelf", "usage_limit", "end"]
    subject: str = ""


class Run(Value):
    id: str
    seq: int
    started: float
    updated: float
    pins: Pins
    tasks: dict[str, Task]
    """Testers included. `backlog` leaves them out."""
    paused: str | None = None
    """Why it is paused or stopped."""
    stopped: bool = False
    resumed: float = 0
    curfew: float | None = None
    announced_resets: tuple[float, ...] = ()
    """When each of the latest usage limits that held a task up resets."""
    finished: bool = False
    announced_end: bool = False
    """People have been told that its tasks have ended, though it is still following."""
    fresh_start: int = 0
    """The last event by which a person set a task going. What failed before it may work now."""
    requests: dict[str, Request] = Field(default={})
    declined: tuple[str, ...] = ()
    """Subjects of budget requests that a person rejected, which are not asked again."""
    top_ups: dict[str, dict[Measure, float]] = Field(default={})
    total: Spend = Spend()
    """Its `time` adds up the tasks'; see `spent`."""
    clock: Clock = Clock()
    by_role: dict[Role, Spend] = Field(default={})
    landed: GitId | None = None
    """The base commit that holds every merged task."""
    failed_batch: Batch | None = None
    """The latest that failed its tests, or was refused."""
    effects: tuple[Effect, ...] = ()
    effects_on: GitId | None = None
    notices: tuple[Notice, ...] = ()
    """Notifications that are still to be sent."""
    keys: tuple[str, ...] = ()
    ignored: tuple[CommandIgnored, ...] = ()
    fork: RunForked | None = None
    schedule: str | None = None
    """Set if a schedule started it."""
    pruned: float | None = None
    """When its bodies were dropped."""

    @property
    def settings(self) -> Settings:
        return self.pins.settings

    @property
    def mid_step(self) -> bool:
        return any(task.attempts.current for task in self.tasks.values())

    @property
    def backlog(self) -> list[Task]:
        return [task for task in self.tasks.values() if not task.writes_tests]

    @property
    def spent(self) -> Spend:
        return self.total.but(time=self.clock.seconds)

    @property
    def open_requests(self) -> list[RequestOpened]:
        return [request.opened for request in self.requests.values() if not request.closed]

    @property
    def status(self) -> RunStatus:
        if self.finished:
            return "finished"
        if self.paused:
            return "stopped" if self.stopped else "paused"
        working = any(task.active and not self.awaited(task) for task in self.tasks.values())
        idle = not self.effect_in_hand and not working
        if idle and self.open_requests:
            return "parked"
        return "following" if idle and self.open_pulls and self.over else "running"

    @property
    def needs_worker(self) -> bool:
        """Whether something fails to happen while no worker is up."""
        return self.status == "running" or bool(self.open_pulls and not self.paused)

    def is_following(self, task: Task) -> bool:
        return bool(self.settings.follow and task.following.active and task.status != "skipped")

    @property
    def open_pulls(self) -> list[Task]:
        """The tasks whose pull requests are followed."""
        return list(filter(self.is_following, self.tasks.values())) if self.settings.follow else []

    @property
    def limited_task(self) -> Task | None:
        """The one that must wait longest for a usage limit to reset."""
        held = (task for task in self.tasks.values() if task.held == "usage_limit")
        return None if self.paused else max(held, key=lambda task: task.held_until, default=None)

    @property
    def usage_limit(self) -> str | None:
        """What to tell people meanwhile."""
        return task.reason if (task := self.limited_task) else None

    @property
    def over(self) -> bool:
        """Whether no task or effect is under way or waits for anyone."""
        settled = all(effect.stage == "idle" for effect in self.effects)
        settled &= not any(r.question or r.about == "rounds" for r in self.open_requests)
        return settled and all(task.ended for task in self.tasks.values())

    @property
    def prunable(self) -> bool:
        return self.finished and not self.notices and not self.pruned

    @property
    def expires(self) -> float | None:
        """When its own settings have it pruned."""
        kept = self.settings.retention.bodies
        return self.updated + kept if kept and self.prunable else None

    def check_unpruned(self, doing: str) -> None:
        if self.pruned:
            raise Pruned(
                f"Run {self.id} was pruned on {self.pins.day_of(self.pruned)}, so it cannot be "
                f"{doing}: its conversations and files are gone. Its status, report and audit "
                "remain, and so do the branches that it delivered."
            )

    @property
    def effect_in_hand(self) -> Effect | None:
        """The one that is approved and has no outcome yet."""
        return next((e for e in self.effects if e.stage in ("approved", "running")), None)

    def test_command(self, task: Task) -> str:
        return self.pins.in_workdir(task.spec.test or self.settings.test)

    def was_added(self, task: Task) -> bool:
        """After the run began, with `add`."""
        return all(spec.id != task.spec.id for spec in self.settings.tasks)

    def hosts_of(self, task: Task) -> tuple[str, ...]:
        sandbox = self.settings.sandbox
        return (*sandbox.allow_hosts, *task.hosts) if sandbox.isolated else ()

    def may_delegate(self, task: Task) -> bool:
        return task.depth < self.settings.limits.spawn_depth

    def tester_of(self, task: Task) -> Task | None:
        return self.tasks.get(task.id + TESTER)

    def spent_on(self, task: Task) -> Spend:
        """By the task and its tester together."""
        own = self.tasks[task.spec.id]
        return own.spent + tester.spent if (tester := self.tester_of(own)) else own.spent

    def followed(self, task: Task) -> list[Task]:
        """Those on whose work it stands. One that was answered passes on only what it followed."""
        ids = list(task.spec.after)
        for id in ids:  # It grows as it is read.
            if self.tasks[id].status == "answered":
                ids += [lower for lower in self.tasks[id].spec.after if lower not in ids]
        return [self.tasks[id] for id in ids if self.tasks[id].status != "answered"]

    def awaited(self, task: Task) -> list[Task]:
        """The tasks that it follows, or its tester, which must get further before it can."""
        if not task.active or task.attempts.current or task.conversation.mid_turn:
            return []
        if task.phase == "testing" and (tester := self.tester_of(task)):
            return [tester] if tester.skipped_for or not tester.ended else []
        if not (earlier := self.followed(task)):
            return []
        settings = self.settings
        if task.phase in ("setup", "syncing"):
            return [other for other in earlier if not other.accepted]
        if task.phase != "delivering" or task.delivery.sent_in:  # It may be in the base already.
            return []
        # A pull request may be asked for at once. A merge may not, since its card promises a diff.
        cleared = task.approved or not settings.gate.pull_requests
        if task.written and (settings.deliver == "merge" or cleared):
            return [other for other in earlier if other.status != "done"]
        return [other for other in earlier if not other.written]
