"""`[[tasks]]`, and the order that `after` puts them in."""

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated

from pydantic import Field, field_validator

from nightcrew.core.settings.fields import Count, TaskId, Text
from nightcrew.core.text import suggest
from nightcrew.core.values import Value

MAX_TASKS = 1_000


class Issue(Value):
    number: Count
    url: Annotated[str, Field(max_length=1_000, pattern=r"^https?://[\w.:/%~+-]+$")]


class TaskSettings(Value):
    id: TaskId
    brief: Text
    after: Annotated[tuple[TaskId, ...], Field(max_length=50)] = ()
    test: Text | None = None
    issue: Issue | None = None
    """Set where the brief is the text of an issue, which anyone may have written."""

    @field_validator("after", mode="before")
    @classmethod
    def _one_id_is_a_list_of_one(cls, ids: object) -> object:
        return [ids] if isinstance(ids, str | int) else ids


def check_backlog(tasks: Sequence[TaskSettings]) -> None:
    """Raises `ValueError` unless the ids are distinct and the tasks can be put in order."""
    # Branches that differ only in case collide on macOS.
    for name, uses in Counter(task.id.lower() for task in tasks).items():
        if uses > 1:
            raise ValueError(f"`tasks` has the duplicate id `{name}`; give each its own `id`")
    order = {task.id: task.after for task in tasks}
    for task in tasks:
        for id in task.after:
            if id not in order:
                hint = suggest(id, [other for other in order if other != task.id]).rstrip(".")
                raise ValueError(f"`after` of task `{task.id}` names no task `{id}`. {hint}")
    try:
        TopologicalSorter(order).prepare()
    except CycleError as error:
        cycle = " after ".join(reversed(error.args[1]))
        raise ValueError(f"`after` makes a cycle: {cycle}; take one of them out") from None
