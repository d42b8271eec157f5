"""How a call uses its provider's prompt cache."""

from math import ceil

from nightcrew.core.state.pins import Model
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import digest

SLOW = 120
"""Seconds. After a wait of this length, one of over five minutes is likely."""
_TASKS_PER_KEY = 4  # OpenAI advises about 15 requests a minute for each key.


def needs_long_cache(run: Run, task: Task, model: Model) -> bool:
    """An hour's cache costs 60% more to write, so it is kept for work that would lose the other."""
    slow = task.agents.slow_turns or any(other.agents.slow_tests for other in run.tasks.values())
    return model.long_cache and slow


def cache_key(run: Run, task: Task, model: Model) -> str:
    """Requests with one key are routed to one cache, where a role's tasks share their prefix."""
    if model.request_format == 1:
        return digest(run.id, task.id, task.role)
    keys = ceil(run.settings.limits.concurrency / _TASKS_PER_KEY)
    return digest(run.id, task.role, int(digest(task.id), 16) % keys)
