"""The settings of a run: `nightcrew.toml`, and the input of the `Run` workflow."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from nightcrew.core.durations import Duration, TimeOfDay
from nightcrew.core.names import is_safe
from nightcrew.core.spend import MEASURES, Measure
from nightcrew.core.text import suggest
from nightcrew.core.values import Role, Value

MAX_SETTINGS_BYTES = 1_000_000
MAX_TASKS = 1_000
MAX_BRIEF_CHARACTERS = 100_000
PROVIDERS = ("anthropic", "openai", "openai-responses", "openai-chat", "scripted")


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # The value is not repeated: it may well be the secret itself.
        raise ValueError("must be the name of an environment variable, such as MY_KEY")
    return name


def _check_task_id(name: str) -> str:
    if not is_safe(name):
        raise ValueError(
            f"{name[:100]!r} cannot name a branch; use up to 80 ASCII letters, digits, `-`, `_` "
            "and `.`, with no `-` or `.` first, no `..`, and no `.`, `.lock` or `.partial` last"
        )
    return name


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


Text = Annotated[str, Field(max_length=MAX_BRIEF_CHARACTERS), AfterValidator(_check_text)]
Variable = Annotated[str, AfterValidator(_check_variable)]
TaskId = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_check_task_id)]
Count = Annotated[int, Field(ge=1, le=10**15, strict=True)]
Usd = Annotated[float, Field(ge=0, strict=True)]


class Price(Value):
    """USD per million tokens. Cached tokens cost as much as `input` unless priced apart."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class ModelSettings(Value):
    name: Text | None = None
    base_url: Text | None = None
    api_key_env: Variable | None = None
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    price: Price | None = None

    @field_validator("name")
    @classmethod
    def _names_a_provider(cls, name: str | None) -> str | None:
        if name is None:
            return None
        provider, _, model = name.partition(":")
        if not model.strip():
            raise ValueError('write it as provider:model, such as "anthropic:claude-sonnet-4-6"')
        if provider not in PROVIDERS:
            raise ValueError(
                f"`{provider}` is not a provider. {suggest(provider, PROVIDERS)} "
                "For any OpenAI-compatible server, use openai-chat:NAME with `base_url`"
            )
        return name

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError('must be a URL such as "http://127.0.0.1:8080/v1"')
        if parts.username or parts.password:
            raise ValueError("must not hold a credential; name one in `api_key_env`")
        return url.strip().rstrip("/")

    def over(self, parent: "ModelSettings") -> "ModelSettings":
        """These settings, with what still applies of `parent` filling the gaps."""
        if self.name in (None, parent.name):
            inherited = set(ModelSettings.model_fields)
        elif str(self.name).partition(":")[0] == str(parent.name).partition(":")[0]:
            inherited = {"base_url", "api_key_env", "max_output_tokens"}
        else:
            inherited = set()
        own = {key: getattr(self, key) for key in ModelSettings.model_fields}
        gaps = {key: getattr(parent, key) for key in inherited if own[key] is None}
        return ModelSettings(**own | gaps)


class ModelChoice(ModelSettings):
    fallback: ModelSettings | None = None


class MainModel(ModelChoice):
    name: Text


class RoleSettings(Value):
    model: ModelChoice = ModelChoice()


class Roles(Value):
    coder: RoleSettings = RoleSettings()
    reviewer: RoleSettings = RoleSettings()


class SandboxSettings(Value):
    kind: Literal["bubblewrap", "none"] = "bubblewrap"
    read: tuple[Text, ...] = ()
    env: dict[Variable, Annotated[str, BeforeValidator(_number_as_text)]] = Field(default={})


class Allowance(Value):
    """An amount of each measure. `core.budgets` says what a missing one means."""

    usd: Usd | None = None
    tokens: Count | None = None
    turns: Count | None = None
    tool_calls: Count | None = None
    time: Duration | None = None

    @property
    def given(self) -> dict[Measure, float]:
        return {m: amount for m in MEASURES if (amount := getattr(self, m)) is not None}


class Budget(Allowance):
    task: Allowance = Allowance()
    day: Allowance = Allowance()
    coder: Allowance = Allowance()
    reviewer: Allowance = Allowance()


class Limits(Value):
    concurrency: Annotated[Count, Field(le=200)] = 2
    review_rounds: Count = 8
    requests_per_minute: Count = 3_000
    tokens_per_minute: Count = 100_000_000
    in_flight: Count = 8
    context_tokens: Annotated[Count, Field(ge=1_000)] | None = None
    history_events: Annotated[Count, Field(ge=20, le=10_000)] = 1_000


class Timeouts(Value):
    setup: Duration = 20 * 60
    model: Duration = 10 * 60
    model_idle: Duration = 3 * 60
    command: Duration = 5 * 60
    test: Annotated[tuple[Duration, ...], Field(min_length=1, max_length=10)] = (5 * 60, 20 * 60)
    effect: Duration = 20 * 60
    turn: Duration = 30 * 60
    task: Duration = 2 * 3600
    curfew: TimeOfDay | None = None

    @field_validator("test", mode="before")
    @classmethod
    def _one_limit_is_one_attempt(cls, limits: object) -> object:
        return limits if isinstance(limits, list | tuple) else [limits]


class Retry(Value):
    attempts: Count = 8
    backoff: Duration = 2
    max_backoff: Duration = 5 * 60
    per_task: Count = 60
    crashes: Count = 12
    breaker_failures: Count = 5


Threshold = Annotated[Count, Field(ge=2, le=50)]


class Detectors(Value):
    repeats: Threshold = 3
    alternations: Threshold = 3
    idle_turns: Annotated[Count, Field(ge=2)] = 15
    bad_calls: Threshold = 3
    silent_turns: Threshold = 3
    polish_rounds: Threshold = 3
    grace: Annotated[Count, Field(le=50)] = 3


class TaskSettings(Value):
    id: TaskId
    brief: Text
    test: Text | None = None


class Gate(Value):
    paths: tuple[Text, ...] = ()

    @field_validator("paths")
    @classmethod
    def _are_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            if pattern.startswith(("./", "../", "#")) or re.search(r"\\[\w*]", pattern):
                raise ValueError(f"{pattern!r} would match nothing; write it as in a .gitignore")
        if patterns:
            _matcher(patterns)
        return patterns

    def among(self, files: Iterable[str]) -> list[str]:
        return list(filter(_matcher(self.paths), files)) if self.paths else []


def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file


class EffectSettings(Value):
    name: Annotated[Text, Field(max_length=80)]
    run: Text
    query: Text | None = None
    undo: Text | None = None
    secrets: tuple[Variable, ...] = ()


class Notify(Value):
    urls_env: Variable
    """Apprise URLs hold tokens, so the settings only name the variable that holds them."""


class Settings(Value):
    repo: Text = "."
    base: Text | None = None
    setup: Text | None = None
    test: Text
    deliver: Literal["branch", "merge"] = "branch"
    model: MainModel
    roles: Roles = Roles()
    sandbox: SandboxSettings = SandboxSettings()
    budget: Budget = Budget()
    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()
    retry: Retry = Retry()
    detectors: Detectors = Detectors()
    gate: Gate = Gate()
    notify: Notify | None = None
    effects: Annotated[tuple[EffectSettings, ...], Field(max_length=50)] = ()
    tasks: Annotated[tuple[TaskSettings, ...], Field(max_length=MAX_TASKS)] = ()

    @field_validator("repo")
    @classmethod
    def _holds_no_credential(cls, repo: str) -> str:
        if re.match(r"(?i)https?://[^/]*@|[a-z+]+://[^/]*:[^/]*@", repo):
            raise ValueError("must not hold a credential; let git's credential helper supply it")
        return repo

    @field_validator("setup", mode="before")
    @classmethod
    def _blank_is_no_setup(cls, command: object) -> object:
        return None if command == "" else command

    @model_validator(mode="after")
    def _task_ids_are_distinct(self) -> Self:
        # Branches that differ only in case collide on macOS.
        for name, uses in Counter(task.id.lower() for task in self.tasks).items():
            if uses > 1:
                raise ValueError(f"`tasks` has the duplicate id `{name}`; give each its own `id`")
        return self

    @model_validator(mode="after")
    def _effects_can_run(self) -> Self:
        if self.effects and self.deliver != "merge":
            raise ValueError('`effects` run on the merged work, so they need `deliver = "merge"`')
        if len({effect.name for effect in self.effects}) < len(self.effects):
            raise ValueError("`effects` has a duplicate name; give each its own `name`")
        return self

    def models_for(self, role: Role) -> tuple[ModelSettings, ...]:
        """The role's model, then its fallback if it has one."""
        own: ModelChoice = getattr(self.roles, role).model
        first = own.over(self.model)
        if own.fallback:
            return first, own.fallback.over(first)
        if role == "coder" and self.model.fallback:
            return first, self.model.fallback.over(self.model)
        return (first,)
