"""`--base` and `--model`: the flags that outrank the settings file."""

import os
from dataclasses import replace
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.models.providers import PROVIDERS
from nightcrew.core.settings import ModelSettings, Settings
from nightcrew.core.settings.models import MainModel, ModelChoice, RoleSettings
from nightcrew.core.state.pins import Overrides
from nightcrew.core.state.run import Run
from nightcrew.core.validation import validate
from nightcrew.intake.settings_file import LoadedSettings, from_file

_SCRIPTED = "scripted:"
_SUIT_ANY_MODEL = {"effort", "max_output_tokens", "on_usage_limit"}


def overrides_of(base: str | None = None, model: str | None = None) -> Overrides:
    """With any path made absolute, so that a reload finds it from another folder."""
    given = validate(Overrides, {"base": base, "model": model}, "The command line")
    if model and (model.startswith(_SCRIPTED) or _is_file(model)):
        prefix = _SCRIPTED * model.startswith(_SCRIPTED)
        path = model.removeprefix(prefix)
        return given.but(model=prefix + (path and os.path.abspath(path)))  # noqa: PTH100 - a link is not followed.
    return given


def with_overrides(loaded: LoadedSettings, overrides: Overrides) -> LoadedSettings:
    settings = loaded.settings.but(base=overrides.base) if overrides.base else loaded.settings
    settings = with_model(settings, overrides.model) if overrides.model else settings
    return replace(loaded, settings=settings, overrides=overrides)


def check_same_overrides(run: Run, given: Overrides) -> None:
    pins, coder = run.pins, run.pins.models["coder"][0].name
    for flag, asked, held in (
        ("--base", given.base, (pins.base,)),
        ("--model", given.model, (coder, pins.overrides.model)),
    ):
        if asked and asked not in held:
            raise BadInput(
                f"Run {run.id} exists, with {held[0]} and not {asked}. Leave out {flag} to "
                "continue it, or give another --id to start a new run."
            )


def with_model(settings: Settings, model: str) -> Settings:
    """The coder gets this model, and so does each role that has none of its own.

    The other roles and the fallback are filled in from the old `[model]` first, or they would lose
    its server, and send their keys to the new one's.
    """
    if _is_file(model):
        theirs = from_file(Path(model)).settings
        settings = settings.but(model=theirs.model, roles=theirs.roles)
        validate(Settings, settings.model_dump(mode="json"), f"--model {model}")
        return settings
    old, roles = settings.model, settings.roles
    main = _given(validate(MainModel, {"name": model}, "--model").over(old))
    if old.fallback and (fallback := old.fallback.over(old)).name != model:
        main["fallback"] = _given(fallback)
    subscribed = PROVIDERS[model.partition(":")[0]].subscription
    if (
        old.on_usage_limit
        and subscribed
        and (old.on_usage_limit != "fallback" or "fallback" in main)
    ):
        main["on_usage_limit"] = old.on_usage_limit
    own = {
        role: RoleSettings(model=ModelChoice.model_validate(given | _given(table.model.over(old))))
        for role, table in roles
        if table and (given := _given(table.model)).keys() - _SUIT_ANY_MODEL
    }
    if roles.coder != RoleSettings():
        own["coder"] = RoleSettings()
    settings = settings.but(model=MainModel.model_validate(main))
    return settings.but(roles=roles.model_copy(update=own)) if own else settings


def _given(model: ModelSettings) -> dict[str, object]:
    return model.model_dump(exclude_none=True)


def _is_file(model: str) -> bool:
    return model.endswith((".toml", ".json")) and not model.startswith(_SCRIPTED)
