"""A schedule's settings, which each of its runs reads again, and the secrets that they name."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

from nightcrew.core.errors import BadInput
from nightcrew.core.schedules.schedule import Schedule
from nightcrew.core.state.pins import Pins
from nightcrew.intake import forge_checks
from nightcrew.intake.settings_file import LoadedSettings, from_file


def read_settings(schedule: Schedule) -> LoadedSettings:
    loaded = from_file(Path(schedule.config), zone=ZoneInfo(schedule.zone))
    settings = loaded.settings
    return replace(loaded, settings=settings.but(base=settings.base or schedule.base))


def with_tracker(
    loaded: LoadedSettings, watch: Schedule, variables: Mapping[str, str]
) -> LoadedSettings:
    """A watch's run records whose issues it has, whatever it delivers."""
    settings = forge_checks.with_repository(loaded.settings, variables)
    if not variables.get(token := settings.forge.token_env, "").strip():
        raise BadInput(f"A watch needs a token to ask who may write. Export {token}.")
    return replace(loaded, settings=settings.but(tasks=()), backlog=watch.backlog)


def with_secrets_named(schedule: Schedule, pins: Pins) -> Schedule:
    """Notes which variables the embedded service must hold for the schedule."""
    settings, labels = pins.settings, schedule.labels
    names = pins.variables | ({settings.forge.token_env} if labels else set())
    urls_env = settings.notify.urls_env if settings.notify else None
    needs = {urls_env, *(name for model in pins.all_models for name in model.required_variables)}
    needs |= {settings.forge.token_env} if labels or settings.deliver == "pull-request" else set()
    return schedule.but(
        variables=tuple(sorted(names)), needs=tuple(sorted(filter(None, needs))), urls_env=urls_env
    )
