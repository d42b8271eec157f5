"""A subscription's usage limit, which holds for every task on the login until it resets."""

from datetime import UTC, datetime

from nightcrew.core.limits.rates import Hold
from nightcrew.core.state.events import Event, RunPaused, TaskHeld
from nightcrew.core.state.pins import Model
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import Value

_LOOK_AGAIN = 300.0
"""A reset may not be named, and another run may find the limit lifted early."""
_LONGEST = 32 * 86_400


class UsageLimit(Value):
    met: float = 0
    resets: float = 0
    named: bool = True
    """Whether the provider said when."""

    @classmethod
    def met_at(cls, now: float, resets_in: float | None) -> "UsageLimit":
        resets = now + min(resets_in or _LOOK_AGAIN, _LONGEST)
        return cls(met=now, resets=resets, named=bool(resets_in))

    def wait(self, run: Run, now: float) -> float:
        """`resume` has a run try at once, as a person may have bought more or changed the login."""
        return max(self.resets - now, 0) if self.met >= run.resumed else 0

    def hold(self, run: Run, model: Model, now: float) -> Hold:
        outcome = f"{'resumes' if self.named else 'tries again'} at {self._clock(run, now)}"
        if self.named and run.curfew and run.curfew < self.resets:
            outcome = f"resets at {self._clock(run, now)}, so the run will pause at its curfew"
        detail = f"{model.subscription} usage limit: {outcome}."
        return Hold("usage_limit", detail, min(self.resets - now, _LOOK_AGAIN), self.resets)

    def pause(self, run: Run, task: Task, model: Model, now: float) -> list[Event]:
        what = f"{model.subscription} usage limit"
        what += f", which resets at {self._clock(run, now)}" if self.named else ""
        detail = f"Paused by the {what}."
        held = TaskHeld(task=task.id, cause="usage_limit", detail=detail, until=self.resets)
        return [held, RunPaused(reason=f"it met the {what} (on_usage_limit)")]

    def _clock(self, run: Run, now: float) -> str:
        """In the time zone of whoever started the run. A few seconds past a minute is that one."""
        local = datetime.fromtimestamp(self.resets + 55 + run.pins.utc_offset, UTC)
        soon = self.resets - now < 20 * 3600
        return f"{local:%H:%M}" if soon else f"{local:%H:%M on %a} {local.day} {local:%b}"
