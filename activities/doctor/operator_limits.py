"""Holding `doctor` to the operator's limits. It journals nothing, yet runs commands and pays."""

import asyncio
from typing import Any

from temporalio.worker import ExecuteActivityInput

from activities.doctor.machine import check_machine
from activities.doctor.model import check_model
from activities.runtime.middleware import Proceed
from activities.runtime.operator_limits import daily_limit, limits, refusal_of
from activities.runtime.this_worker import this_worker
from nightcrew.core.limits.rates import Hold
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.prices import worst_case
from nightcrew.core.state.pins import Model
from nightcrew.doctor.findings import DoctorInput, Findings, failed, found
from nightcrew.journal.daily_limit import check_daily_limit, utc_day

_MOST_INPUT = 10_000  # Tokens. The trial's request is the coder's tools and one line.
_FIX = "Change the settings, or ask whoever runs the worker."


async def limit_doctor(input: ExecuteActivityInput, proceed: Proceed) -> Any:
    if not (limits() and isinstance(doctor := input.args[0], DoctorInput)):
        return await proceed()
    if refused := await asyncio.to_thread(refusal_of, doctor.id, doctor.pins):
        first = input.fn is check_machine
        return found(failed("worker", f"{refused}.", _FIX)) if first else found()
    return await (_pay_for(proceed, input.args[1]) if input.fn is check_model else proceed())


async def _pay_for(check: Proceed, model: Model) -> Findings:
    """The worst case is charged first, so it stands if the call never reports."""
    worst = await asyncio.to_thread(worst_case, model, _MOST_INPUT)
    day, over = await asyncio.to_thread(_charge, worst)
    if over:
        return found(failed("model", over, "Try again later."))
    findings: Findings = await check()
    await asyncio.to_thread(_refund, day, worst.usd - findings.spent.usd)
    return findings


def _charge(worst: Spend) -> tuple[str, str | None]:
    with this_worker().journal.write() as tx:
        if not (over := check_daily_limit(tx.ledger, tx.now, daily_limit(), worst)):
            tx.ledger.charge_day(utc_day(tx.now), Spend(usd=worst.usd))
        return utc_day(tx.now), over.detail if isinstance(over, Hold) else over


def _refund(day: str, usd: float) -> None:
    with this_worker().journal.write() as tx:
        tx.ledger.charge_day(day, Spend(usd=-usd))
