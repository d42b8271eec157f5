"""What is reported: a line for each injection or checker."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from nightcrew.chaos.checkers import CHECKERS
from nightcrew.chaos.evidence import Evidence
from nightcrew.chaos.scenario import Night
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


def gather(nights: Iterable[Night], verdict: Verdict) -> dict[str, Evidence]:
    """Each run's evidence, which is also left beside its repository."""
    gathered = {}
    for night in (night for night in nights if night.started):
        with verdict.noting():
            gathered[night.id] = evidence = night.evidence()
            (night.folder / "evidence.json").write_text(json.dumps(asdict(evidence), indent=1))
    return gathered


def check(name: str, gathered: dict[str, Evidence]) -> list[str]:
    return [f"run {id}: {found}" for id, seen in gathered.items() for found in CHECKERS[name](seen)]
