"""`chaos --faults`: seeded, overlapping faults on two runs at a time. Once healed, all must end."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from nightcrew.chaos import forge, model, sources
from nightcrew.chaos.coverage import verdicts_on
from nightcrew.chaos.hosts import WORKERS, Host, start_hosts
from nightcrew.chaos.runs import LONG_FREEZE, STARTERS
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.sources import Unreachable
from nightcrew.chaos.testbed import CheckFailed, Testbed, expect, wait_for
from nightcrew.chaos.verdicts import Verdict, gather
from nightcrew.core.text import count

T = TypeVar("T")
_MIX = {
    ("kill", "worker"): 10,  # Each costs seconds of processor time.
    ("freeze", "worker"): 14,
    ("kill", "server"): 7,
    ("freeze", "server"): 8,
    ("kill", "Postgres"): 8,
    ("freeze", "Postgres"): 8,
    ("fail", "provider"): 39,
    ("fail", "forge"): 6,  # A run writes to it only a few times.
}
_FAILURES = {"provider": model.FAULTS, "forge": forge.FAULTS}
_BUSY = "the busier worker"
_AT_WORKERS = (*WORKERS, _BUSY, _BUSY)
"""Left to chance, a fault would seldom fall between a command's two edits."""
_PATIENCE = 16
"""Events to wait for a busy worker. Any longer, and reviews and deliveries would go unharmed."""
_RECOVERY = 300
"""Seconds that a run may make no progress, and that the last ones have to end in."""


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
        if target in _FAILURES:
            yield Fault(target, rng.choice(_FAILURES[target]), after)
            continue
        long = act == "freeze" and rng.random() < (0.3 if target == "worker" else 0.1)
        seconds = LONG_FREEZE if long else round(rng.uniform(0.2, 3), 1)
        yield Fault(act, rng.choice(_AT_WORKERS) if target == "worker" else target, after, seconds)


class RandomFaults:
    def __init__(self, testbed: Testbed, seed: int, report: Callable[[str], None]) -> None:
        self._testbed, self._seed, self._report = testbed, seed, report
        self._hosts: dict[str, Host] = {}
        self._heal_at: dict[str, float] = {}
        self._scenarios: list[Scenario] = []
        self._under_way: dict[str, Scenario] = {}
        """One of each kind, so that a wait in one leaves the machine and the faults some work."""
        self._injected: Counter[str] = Counter()
        self._pending = {"provider": testbed.model.faults, "forge": testbed.forge.faults}

    @property
    def faults(self) -> dict[str, int]:
        """Those that were injected. A provider's or forge's counts once a request has met it."""
        met = Counter(f"provider {call.fault}" for call in self._testbed.model.calls if call.fault)
        met.update(f"forge {fault}" for fault in self._testbed.forge.met.elements())
        return dict(sorted((self._injected + met).items()))

    def run(self, faults: int) -> list[Verdict]:
        ending = Verdict("heal and end")
        with ending.recording_failures():
            self._hosts = start_hosts(self._testbed)
            try:
                for number, fault in enumerate(draw_faults(self._seed, faults), 1):
                    self._inject(fault)
                    where = (f"{s.id} at event {len(s.events)}" for s in self._under_way.values())
                    self._report(f"{number}/{faults} {fault} ({', '.join(where)})")
                self._until("the last faults to be met", lambda: not any(self._pending.values()))
            finally:
                for host in self._hosts.values():
                    host.heal()
            self._heal_at.clear()
            wait_for("the last runs to end", lambda: not self._tick(start=False), _RECOVERY)
            injected = count(sum(self.faults.values()), "fault")
            ending.detail = f"{count(len(self._scenarios), 'run')} finished, through {injected}"
        gathered = gather(self._scenarios, ending)
        return [ending, *(verdicts_on(gathered) if gathered else ())]

    def _inject(self, fault: Fault) -> None:
        """Only while a run is under way, and only at a host that is up."""
        due = self._events() + fault.after
        self._until(f"the run to go on before: {fault}", lambda: self._events() >= due)
        if fault.act in self._pending:
            self._pending[fault.act].append(fault.target)
            return
        name = self._until(f"a moment to {fault}", lambda: self._target_if_up(fault.target, due))
        (Host.kill if fault.act == "kill" else Host.freeze)(self._hosts[name])
        self._heal_at[name] = time.monotonic() + fault.seconds
        self._injected[fault.kind] += 1

    def _target_if_up(self, target: str, due: int) -> str | None:
        if target != _BUSY:
            return target if self._hosts[target].up else None
        any_will_do = self._events() >= due + _PATIENCE
        up = (name for name in WORKERS if self._hosts[name].up)
        return next((name for name in up if any_will_do or self._hosts[name].busy), None)

    def _events(self) -> int:
        return sum(len(scenario.events) for scenario in self._scenarios)

    def _until(self, what: str, condition: Callable[[], T | None]) -> T:
        return wait_for(what, lambda: condition() if self._tick() else None, _RECOVERY)

    def _tick(self, start: bool = True) -> bool:
        """Heal what is due, answer requests, and start the next runs. True if one is under way."""
        for name, host in self._hosts.items():
            if name not in self._heal_at:
                self._restart_if_ended(name, host)
            elif time.monotonic() > self._heal_at[name]:
                del self._heal_at[name]
                host.heal()
        up = self._servers_up()
        with suppress(Unreachable):
            for kind in list(self._under_way) if self._hosts["Postgres"].up else ():
                self._follow(kind, up)
            # A frozen worker may hold the journal's lock, and nothing is healed during a start.
            if start and all(host.up for host in self._hosts.values()):
                self._start_runs()
        return bool(self._under_way)

    def _servers_up(self) -> bool:
        return self._hosts["Postgres"].up and self._hosts["server"].up

    def _restart_if_ended(self, name: str, host: Host) -> None:
        """As a service manager would. A worker may give up if it starts during an outage."""
        if not host.running:
            expect(name in WORKERS, f"{name} ended by itself: see {host.folder}.log")
            if self._servers_up():
                self._report(f"{name} ended by itself, and is started again")
                host.heal()

    def _follow(self, kind: str, up: bool) -> None:
        scenario = self._under_way[kind]
        before = len(scenario.events)
        news = scenario.read_events()[before:]
        if up and not self._heal_at and any(event["kind"] == "request.opened" for event in news):
            with suppress(Unreachable):
                scenario.sample_status(seconds=2)
        if up:
            scenario.answer_requests()
        if scenario.find("run.finished"):
            scenario.finish()
            del self._under_way[kind]
        elif time.time() > scenario.events[-1]["t"] + _RECOVERY:
            raise CheckFailed(f"run {scenario.id} has stood still for {_RECOVERY}s")

    def _start_runs(self) -> None:
        for kind in (kind for kind in STARTERS if kind not in self._under_way):
            for earlier in self._scenarios[-1:]:
                earlier.read_events()  # Both servers listen before they can answer.
                sources.describe(self._testbed.address, earlier.id, seconds=2)
            id = f"{kind}-{1 + sum(s.id.startswith(kind) for s in self._scenarios)}"
            scenario = STARTERS[kind](self._testbed, id, Random(f"{self._seed} {id}"))
            self._scenarios.append(scenario)
            self._under_way[kind] = scenario
