"""Reading a schedule's settings and backlog, which each of its runs does again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

from nightcrew.core.schedules.schedule import Schedule
from nightcrew.core.settings import Settings
from nightcrew.core.state.pins import Backlog, Pins
from nightcrew.intake import forge_checks
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.backlog.task_files import read_listing
from nightcrew.intake.settings_file import LoadedSettings, from_file


def read_settings(schedule: Schedule) -> LoadedSettings:
    loaded = from_file(Path(schedule.config), zone=ZoneInfo(schedule.zone))
    settings = loaded.settings
    return replace(loaded, settings=settings.but(base=settings.base or schedule.base))


def read_backlog(
    loaded: LoadedSettings,
    backlog: Backlog | None,
    variables: Mapping[str, str],
    warn: Callable[[str], None],
) -> LoadedSettings:
    """Unlike that of `nightcrew run`, a schedule's backlog may be empty."""
    if backlog is None:
        return loaded
    if backlog.labels and not _is_any_labelled(loaded.settings, backlog, variables):
        warn(f"No open issue is labelled {' and '.join(backlog.labels)} now.")
        backlog = backlog.but(labels=())
    if backlog.labels or (backlog.file and read_listing(Path(backlog.file)).tasks):
        return with_backlog(loaded, backlog, variables, warn)
    return loaded.with_tasks(())


def _is_any_labelled(settings: Settings, backlog: Backlog, variables: Mapping[str, str]) -> bool:
    from nightcrew.forge.registry import INTERACTIVE, open_forge

    settings = forge_checks.with_repository(settings, variables)
    with open_forge(settings.forge, variables, INTERACTIVE) as forge:
        return any(forge.labelled(backlog.labels))


def with_secrets_named(schedule: Schedule, pins: Pins) -> Schedule:
    """Notes which variables the embedded service must hold for the schedule."""
    settings, labels = pins.settings, schedule.backlog and schedule.backlog.labels
    names = pins.variables | ({settings.forge.token_env} if labels else set())
    urls_env = settings.notify.urls_env if settings.notify else None
    needs = {model.api_key_env for model in pins.all_models if model.needs_key} | {urls_env}
    needs |= {settings.forge.token_env} if settings.deliver == "pull-request" else set()
    return schedule.but(
        variables=tuple(sorted(names)), needs=tuple(sorted(filter(None, needs))), urls_env=urls_env
    )
