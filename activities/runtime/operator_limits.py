"""Holding every run to the operator's limits, however it came to be in the journal.

A run that asks for too much is stopped, as by the kill switch, until `resume --reload-config`.
The check is made in the transaction that begins a step, so a reload cannot slip past it.
"""

import logging
import os
from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path

from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import BadInput
from nightcrew.core.limits import operator as breaches
from nightcrew.core.limits.operator import WorkerLimits, refusal
from nightcrew.core.limits.resources import Amounts
from nightcrew.core.settings import EffectSettings, Settings
from nightcrew.core.state.events import RunStopped
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.validation import validate
from nightcrew.intake import forge_checks
from nightcrew.intake.documents import read_document
from nightcrew.journal.store import Transaction

_log = logging.getLogger(__name__)


@cache
def limits() -> WorkerLimits | None:
    if (path := os.environ.get("NIGHTCREW_LIMITS")) is None:
        return None
    if not path.strip():  # As from a variable that was not set, which must not lift the limits.
        raise BadInput("--limits (NIGHTCREW_LIMITS) is empty. Name a file, or leave it out.")
    return validate(WorkerLimits, read_document(Path(path)), path)


def daily_limit() -> float | None:
    return allowed.usd_per_day if (allowed := limits()) else None


def resource_limits() -> Amounts:
    return allowed.limits if (allowed := limits()) else {}


def may_reach(host: str) -> bool:
    allowed = limits()
    return not (allowed and any(breaches.in_hosts(allowed, [host])))


def refusal_of(id: str, pins: Pins, effects: Iterable[EffectSettings] = ()) -> str | None:
    if not (allowed := limits()):
        return None
    variables = [name for name, value in this_worker().variables(id).items() if value.strip()]
    asked = breaches.in_pins(allowed, pins, resolved, variables)
    return refusal(chain(asked, breaches.in_effects(allowed, effects)))


def stop_if_refused(tx: Transaction, id: str) -> Run:
    run = tx.run(id)
    planned = (effect.spec for effect in run.effects)  # They outlast a reload that drops them.
    if run.stopped or run.finished or not (reason := refusal_of(id, run.pins, planned)):
        return run
    _log.warning("Stopped run %s. %s.", id, reason)
    return tx.append(id, [RunStopped(reason=reason)])


def checked_run(id: str) -> Run:
    """The run as it stands, and stopped if the limits refuse it."""
    if limits() is None:
        return this_worker().journal.run(id)
    with this_worker().journal.write() as tx:
        return stop_if_refused(tx, id)


def check_repository(repo: str) -> None:
    if allowed := limits():
        _refuse(refusal(breaches.in_repository(allowed, repo, resolved)))


def check_settings(id: str, settings: Settings, *, reads_issues: bool = False) -> None:
    """Call this before the worker reads or reaches anything that the settings name."""
    if allowed := limits():
        asked = breaches.in_settings(allowed, settings, resolved)
        _refuse(refusal(chain(asked, breaches.in_scripts(allowed, settings, resolved))))
        if reads_issues or settings.deliver == "pull-request":
            settings = forge_checks.with_repository(settings, this_worker().variables(id))
            _refuse(refusal(breaches.in_forge(allowed, settings)))


def check_pins(id: str, pins: Pins) -> None:
    _refuse(refusal_of(id, pins))


def _refuse(reason: str | None) -> None:
    if reason:
        raise BadInput(f"{reason}.")


def resolved(location: str) -> str:
    return os.path.realpath(location) if location.startswith("/") else location
