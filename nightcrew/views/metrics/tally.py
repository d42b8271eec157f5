"""Counting what happened in a run, from its events. The fold keeps only what decisions need."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from nightcrew.core.state import events as e
from nightcrew.views.context.growth import Growth


@dataclass
class Tally:
    seq: int = 0
    """The last event counted."""
    tools: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """For each tool, the seconds that each call took."""
    models: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Likewise for each model's answers."""
    added: list[int] = field(default_factory=list)
    """How many more tokens each request had than the previous one in its conversation."""
    jumps: int = 0
    compactions: int = 0
    shelvings: int = 0
    reviews: Counter[str] = field(default_factory=Counter)
    """By task."""
    rejections: int = 0
    detectors: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    _growth: dict[str, Growth] = field(default_factory=lambda: defaultdict(Growth))
    _model: dict[str, str] = field(default_factory=dict)

    def apply(self, record: e.Record) -> None:
        self.seq = record.seq
        match event := record.event:
            case e.StepStarted() if event.model:
                self._model[event.task] = event.model
            case e.ModelReplied() | e.Compacted():
                self.models[self._model[event.task]].append(event.spend.time)
                self.compactions += isinstance(event, e.Compacted)
                growth = self._growth[event.task]
                added, jump = growth.take(event.step, event.spend.input_tokens, event.role)
                self.added += [] if added is None else [added]
                self.jumps += jump
            case e.ToolFinished():
                # The name of a call that could not run is whatever the model made up.
                self.tools["invalid" if event.invalid else event.tool].append(event.spend.time)
            case e.StepFailed():
                self.faults[event.fault] += 1
            case e.Reviewed():
                self.reviews[event.task] += 1
                self.rejections += not event.verdict.accept
            case e.TaskWarned():
                self.detectors[event.detector] += 1
            case e.TaskShelved():
                self.shelvings += 1
            case _:
                pass
