"""Reading the journal's table and calling Temporal directly, with none of nightcrew's code."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.exceptions import TemporalError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import HttpConnectProxyConfig

from nightcrew.chaos.evidence import Delivery, Json

T = TypeVar("T")
_EVENTS = "SELECT seq, t, kind, body FROM events WHERE run = ? AND seq > ? ORDER BY seq"


class Unreachable(Exception):
    """The journal or Temporal did not answer."""


def read_events(journal: str, run: str, after: int) -> list[Json]:
    read = _from_postgres if journal.startswith("postgresql:") else _from_sqlite
    rows = read(journal, (run, after))
    return [json.loads(body) | {"seq": seq, "t": t, "kind": kind} for seq, t, kind, body in rows]


def _from_sqlite(path: str, values: tuple[str, int]) -> list[Any]:
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=rw", uri=True)) as database:
            return database.execute(_EVENTS, values).fetchall()
    except sqlite3.OperationalError as error:
        raise Unreachable(f"the journal cannot be read: {error}") from None


def _from_postgres(url: str, values: tuple[str, int]) -> list[Any]:
    import psycopg

    def read() -> list[Any]:
        return list(_connection(url).execute(_EVENTS.replace("?", "%s"), values))

    with suppress(psycopg.OperationalError):
        return read()
    _connection.cache_clear()  # Postgres may have been restarted.
    try:
        return read()
    except psycopg.OperationalError as error:
        raise Unreachable(f"the journal cannot be read: {error}") from None


@cache
def _connection(url: str) -> Any:
    """It is kept, since each new one costs Postgres a process."""
    import psycopg

    # Left unsaid, these would come from the user's PG* variables.
    return psycopg.connect(
        url,
        hostaddr="127.0.0.1",
        sslmode="disable",
        options="",
        connect_timeout=10,
        autocommit=True,
    )


def signal(address: str, run: str, name: str, data: Json, seconds: float) -> None:
    _ask(address, lambda client: client.get_workflow_handle(run).signal(name, data), seconds)


def status(address: str, run: str, seconds: float) -> Json:
    return dict(_ask(address, lambda c: c.get_workflow_handle(run).query("status"), seconds))


def describe(address: str, run: str, seconds: float) -> None:
    _ask(address, lambda client: client.get_workflow_handle(run).describe(), seconds)


def result(address: str, run: str, seconds: float) -> Json:
    return dict(_ask(address, lambda c: c.get_workflow_handle(run).result(), seconds))


def deliveries(address: str, run: str, seconds: float) -> list[Delivery]:
    async def read(client: Client) -> list[Delivery]:
        latest = (await client.get_workflow_handle(run).describe()).run_id
        return [delivery async for delivery in _deliveries(client, run, latest)]

    return _ask(address, read, seconds)


async def _deliveries(client: Client, id: str, execution: str) -> AsyncIterator[Delivery]:
    """Those of this execution, of the ones that it continues, and of their children."""
    history = await client.get_workflow_handle(id, run_id=execution).fetch_history()
    started = history.events[0].workflow_execution_started_event_attributes
    related = [(id, started.continued_execution_run_id)]
    for event in history.events:
        child = event.child_workflow_execution_started_event_attributes.workflow_execution
        related.append((child.workflow_id, child.run_id))
    for other in (other for other in related if other[1]):
        async for delivery in _deliveries(client, *other):
            yield delivery
    for delivery in _steps(list(history.events)):
        yield delivery


def _steps(events: list[HistoryEvent]) -> list[Delivery]:
    begun = [event.activity_task_started_event_attributes for event in events]
    ended = [event.activity_task_completed_event_attributes for event in events]
    attempts = {start.scheduled_event_id: start.attempt for start in begun}
    plans = {end.scheduled_event_id: _first(end.result) for end in ended}
    inputs = {e.event_id: _first(e.activity_task_scheduled_event_attributes.input) for e in events}
    return [
        Delivery(step["task"], step["key"], attempts.get(id, 0), plans.get(id, {}).get("step"))
        for id, step in inputs.items()
        if {"task", "key", "does"} <= step.keys()
    ]


def _first(payloads: Payloads) -> Json:
    value = json.loads(payloads.payloads[0].data or "null") if payloads.payloads else None
    return value if isinstance(value, dict) else {}


@cache
def _quiet() -> Runtime:
    """The default one prints a warning for each connection through a proxy."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def _ask(address: str, question: Callable[[Client], Awaitable[T]], seconds: float) -> T:
    async def ask() -> T:
        async with asyncio.timeout(seconds):
            if address.startswith("unix:"):  # The SDK takes a unix socket only as a proxy.
                proxy = HttpConnectProxyConfig(unquote(address).replace("//", "", 1))
                client = await Client.connect(
                    "127.0.0.1:7233", http_connect_proxy_config=proxy, runtime=_quiet()
                )
                return await question(client)
            return await question(await Client.connect(address))

    try:
        return asyncio.run(ask())
    except (TemporalError, RuntimeError, TimeoutError) as error:
        raise Unreachable(f"Temporal did not answer: {error!r}") from None
