"""The long mode: seeded faults, overlapping, on run after run. Then all heals, and must end."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from nightcrew.chaos import model
from nightcrew.chaos.checkers import CHECKERS
from nightcrew.chaos.evidence import Evidence
from nightcrew.chaos.hosts import WORKERS, Host, start_hosts
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.scratch import Stage, expect, wait_for
from nightcrew.chaos.sources import Unreachable
from nightcrew.chaos.verdicts import Verdict, check, gather
from nightcrew.core.text import count

T = TypeVar("T")
_MIX = {
    ("kill", "worker"): 10,  # Each costs seconds of processor time.
    ("freeze", "worker"): 14,
    ("kill", "server"): 7,
    ("freeze", "server"): 8,
    ("kill", "Postgres"): 8,
    ("freeze", "Postgres"): 8,
    ("fail", "provider"): 45,
}
_BUSY = "a busy worker"
_AT_WORKERS = (*WORKERS, _BUSY, _BUSY)
"""Left to chance, a fault would seldom fall between a command's two edits."""
_LONG_FREEZE = 25
"""Seconds. It outlasts a heartbeat timeout and a lease, so the frozen come back as ghosts."""
_RECOVERY = 300
"""Seconds that a run may stand still, and that the last one has to end in."""


@dataclass(frozen=True)
class Fault:
    act: str
    target: str
    after: int
    """Events since the fault before. At 0, the two strike together."""
    seconds: float = 0

    @property
    def kind(self) -> str:
        return f"{self.act} {'worker' if self.target in _AT_WORKERS else self.target}"

    def __str__(self) -> str:
        return f"{self.act} {self.target}" + (f" for {self.seconds:g}s" if self.seconds else "")


def draw_faults(seed: int, faults: int) -> Iterator[Fault]:
    luck = Random(seed)
    for _ in range(faults):
        [(act, target)] = luck.choices(list(_MIX), list(_MIX.values()))
        after = luck.randint(0, 8)
        if target == "provider":
            yield Fault(target, luck.choice(model.FAULTS), after)
            continue
        long = act == "freeze" and luck.random() < (0.3 if target == "worker" else 0.1)
        seconds = _LONG_FREEZE if long else round(luck.uniform(0.2, 3), 1)
        yield Fault(act, luck.choice(_AT_WORKERS) if target == "worker" else target, after, seconds)


class Storm:
    def __init__(self, stage: Stage, seed: int, tell: Callable[[str], None]) -> None:
        self._stage, self._seed, self._tell = stage, seed, tell
        self._hosts: dict[str, Host] = {}
        self._hurt: dict[str, float] = {}
        """When each host is to be healed."""
        self._nights: list[Scenario] = []
        self._struck: Counter[str] = Counter()

    @property
    def faults(self) -> dict[str, int]:
        """Those that struck. One of the provider's counts once a request has met it."""
        met = Counter(f"provider {call.fault}" for call in self._stage.model.calls if call.fault)
        return dict(sorted((self._struck + met).items()))

    def run(self, faults: int) -> list[Verdict]:
        ending = Verdict("heal and end")
        with ending.noting():
            self._hosts = start_hosts(self._stage)
            try:
                for number, fault in enumerate(draw_faults(self._seed, faults), 1):
                    self._strike(fault)
                    scenario = self._nights[-1]
                    where = f"run {scenario.id}, event {len(scenario.events)}"
                    self._tell(f"{number}/{faults} {fault} ({where})")
                self._until(
                    "a request to meet the last fault", lambda: not self._stage.model.faults
                )
            finally:
                for host in self._hosts.values():
                    host.heal()
            self._nights[-1].finish(_RECOVERY)
            struck = count(sum(self.faults.values()), "fault")
            ending.detail = f"{count(len(self._nights), 'run')} finished, through {struck}"
        gathered = gather(self._nights, ending)
        details = _extent(list(gathered.values()))
        return [ending, *(Verdict(c, details[c], check(c, gathered)) for c in CHECKERS if gathered)]

    def _strike(self, fault: Fault) -> None:
        """Only while a run is under way, and only at a host that is up."""
        due = self._events() + fault.after
        self._until(f"the run to go on before: {fault}", lambda: self._events() >= due)
        if fault.act == "provider":
            self._stage.model.faults.append(fault.target)
            return
        name = self._until(f"a moment to {fault}", lambda: self._exposed(fault.target))
        self._hosts[name].kill() if fault.act == "kill" else self._hosts[name].freeze()
        self._hurt[name] = time.monotonic() + fault.seconds
        self._struck[fault.kind] += 1

    def _exposed(self, target: str) -> str | None:
        if target == _BUSY:
            return next((name for name in WORKERS if self._hosts[name].busy), None)
        return target if self._hosts[target].up else None

    def _events(self) -> int:
        return sum(len(scenario.events) for scenario in self._nights)

    def _until(self, what: str, look: Callable[[], T | None]) -> T:
        return wait_for(what, lambda: look() if self._tend() else None, _RECOVERY)

    def _tend(self) -> bool:
        """Heal what is due, answer the run, and start the next. Whether one is under way."""
        for name, host in self._hosts.items():
            if name not in self._hurt:
                self._revive(name, host)
            elif time.monotonic() > self._hurt[name]:
                del self._hurt[name]
                host.heal()
        whole = self._hosts["Postgres"].up and self._hosts["server"].up
        if self._hosts["Postgres"].up and self._nights:
            with suppress(Unreachable):
                self._attend(self._nights[-1], whole)
        if self._nights and not self._nights[-1].find("run.finished"):
            return True
        if whole and self._journal_answers():
            self._begin()
        return False

    def _revive(self, name: str, host: Host) -> None:
        """As a service manager would. A worker may give up if it starts during an outage."""
        if not host.running:
            expect(name in WORKERS, f"{name} ended by itself: see {host.folder}.log")
            if self._hosts["Postgres"].up and self._hosts["server"].up:
                self._tell(f"{name} ended by itself, and is started again")
                host.heal()

    def _attend(self, scenario: Scenario, whole: bool) -> None:
        before = len(scenario.events)
        news = scenario.look()[before:]
        if whole and not self._hurt and any(event["kind"] == "request.opened" for event in news):
            with suppress(Unreachable):
                scenario.sight(seconds=2)
        if whole:
            scenario.attend()

    def _journal_answers(self) -> bool:
        with suppress(Unreachable):
            return not self._nights or bool(self._nights[-1].look())
        return False

    def _begin(self) -> None:
        if self._nights:
            self._nights[-1].finish()
        id = f"storm-{len(self._nights) + 1}"
        luck = Random(f"{self._seed} {id}")
        tasks = {task: luck.randint(1, 3) for task in ("one", "two", "three")}
        self._nights.append(scenario := Scenario(self._stage, id, tasks, dawdle=0.5))
        scenario.start(
            replies=luck.randint(4, 8),
            deliver="merge",
            effects=[
                scenario.effect("migrate", "sleep 0.5"),
                scenario.effect("deploy", "sleep 0.5"),
                scenario.effect("announce", "sleep 0.5", query=False),
            ],
            limits={"concurrency": 3, "history_events": 100},
            timeouts={"model_idle": 5, "effect": 2 * _LONG_FREEZE},
            # However unlucky a step is, the shelf would be a correct ending that proves nothing.
            retry={"backoff": 0.2, "max_backoff": 2}
            | dict.fromkeys(("attempts", "per_task", "crashes"), 1_000),
        )


def _extent(runs: list[Evidence]) -> dict[str, str]:
    """How much each checker had to look at."""

    def total(noun: str, measure: Callable[[Evidence], int]) -> str:
        return count(sum(map(measure, runs)), noun)

    edits = total("edit", lambda seen: len(" ".join(seen.delivered.values()).split()))
    merges = total("merge", lambda seen: len(seen.commits))
    effects = total("effect", lambda seen: len(seen.effects))
    calls = total("model call", lambda seen: len(seen.calls))
    top_ups = total("top-up", lambda seen: len(seen.grants) - 1)
    steps = total("step", lambda seen: len(seen.deliveries))
    statuses = total("status check", lambda seen: len(seen.sightings))
    cut = total("lost attempt", lambda s: sum(e.get("fault") == "lost" for e in s.events))
    return {
        "nothing doubled": f"{edits}, {merges}, {effects}",
        "nothing unapproved": total("approval", lambda seen: len(seen.approvals)),
        "no budget passed": f"{calls}, {top_ups}",
        "fold matches workflow": f"{steps}, {statuses}",
        "no orphan": f"after {cut}",
    }
