"""What a run fixes when it starts, so that later edits and deploys cannot move it."""

import posixpath
import shlex
from collections.abc import Mapping
from datetime import UTC, datetime

from pydantic import Field

from nightcrew.core.models.providers import PROVIDERS
from nightcrew.core.settings import Price, Settings, Text
from nightcrew.core.settings.models import Effort
from nightcrew.core.values import BlobId, GitId, Role, Value

CONTEXT_SHARE = 0.75
_STEP_SHARE = 0.95  # The size of the next request is an estimate.
REQUEST_FORMAT = 2
"""Raised when requests are written differently. A run's cache, its thinking blocks and its replay
all depend on their exact form, so it keeps the one that it began with."""


def prompt_version(prompts: BlobId) -> str:
    return prompts[:8]


class Model(Value):
    """A model's settings with every gap filled."""

    name: str
    endpoint: str
    """Its URL. Rate limits hold per endpoint."""
    circuit: str
    """The breaker that guards it: the endpoint, unless a fallback shares that with its model."""
    api_key_env: str | None
    needs_key: bool
    context_window: int
    max_output_tokens: int
    price: Price | None
    price_list: str | None
    """The provider whose published prices apply, where `price` is not set."""
    script: BlobId | None
    images: bool = False
    """Whether it takes images."""
    effort: Effort | None = None
    """None leaves it to the provider."""
    headers: tuple[tuple[str, str], ...] = ()
    headers_env: tuple[tuple[str, str], ...] = ()
    """Headers whose values are secret, each with the variable that holds it."""
    price_step: int | None = None
    """The size of a request above which all of its tokens cost more."""
    long_cache: bool = False
    """Whether it can cache a prompt for an hour, at a higher price."""
    request_format: int = 1

    @property
    def provider(self) -> str:
        return self.name.partition(":")[0]

    @property
    def model(self) -> str:
        return self.name.partition(":")[2]

    @property
    def label(self) -> str:
        return "scripted (fixed replies, not a real model)" if self.script else self.name

    @property
    def subscription(self) -> str | None:
        """The name of the subscription that pays for it."""
        return PROVIDERS[self.provider].subscription if self.provider in PROVIDERS else None

    @property
    def priced(self) -> bool:
        return self.price is not None or self.price_list is not None

    def key_in(self, variables: Mapping[str, str]) -> str:
        return variables.get(self.api_key_env or "", "").strip()

    def headers_in(self, variables: Mapping[str, str]) -> dict[str, str]:
        secret = {header: variables.get(name, "").strip() for header, name in self.headers_env}
        return dict(self.headers) | secret

    @property
    def variables(self) -> list[str]:
        """The secrets that are sent to it if they are set, by name."""
        return [*filter(None, [self.api_key_env]), *(name for _, name in self.headers_env)]

    @property
    def required_variables(self) -> list[str]:
        return self.variables if self.needs_key else [name for _, name in self.headers_env]

    def flaw_in(self, variables: Mapping[str, str]) -> str | None:
        for name in self.variables:
            value = variables.get(name, "").strip()
            if not value and name in self.required_variables:
                return f"{name} is not set for the worker."
            if not (value.isascii() and value.isprintable()):
                return f"{name} holds a line break or another character that no key has."
        return None

    def without_secrets(self, text: str, variables: Mapping[str, str]) -> str:
        """A provider's error may quote a key, or the token of a header such as `Bearer TOKEN`."""
        for name in self.variables:
            for secret in variables.get(name, "").split()[-1:]:
                text = text.replace(secret, "[the key]") if len(secret) > 3 else text
        return text


class Backlog(Value):
    """Where a run's tasks came from, if not from its settings."""

    file: str | None = None
    issues: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    # Left out when empty, here and below, since an older worker refuses a field it does not know.
    done: tuple[str, ...] = Field(default=(), exclude_if=lambda digests: not digests)
    """A digest of each brief in the file that an earlier run had seen through."""
    watched: bool = Field(default=False, exclude_if=lambda watched: not watched)
    """A watch took these issues."""


class Overrides(Value):
    """The flags that outrank the settings file, also when that is read again."""

    base: Text | None = None
    model: Text | None = None
    """A model's name, or a settings file that names one."""

    @property
    def flags(self) -> str:
        return " ".join(f"--{name} {shlex.quote(value)}" for name, value in self if value)


class Pins(Value):
    settings: Settings
    written: BlobId
    """The settings as JSON without their defaults, to compare with a second start."""
    source: str | None
    """The file that `--reload-config` reads."""
    base: str
    commit: GitId
    models: dict[Role, tuple[Model, ...]]
    """Each role's model, then its fallback."""
    prompts: BlobId
    utc_offset: int
    backlog: Backlog | None = None
    workdir: str = ""
    """The folder of the repository in which the settings' commands run. Empty for its top."""
    overrides: Overrides = Field(default=Overrides(), exclude_if=lambda given: not given.flags)
    upstream: str | None = Field(default=None, exclude_if=lambda given: given is None)
    """With a fork, the git remote or the address of the repository that it was forked from."""

    def in_workdir(self, command: str) -> str:
        return f"cd {shlex.quote(self.workdir)} || exit; {command}" if self.workdir else command

    @property
    def setup(self) -> str | None:
        return self.settings.setup and self.in_workdir(self.settings.setup)

    @property
    def junit(self) -> str | None:
        """From the top of the repository."""
        junit = self.settings.tests.junit
        return junit and posixpath.join(self.workdir, junit)

    @property
    def pull_base(self) -> str:
        """The branch that pull requests target: `main`, even if the base is `origin/main`."""
        remotes = (f"{remote}/" for remote in (self.base_remote, self.settings.forge.remote))
        return self.base.removeprefix(next(filter(self.base.startswith, remotes), ""))

    @property
    def base_remote(self) -> str:
        """Where git reads that branch. A fork's own copy of it is usually stale."""
        return self.upstream or self.settings.forge.remote

    @property
    def all_models(self) -> list[Model]:
        return [model for models in self.models.values() for model in models]

    @property
    def scripted(self) -> bool:
        return any(model.script for model in self.all_models)

    @property
    def subscriptions(self) -> list[str]:
        """The providers of the models that are on a subscription."""
        return sorted({model.provider for model in self.all_models if model.subscription})

    @property
    def subscribed(self) -> bool:
        """Whether subscriptions pay for every call, so that no budget in dollars can run out."""
        return all(model.subscription for model in self.all_models)

    @property
    def variables(self) -> set[str]:
        """The secrets that the worker needs for this run, by name."""
        keys = {name for model in self.all_models for name in model.variables}
        secrets = {name for effect in self.settings.effects for name in effect.secrets}
        secrets |= set(self.settings.sandbox.setup_secrets)
        secrets |= {name for server in self.settings.mcp.values() for name in server.variables}
        if self.settings.deliver == "pull-request":
            secrets.add(self.settings.forge.token_env)
        return keys | secrets | ({self.settings.notify.urls_env} if self.settings.notify else set())

    def without_secrets(self, variables: Mapping[str, str]) -> dict[str, str]:
        """For git, which runs the repository's hooks."""
        secrets = self.variables
        return {name: value for name, value in variables.items() if name not in secrets}

    def models_of(self, role: Role) -> tuple[Model, ...]:
        """An agent whose role a reload has switched off finishes on the coder's."""
        return self.models.get(role) or self.models["coder"]

    def context_cap(self, role: Role) -> int:
        """The most tokens that one of the role's requests may hold."""
        fitting = min(
            min(int(m.context_window * CONTEXT_SHARE), m.context_window - m.max_output_tokens)
            for m in self.models_of(role)
        )
        step = self.models_of(role)[0].price_step
        cheap = int(step * _STEP_SHARE) if step else fitting
        return min(fitting, self.settings.limits.context_tokens or cheap)

    def day_of(self, moment: float) -> str:
        """The date that the person who started the run would give to `moment`."""
        return datetime.fromtimestamp(moment + self.utc_offset, UTC).date().isoformat()
