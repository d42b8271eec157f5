"""`chaos --faults`: seeded, overlapping faults on run after run. Once healed, all must end."""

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
from nightcrew.chaos.sources import Unreachable
from nightcrew.chaos.testbed import Testbed, expect, wait_for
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
"""Seconds. It outlasts a heartbeat timeout and a lease, so stale attempts report late."""
_RECOVERY = 300
"""Seconds that a run may make no progress, and that the last one has to end in."""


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
    rng = Random(seed)
    for _ in range(faults):
        [(act, target)] = rng.choices(list(_MIX), list(_MIX.values()))
        after = rng.randint(0, 8)
        if target == "provider":
            yield Fault(target, rng.choice(model.FAULTS), after)
            continue
        long = act == "freeze" and rng.random() < (0.3 if target == "worker" else 0.1)
        seconds = _LONG_FREEZE if long else round(rng.uniform(0.2, 3), 1)
        yield Fault(act, rng.choice(_AT_WORKERS) if target == "worker" else target, after, seconds)


class RandomFaults:
    def __init__(self, testbed: Testbed, seed: int, report: Callable[[str], None]) -> None:
        self._testbed, self._seed, self._report = testbed, seed, report
        self._hosts: dict[str, Host] = {}
        self._heal_at: dict[str, float] = {}
        self._scenarios: list[Scenario] = []
        self._injected: Counter[str] = Counter()

    @property
    def faults(self) -> dict[str, int]:
        """Those that were injected. A provider's fault counts once a request has met it."""
        met = Counter(f"provider {call.fault}" for call in self._testbed.model.calls if call.fault)
        return dict(sorted((self._injected + met).items()))

    def run(self, faults: int) -> list[Verdict]:
        ending = Verdict("heal and end")
        with ending.recording_failures():
            self._hosts = start_hosts(self._testbed)
            try:
                for number, fault in enumerate(draw_faults(self._seed, faults), 1):
                    self._inject(fault)
                    scenario = self._scenarios[-1]
                    where = f"run {scenario.id}, event {len(scenario.events)}"
                    self._report(f"{number}/{faults} {fault} ({where})")
                self._until(
                    "a request to meet the last fault", lambda: not self._testbed.model.faults
                )
            finally:
                for host in self._hosts.values():
                    host.heal()
            self._scenarios[-1].finish(_RECOVERY)
            injected = count(sum(self.faults.values()), "fault")
            ending.detail = f"{count(len(self._scenarios), 'run')} finished, through {injected}"
        gathered = gather(self._scenarios, ending)
        details = _coverage(list(gathered.values()))
        return [ending, *(Verdict(c, details[c], check(c, gathered)) for c in CHECKERS if gathered)]

    def _inject(self, fault: Fault) -> None:
        """Only while a run is under way, and only at a host that is up."""
        due = self._events() + fault.after
        self._until(f"the run to go on before: {fault}", lambda: self._events() >= due)
        if fault.act == "provider":
            self._testbed.model.faults.append(fault.target)
            return
        name = self._until(f"a moment to {fault}", lambda: self._target_if_up(fault.target))
        (Host.kill if fault.act == "kill" else Host.freeze)(self._hosts[name])
        self._heal_at[name] = time.monotonic() + fault.seconds
        self._injected[fault.kind] += 1

    def _target_if_up(self, target: str) -> str | None:
        if target == _BUSY:
            return next((name for name in WORKERS if self._hosts[name].busy), None)
        return target if self._hosts[target].up else None

    def _events(self) -> int:
        return sum(len(scenario.events) for scenario in self._scenarios)

    def _until(self, what: str, condition: Callable[[], T | None]) -> T:
        return wait_for(what, lambda: condition() if self._tick() else None, _RECOVERY)

    def _tick(self) -> bool:
        """Heal what is due, answer requests, and start the next run. True if one is under way."""
        for name, host in self._hosts.items():
            if name not in self._heal_at:
                self._restart_if_ended(name, host)
            elif time.monotonic() > self._heal_at[name]:
                del self._heal_at[name]
                host.heal()
        up = self._servers_up()
        if self._hosts["Postgres"].up and self._scenarios:
            with suppress(Unreachable):
                self._follow(self._scenarios[-1], up)
        if self._scenarios and not self._scenarios[-1].find("run.finished"):
            return True
        if up and self._journal_answers():
            self._start_next_run()
        return False

    def _servers_up(self) -> bool:
        return self._hosts["Postgres"].up and self._hosts["server"].up

    def _restart_if_ended(self, name: str, host: Host) -> None:
        """As a service manager would. A worker may give up if it starts during an outage."""
        if not host.running:
            expect(name in WORKERS, f"{name} ended by itself: see {host.folder}.log")
            if self._servers_up():
                self._report(f"{name} ended by itself, and is started again")
                host.heal()

    def _follow(self, scenario: Scenario, up: bool) -> None:
        before = len(scenario.events)
        news = scenario.read_events()[before:]
        if up and not self._heal_at and any(event["kind"] == "request.opened" for event in news):
            with suppress(Unreachable):
                scenario.sample_status(seconds=2)
        if up:
            scenario.answer_requests()

    def _journal_answers(self) -> bool:
        with suppress(Unreachable):
            return not self._scenarios or bool(self._scenarios[-1].read_events())
        return False

    def _start_next_run(self) -> None:
        if self._scenarios:
            self._scenarios[-1].finish()
        id = f"run-{len(self._scenarios) + 1}"
        rng = Random(f"{self._seed} {id}")
        tasks = {task: rng.randint(1, 3) for task in ("one", "two", "three")}
        self._scenarios.append(scenario := Scenario(self._testbed, id, tasks, delay=0.5))
        scenario.start(
            replies=rng.randint(4, 8),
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


def _coverage(runs: list[Evidence]) -> dict[str, str]:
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
