"""What is reported: a line for each injection or checker."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from nightcrew.chaos.checkers import CHECKERS
from nightcrew.chaos.evidence import Evidence
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.sources import Unreachable
from nightcrew.chaos.testbed import CheckFailed


@dataclass
class Verdict:
    name: str
    detail: str = ""
    surprises: list[str] = field(default_factory=list)
    """What failed. The name is a key of `chaos --json`."""

    @contextmanager
    def recording_failures(self) -> Iterator[None]:
        try:
            yield
        except (CheckFailed, Unreachable) as failure:
            self.surprises.append(str(failure))


def gather(scenarios: Iterable[Scenario], verdict: Verdict) -> dict[str, Evidence]:
    """Each run's evidence, which is also left beside its repository."""
    gathered = {}
    for scenario in (scenario for scenario in scenarios if scenario.started):
        with verdict.recording_failures():
            gathered[scenario.id] = evidence = scenario.evidence()
            (scenario.folder / "evidence.json").write_text(json.dumps(asdict(evidence), indent=1))
    return gathered


def check(name: str, gathered: dict[str, Evidence]) -> list[str]:
    return [f"run {id}: {found}" for id, seen in gathered.items() for found in CHECKERS[name](seen)]
