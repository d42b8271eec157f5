"""What admission shares across runs and workers: calls in flight, breakers and the like."""

from dataclasses import dataclass

from sqlalchemy import (
    BigInteger,
    Connection,
    Executable,
    bindparam,
    cast,
    delete,
    func,
    insert,
    select,
    update,
)

from nightcrew.core.limits.breaker import Breaker
from nightcrew.core.limits.rates import WINDOW, Traffic
from nightcrew.core.limits.spend import Spend
from nightcrew.core.limits.usage_limits import UsageLimit
from nightcrew.core.values import Value
from nightcrew.journal.db.schema import breakers, calls, days

LEASE = 20.0
"""How long a reservation outlives the last sign of life from its attempt."""

# These run at every step, and building a statement takes longer than running it.
_OF_CALL = (calls.c.run == bindparam("of_run")) & (calls.c.task == bindparam("of_task"))
_UPDATE_OPEN_CALLS = update(calls).where(calls.c.ended.is_(None))
_UPDATE_CALL = _UPDATE_OPEN_CALLS.where(_OF_CALL)
_OPEN_CALLS = select(*(c for c in calls.c if c.name != "ended")).where(calls.c.ended.is_(None))
_OPEN_CALL = _OPEN_CALLS.where(_OF_CALL)
_EXPIRED_CALLS = _OPEN_CALLS.where(calls.c.lease < bindparam("now"))
_RESERVE = insert(calls)
_FORGET_CALLS = delete(calls).where(calls.c.ended <= bindparam("before"))
_TRAFFIC = select(
    func.count() - func.count(calls.c.ended),
    func.count(),
    cast(func.coalesce(func.sum(calls.c.tokens), 0), BigInteger),
    func.min(calls.c.ended),
).where(calls.c.endpoint == bindparam("endpoint"))
_DAY = select(days.c.spend).where(days.c.day == bindparam("of_day"))
_UPDATE_DAY = update(days).where(days.c.day == bindparam("of_day"))
_BREAKER = select(breakers.c.state).where(breakers.c.circuit == bindparam("circuit"))
_NOTHING = Spend()


@dataclass(frozen=True)
class Reservation:
    """A model call in flight, and the most that it can cost."""

    run: str
    task: str
    attempt: int
    role: str
    endpoint: str
    circuit: str
    admitted: float
    lease: float
    tokens: int
    usd: float

    @property
    def name(self) -> str:
        return f"{self.run} {self.task} {self.attempt}"


class Ledger:
    def __init__(self, connection: Connection, now: float) -> None:
        self._connection = connection
        self._now = now

    def reservations(self) -> list[Reservation]:
        return self._calls(_OPEN_CALLS)

    def expired_reservations(self) -> list[Reservation]:
        return self._calls(_EXPIRED_CALLS, now=self._now)

    def reservation(self, run: str, task: str) -> Reservation | None:
        return next(iter(self._calls(_OPEN_CALL, of_run=run, of_task=task)), None)

    def _calls(self, query: Executable, **values: object) -> list[Reservation]:
        return [Reservation(*row) for row in self._connection.execute(query, values).all()]

    def reserve(self, reservation: Reservation) -> None:
        self._connection.execute(_RESERVE, vars(reservation))

    def renew(self, run: str, task: str) -> None:
        row = {"of_run": run, "of_task": task, "lease": self._now + LEASE}
        self._connection.execute(_UPDATE_CALL, row)

    def renew_all(self) -> None:
        self._connection.execute(_UPDATE_OPEN_CALLS, {"lease": self._now + LEASE})

    def settle(self, run: str, task: str, spend: Spend) -> None:
        row = {"of_run": run, "of_task": task, "tokens": spend.tokens, "usd": spend.usd}
        self._connection.execute(_UPDATE_CALL, row | {"ended": self._now})

    def traffic(self, endpoint: str) -> Traffic:
        self._connection.execute(_FORGET_CALLS, {"before": self._now - WINDOW})
        return Traffic(*self._connection.execute(_TRAFFIC, {"endpoint": endpoint}).one())

    def day(self, day: str) -> Spend:
        stored = self._connection.scalar(_DAY, {"of_day": day})
        return _NOTHING if stored is None else Spend.model_validate_json(stored)

    def charge_day(self, day: str, spend: Spend) -> None:
        if spend == _NOTHING:
            return
        total = (self.day(day) + spend).model_dump_json(exclude_defaults=True)
        if not self._connection.execute(_UPDATE_DAY, {"of_day": day, "spend": total}).rowcount:
            self._connection.execute(insert(days), {"day": day, "spend": total})

    def breaker(self, circuit: str) -> Breaker:
        return Breaker.model_validate_json(self._state(circuit))

    def set_breaker(self, circuit: str, breaker: Breaker) -> None:
        self._set_state(circuit, breaker)

    def usage_limit(self, model: str) -> UsageLimit:
        """By model, since a plan may limit one of them alone."""
        return UsageLimit.model_validate_json(self._state(f"usage of {model}"))

    def set_usage_limit(self, model: str, limit: UsageLimit) -> None:
        self._set_state(f"usage of {model}", limit)

    def _state(self, circuit: str) -> str:
        return self._connection.scalar(_BREAKER, {"circuit": circuit}) or "{}"

    def _set_state(self, circuit: str, state: Value) -> None:
        self._connection.execute(delete(breakers).where(breakers.c.circuit == circuit))
        row = {"circuit": circuit, "state": state.model_dump_json()}
        self._connection.execute(insert(breakers), row)
