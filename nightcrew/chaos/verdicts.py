"""What is reported: a line for each injection or checker."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from nightcrew.chaos.checkers import CHECKERS
from nightcrew.chaos.evidence import Evidence
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.scratch import Surprise
from nightcrew.chaos.sources import Unreachable


@dataclass
class Verdict:
    name: str
    detail: str = ""
    surprises: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except (Surprise, Unreachable) as surprise:
            self.surprises.append(str(surprise))


def gather(nights: Iterable[Scenario], verdict: Verdict) -> dict[str, Evidence]:
    """Each run's evidence, which is also left beside its repository."""
    gathered = {}
    for scenario in (scenario for scenario in nights if scenario.started):
        with verdict.noting():
            gathered[scenario.id] = evidence = scenario.evidence()
            (scenario.folder / "evidence.json").write_text(json.dumps(asdict(evidence), indent=1))
    return gathered


def check(name: str, gathered: dict[str, Evidence]) -> list[str]:
    return [f"run {id}: {found}" for id, seen in gathered.items() for found in CHECKERS[name](seen)]
