"""A schedule's settings and backlog, as they stand tonight."""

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
    written = from_file(Path(schedule.config), zone=ZoneInfo(schedule.zone))
    settings = written.settings
    return replace(written, settings=settings.but(base=settings.base or schedule.base))


def read_backlog(
    written: LoadedSettings,
    backlog: Backlog | None,
    variables: Mapping[str, str],
    remark: Callable[[str], None],
) -> LoadedSettings:
    """Unlike a run's, a night's backlog may be empty."""
    if backlog is None:
        return written
    if backlog.labels and not _is_any_labelled(written.settings, backlog, variables):
        remark(f"No open issue is labelled {' and '.join(backlog.labels)} now.")
        backlog = backlog.but(labels=())
    if backlog.labels or (backlog.file and read_listing(Path(backlog.file)).tasks):
        return with_backlog(written, backlog, variables, remark)
    return replace(written, settings=written.settings.but(tasks=()))


def _is_any_labelled(settings: Settings, backlog: Backlog, variables: Mapping[str, str]) -> bool:
    from nightcrew.forge.registry import INTERACTIVE, open_forge

    settings = forge_checks.with_repository(settings, variables)
    with open_forge(settings.forge, variables, INTERACTIVE) as forge:
        return any(forge.labelled(backlog.labels))


def with_secrets_named(schedule: Schedule, pins: Pins) -> Schedule:
    settings, labels = pins.settings, schedule.backlog and schedule.backlog.labels
    names = pins.variables | ({settings.forge.token_env} if labels else set())
    urls_env = settings.notify.urls_env if settings.notify else None
    needs = {model.api_key_env for model in pins.all_models if model.needs_key} | {urls_env}
    needs |= {settings.forge.token_env} if settings.deliver == "pull-request" else set()
    return schedule.but(
        variables=tuple(sorted(names)), needs=tuple(sorted(filter(None, needs))), urls_env=urls_env
    )
