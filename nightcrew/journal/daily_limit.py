"""The operator's limit on what all runs together spend in a day. No top-up raises it."""

from datetime import UTC, datetime

from nightcrew.core.limits.rates import POLL, Hold
from nightcrew.core.limits.spend import ROUNDING, Spend, format_usd
from nightcrew.journal.ledger import Ledger


def utc_day(now: float) -> str:
    """The ledger's name for this limit's day. A run's own day follows its own time zone."""
    return f"{datetime.fromtimestamp(now, UTC).date()} UTC"


def check_daily_limit(
    ledger: Ledger, now: float, usd: float | None, worst: Spend
) -> str | Hold | None:
    """Why the call cannot be made today, or a wait if only calls in flight are in its way."""
    if usd is None or not worst.usd:
        return None
    spent = ledger.day(utc_day(now)).usd
    if spent + worst.usd > usd + ROUNDING:
        return (
            f"The worker's limits allow {format_usd(usd)} a day (limit `usd_per_day`). "
            f"{format_usd(spent)} is spent, and the next call may take up to "
            f"{format_usd(worst.usd)}. No top-up raises it, and the day ends at 00:00 UTC."
        )
    if spent + sum(call.usd for call in ledger.reservations()) + worst.usd > usd + ROUNDING:
        detail = "Waiting for calls in flight, which hold the rest of the worker's `usd_per_day`."
        return Hold("budget", detail, POLL)
    return None
