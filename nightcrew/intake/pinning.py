"""Pinning: resolving the settings to the exact commit, models and prompts that a run keeps.

Settings that could only fail later, such as a `usd` budget with no price, are refused here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Allowance, Settings
from nightcrew.core.state.pins import Model, Pins
from nightcrew.core.values import Role
from nightcrew.intake import forge_checks
from nightcrew.intake.model_pinning import pin_model
from nightcrew.intake.prompt_folders import prompts_for
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.intake.upstream import find_upstream
from nightcrew.journal.blobs import Blob
from nightcrew.workspace.git.merge import check_can_merge
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.sandbox.registry import for_this_platform


@dataclass(frozen=True)
class Pinned:
    pins: Pins
    blobs: list[Blob]
    """The texts that `pins` refers to, which are stored with it."""


def pin(loaded: LoadedSettings, variables: Mapping[str, str], base: str | None = None) -> Pinned:
    """`base` is for settings that name none. It defaults to the branch that is checked out."""
    try:
        return _pin(loaded, variables, base)
    except BadInput as error:
        raise BadInput(f"{loaded.name}: {error}") from None


def _pin(loaded: LoadedSettings, variables: Mapping[str, str], base: str | None) -> Pinned:
    settings, backlog = loaded.settings, loaded.backlog
    if not settings.tasks:
        raise BadInput(
            "there is no task. Add [[tasks]], name a backlog with --tasks, --issue or --label, or "
            'give a brief: nightcrew run "fix X".'
        )
    repository = Repository.around(settings.repo, variables)
    base, commit = repository.resolve(settings.base or base)
    if settings.deliver == "merge":
        check_can_merge(repository, base)
    if settings.deliver == "pull-request":
        settings = forge_checks.with_fork(settings, variables)
    elif settings.forge.repository or (backlog and (backlog.issues or backlog.labels)):
        settings = forge_checks.with_server(settings, variables)
    blobs = [Blob.of(loaded.json), Blob.of(prompts_for(settings))]
    try:
        models = {role: _pin_role(settings, role, blobs, variables) for role in settings.team}
    except BadInput as error:
        hint = "\n--model also takes a settings file." if loaded.overrides.model else ""
        raise BadInput(f"{error}{hint}") from None
    _check_usage_limit_settings(settings, models)
    offset = datetime.now(UTC).astimezone(loaded.zone).utcoffset() or timedelta()
    pins = Pins(
        settings=settings.but(
            repo=repository.location, sandbox=for_this_platform(settings.sandbox)
        ),
        written=blobs[0].id,
        prompts=blobs[1].id,
        source=str(loaded.source) if loaded.source else None,
        base=base,
        commit=commit,
        models=models,
        utc_offset=int(offset.total_seconds()),
        backlog=backlog,
        overrides=loaded.overrides,
        workdir=repository.folder_in(commit, settings.repo),
    )
    if settings.deliver == "pull-request":
        pins = pins.but(upstream=find_upstream(pins.settings, variables))
        if backlog and backlog.watched:
            pins = forge_checks.at_published_base(pins, variables)
        forge_checks.check_base_is_published(pins, variables)
        if pins.upstream:
            pins = forge_checks.at_published_base(pins, variables)
    return Pinned(pins, blobs)


def _pin_role(
    settings: Settings, role: Role, blobs: list[Blob], variables: Mapping[str, str]
) -> tuple[Model, ...]:
    first, *fallbacks = (pin_model(model, blobs, variables) for model in settings.models_for(role))
    own_circuit = [
        m.but(circuit=f"{m.endpoint} {m.name}") if m.circuit == first.circuit else m
        for m in fallbacks
    ]
    budget = settings.budget
    scopes: list[Allowance] = [budget, budget.task, budget.day, getattr(budget, role)]
    for model in (m for m in (first, *fallbacks) if not m.subscription):
        if not model.priced and any(scope.usd is not None for scope in scopes):
            raise BadInput(
                f"a `usd` budget cannot be enforced, because the price of {model.name} is unknown. "
                "Set `price = { input = 3.0, output = 15.0 }` for it (USD per million tokens; 0 is "
                "fine)."
            )
        capped = any(scope.tokens for scope in scopes)
        if not (model.priced or capped) and _may_bill(model, variables):
            raise BadInput(
                f"{model.name} takes a key and its price is unknown, so nothing would cap the "
                "bill. Set `price = { input = 3.0, output = 15.0 }` for it (USD per million "
                "tokens; 0 is fine), or write `tokens` under [budget]."
            )
    return first, *own_circuit


def _check_usage_limit_settings(settings: Settings, models: dict[Role, tuple[Model, ...]]) -> None:
    tables = [("model", settings.model.on_usage_limit, list(models.values()))]
    for role, own in models.items():
        tables += [
            (f"roles.{role}.model", getattr(settings.roles, role).model.on_usage_limit, [own])
        ]
    for table, answer, choices in tables:
        key = f"`{table}.on_usage_limit`"
        if answer and not any(model.subscription for own in choices for model in own):
            raise BadInput(f"{key} is for a `claude-agent:` or `openai-codex:` model. Take it out.")
        if answer == "fallback" and not any(own[0].subscription and own[1:] for own in choices):
            raise BadInput(f"{key} needs a model to fall back on. Add [{table}.fallback].")


def _may_bill(model: Model, variables: Mapping[str, str]) -> bool:
    local = urlsplit(model.endpoint).hostname in ("localhost", "127.0.0.1", "::1")
    keyed = model.key_in(variables) or model.headers_env
    return model.needs_key or bool(keyed and not local)
