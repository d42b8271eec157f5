"""The top level, and the tables too small for a file of their own."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    StrictBool,
    field_validator,
    model_serializer,
    model_validator,
)

from nightcrew.core.durations import Duration
from nightcrew.core.settings.commit import CommitSettings
from nightcrew.core.settings.fields import Count, Patterns, Text, Variable, any_case_matcher
from nightcrew.core.settings.follow import FollowSettings
from nightcrew.core.settings.forge import ForgeSettings
from nightcrew.core.settings.limits import Budget, Detectors, Limits, Retry, Timeouts
from nightcrew.core.settings.mcp import McpServer, ServerName
from nightcrew.core.settings.models import (
    MainModel,
    ModelSettings,
    OnUsageLimit,
    Roles,
    RoleSettings,
)
from nightcrew.core.settings.sandbox import SandboxSettings
from nightcrew.core.settings.tasks import MAX_TASKS, TaskSettings, check_backlog
from nightcrew.core.values import Role, Value

MAX_SETTINGS_BYTES = 1_000_000
_CI_FILES = (
    *("/.github/workflows/", "/.github/actions/", "/action.y*ml", "/.gitea/workflows/"),
    *("/.forgejo/workflows/", "*.gitlab-ci.y*ml", "/.gitlab/ci/", "/.circleci/", "/.buildkite/"),
    *("/.woodpecker*", "/.drone.*", "/.travis.yml", "/.cirrus.*", "/.builds/", "/.build.yml"),
    *("*azure-pipelines*", "/bitbucket-pipelines.yml", "/*appveyor.yml", "Jenkinsfile*"),
    *("/.semaphore/", "/.teamcity/", "/.tekton/", "cloudbuild.y*ml", "buildspec.y*ml"),
)
_HOW_TO_ENABLE: dict[Role, str] = {
    "tester": "add [roles.tester]",
    "subagent": "set `limits.spawn_depth`",
}


class Gate(Value):
    paths: Patterns = ()
    pull_requests: StrictBool = True


class Tests(Value):
    junit: Text | None = None
    paths: Patterns = ()
    # Left out when unset, since an older worker refuses a field that it does not know.
    concurrency: Count | None = Field(default=None, exclude_if=lambda count: count is None)

    @field_validator("junit")
    @classmethod
    def _lies_in_the_repository(cls, pattern: str | None) -> str | None:
        if pattern and (pattern.startswith(("/", "~")) or ".." in pattern.split("/")):
            raise ValueError(
                'must be a path under the folder where `test` runs, such as "junit.xml"'
            )
        return pattern and pattern.removeprefix("./")


class Retention(Value):
    bodies: Duration | None = None


class EffectSettings(Value):
    name: Annotated[Text, Field(max_length=80)]
    run: Text
    query: Text | None = None
    undo: Text | None = None
    secrets: tuple[Variable, ...] = ()


class Notify(Value):
    urls_env: Variable
    """Apprise URLs hold tokens, so the settings only name the variable that holds them."""


SetupCache = Literal["auto", "manifests", "off"]


class Settings(Value):
    repo: Text = "."
    base: Text | None = None
    setup: Text | None = None
    setup_cache: SetupCache = Field(default="auto", exclude_if=lambda given: given == "auto")
    check: Annotated[tuple[Text, ...], Field(max_length=20)] = ()
    test: Text
    deliver: Literal["branch", "merge", "pull-request"] = "branch"
    prompts: Text | None = None
    model: MainModel
    roles: Roles = Roles()
    sandbox: SandboxSettings = SandboxSettings()
    budget: Budget = Budget()
    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()
    retry: Retry = Retry()
    detectors: Detectors = Detectors()
    gate: Gate = Gate()
    # Left out when absent, since an older worker refuses a field that it does not know.
    follow: FollowSettings | None = Field(default=None, exclude_if=lambda given: given is None)
    tests: Tests = Tests()
    commit: CommitSettings = CommitSettings()
    forge: ForgeSettings = Field(ForgeSettings(), validation_alias=AliasChoices("forge", "github"))
    retention: Retention = Retention()
    notify: Notify | None = None
    mcp: Annotated[dict[ServerName, McpServer], Field(max_length=20)] = Field(default={})
    effects: Annotated[tuple[EffectSettings, ...], Field(max_length=50)] = ()
    tasks: Annotated[tuple[TaskSettings, ...], Field(max_length=MAX_TASKS)] = ()

    @model_validator(mode="before")
    @classmethod
    def _github_is_a_forge_of_that_kind(cls, given: object) -> object:
        if not (isinstance(given, dict) and "github" in given):
            return given
        if "forge" in given:
            raise ValueError("[forge] and [github] are one table under two names; keep one")
        if not isinstance(table := given["github"], dict):
            return given
        if table.get("kind", "github") != "github":
            raise ValueError("`kind` belongs in [forge]; rename [github] to that")
        return given | {"github": table | {"kind": "github"}}

    @model_serializer(mode="wrap")
    def _with_github_by_its_name(
        self, dump: SerializerFunctionWrapHandler, info: SerializationInfo
    ) -> dict[str, Any]:
        """An older worker knows only [github]. Settings as written leave an untold kind open."""
        document: dict[str, Any] = dump(self)
        undecided = info.exclude_unset and not self.forge.kind_is_known
        if "forge" not in document or self.forge.kind != "github" or undecided:
            return document
        document["forge"].pop("kind", None)
        return {"github" if key == "forge" else key: value for key, value in document.items()}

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

    @field_validator("check", mode="before")
    @classmethod
    def _one_check_needs_no_list(cls, commands: object) -> object:
        return [commands] * bool(commands) if isinstance(commands, str) else commands

    @model_validator(mode="after")
    def _tasks_can_be_ordered(self) -> Self:
        check_backlog(self.tasks)
        return self

    @model_validator(mode="after")
    def _effects_can_run(self) -> Self:
        if self.effects and self.deliver != "merge":
            raise ValueError('`effects` run on the merged work, so they need `deliver = "merge"`')
        if len({effect.name for effect in self.effects}) < len(self.effects):
            raise ValueError("`effects` has a duplicate name; give each its own `name`")
        return self

    @model_validator(mode="after")
    def _has_pull_requests_to_follow(self) -> Self:
        if self.follow and self.deliver != "pull-request":
            raise ValueError(
                '`follow` is for pull requests, so it needs `deliver = "pull-request"`'
            )
        return self

    @model_validator(mode="after")
    def _named_roles_are_enabled(self) -> Self:
        named = {f"`mcp.{name}.roles`": server.roles for name, server in self.mcp.items()}
        for role, fix in _HOW_TO_ENABLE.items():
            places = [place for place, roles in named.items() if role in roles]
            places += [f"`budget.{role}`"] * bool(getattr(self.budget, role).given)
            if getattr(self.roles, role) not in (None, RoleSettings()):
                places.append(f"`roles.{role}`")
            if places and role not in self.team:
                raise ValueError(f"{places[0]} is for a {role}, and there is none; {fix}")
        return self

    def gated(self, files: Iterable[str]) -> list[str]:
        """The files that need approval: `gate.paths`, and CI files where a push would run them."""
        pushes = self.deliver == "pull-request" or not self.repo.startswith("/")
        paths = (*(_CI_FILES if pushes else ()), *self.gate.paths)
        return list(filter(any_case_matcher(paths), files)) if paths else []

    @property
    def team(self) -> tuple[Role, ...]:
        on: dict[Role, object] = {"tester": self.roles.tester, "subagent": self.limits.spawn_depth}
        return ("coder", "reviewer", *(role for role in on if on[role]))

    def models_for(self, role: Role) -> tuple[ModelSettings, ...]:
        """The role's model, then its fallback if it has one."""
        own = (getattr(self.roles, role) or RoleSettings()).model
        first = own.over(self.model)
        if own.fallback:
            return first, own.fallback.over(first)
        if role != "reviewer" and self.model.fallback:
            return first, self.model.fallback.over(self.model)
        return (first,)

    def on_usage_limit(self, role: Role) -> OnUsageLimit:
        own: RoleSettings = getattr(self.roles, role) or RoleSettings()
        return own.model.on_usage_limit or self.model.on_usage_limit or "wait"
