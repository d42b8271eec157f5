"""The eval file, such as `golden.toml`: settings, a floor, and tasks with hidden tests."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from nightcrew.core.settings import MAX_TASKS, Settings, TaskSettings, Text
from nightcrew.core.validation import validate
from nightcrew.core.values import Value
from nightcrew.intake.documents import read_document
from nightcrew.intake.settings_file import anchored

_NOT_DELIVERED = "an eval delivers nothing"
_NOT_ALLOWED = {
    "commit": _NOT_DELIVERED,
    "base": "each task names its `commit`",
    "deliver": _NOT_DELIVERED,
    "effects": _NOT_DELIVERED,
    "follow": _NOT_DELIVERED,
    "forge": _NOT_DELIVERED,
    "gate": _NOT_DELIVERED,
    "retention": "an eval has a journal of its own",
}


class Hidden(Value):
    files: Text | None = None
    """A folder whose content is copied over the top of the repository."""
    test: Text


class EvalTask(TaskSettings):
    repo: Text | None = None
    commit: Text
    setup: str | None = None
    hidden: Hidden

    @model_validator(mode="after")
    def _stands_alone(self) -> Self:
        for key in sorted({"after", "issue"} & self.model_fields_set):
            raise ValueError(f"take out `{key}`, since each eval task is run by itself")
        return self


class EvalFile(Settings):
    floor: Annotated[float, Field(strict=True)]
    test: Text = ""
    tasks: Annotated[tuple[EvalTask, ...], Field(max_length=MAX_TASKS)]

    @field_validator("floor")
    @classmethod
    def _is_a_share(cls, floor: float) -> float:
        if not 0 <= floor <= 1:
            raise ValueError("must be from 0 to 1, such as 0.8 for 80% of the tasks")
        return floor

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        unwanted = {key: why for key, why in _NOT_ALLOWED.items() if key in self.model_fields_set}
        if self.timeouts.curfew:
            unwanted["timeouts.curfew"] = "`budget.time` bounds an eval"
        if any(len(self.models_for(role)) > 1 for role in self.team):
            unwanted["fallback"] = "its work would be counted as the model's"
        if unwanted:
            raise ValueError("; ".join(f"take out `{k}`, as {why}" for k, why in unwanted.items()))
        if not self.tasks:
            raise ValueError("there is no task; add [[tasks]]")
        for task in self.tasks:
            if not (task.test or self.test):
                raise ValueError(f"`test` is required, at the top or in task `{task.id}`")
        return self

    def settings_of(self, task: EvalTask, source: str) -> Settings:
        """The settings of the task's run. They hold nothing of its hidden tests."""
        shared = {key: getattr(self, key) for key in self.model_fields_set - {"floor"}}
        own = {
            "repo": task.repo or self.repo,
            "base": task.commit,
            "setup": self.setup if task.setup is None else task.setup,
            "test": task.test or self.test,
            "tasks": [TaskSettings(id=task.id, brief=task.brief)],
        }
        return validate(Settings, shared | own, source)


def read_eval_file(path: Path) -> EvalFile:
    return validate(EvalFile, anchored(read_document(path), path.absolute().parent), str(path))
