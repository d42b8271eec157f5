"""The steps that use MCP servers: listing their tools, and calling one, behind the breaker."""

import json
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import TypeAdapter
from temporalio import activity

from activities.runtime.context import context
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from nightcrew.core.errors import Unanswered
from nightcrew.core.limits.breaker import Signal
from nightcrew.core.models.messages import ToolDefinition
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.settings import McpServer
from nightcrew.core.state.events import Connected, ToolAsked, ToolSent
from nightcrew.core.state.evidence import RemoteCall, Toolkit
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, encodable, one_line
from nightcrew.core.tools.mcp import (
    MOST_TOOLS,
    RemoteTool,
    offered_name,
    runs_free,
    servers_for,
    shortcoming,
    unlisted,
)
from nightcrew.core.values import digest
from nightcrew.journal.attempts import Done

if TYPE_CHECKING:
    from activities.tools.mcp_client import Connection

T = TypeVar("T")
_LISTING = TypeAdapter(list[RemoteTool])


class Deferred(Exception):
    """The call has no result yet, and this is what came of its step."""

    def __init__(self, outcome: Done | Failure) -> None:
        self.outcome = outcome


@activity.defn(name="connect")
async def list_mcp_tools(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_connect))


def _connect(ctx: StepContext) -> Done:
    toolkits = {name: _toolkit(ctx, name) for name in unlisted(ctx.run, ctx.task)}
    return Done(Connected(task=ctx.task.id, toolkits=toolkits))


def _toolkit(ctx: StepContext, name: str) -> Toolkit:
    try:
        found = _through_breaker(ctx, name, lambda server: server.list_tools(MOST_TOOLS))
    except Unanswered as error:
        return Toolkit(trouble=f"{down(ctx, name, error)} The task had none of its tools.")
    tools = {
        tool.name: RemoteTool(
            server=name,
            name=encodable(tool.name),
            definition=ToolDefinition(
                name=offered_name(name, encodable(tool.name)),
                description=clip(encodable(ctx.redact(tool.description or "")), 2_000),
                parameters={"properties": {}, **tool.input_schema},
            ),
        )
        for tool in found[:MOST_TOOLS]
    }
    trouble = shortcoming(name, ctx.run.settings.mcp[name], [tool.name for tool in found])
    return Toolkit(tools=ctx.keep(_LISTING.dump_json(list(tools.values()))), trouble=trouble)


def remote_tools(run: Run, task: Task) -> dict[str, RemoteTool]:
    """Those of the agent whose turn it is, by the name under which it is offered them."""
    kits = (task.agents.toolkits.get(name) for name in servers_for(run, task.role))
    blobs = (context().journal.blob(kit.tools) for kit in kits if kit and kit.tools)
    tools = (tool for blob in blobs for tool in _LISTING.validate_json(blob))
    return {t.definition.name: t for t in tools if task.role != "subagent" or runs_free(run, t)}


def call_remote(
    ctx: StepContext, tool: RemoteTool, arguments: dict[str, object], limit: float
) -> str:
    """Raises `Unanswered` only if the call is known to have changed nothing."""
    leave, sent = ctx.task.agents.tool_approval, False
    if leave is None and not runs_free(ctx.run, tool):
        shown = ctx.keep(encodable(json.dumps(arguments, indent=2, ensure_ascii=False)))
        call = RemoteCall(server=tool.server, tool=one_line(tool.name), arguments=shown)
        raise Deferred(Done(ToolAsked(task=ctx.task.id, call=call)))

    def sending() -> None:
        nonlocal sent
        if leave:
            ctx.record_sending(ToolSent(task=ctx.task.id))
            sent = True

    try:
        return _through_breaker(
            ctx, tool.server, lambda server: server.call(tool.name, arguments, sending), limit
        )
    except Unanswered as error:
        if sent:
            raise Deferred(Failure(fault="cut", error=down(ctx, tool.server, error))) from None
        raise


def down(ctx: StepContext, server: str, error: Unanswered) -> str:
    why = one_line(ctx.redact(str(error)), 300).rstrip(".")
    return f"The MCP server {server} did not answer: {why}."


def connection(
    pins: Pins,
    server: McpServer,
    variables: Mapping[str, str],
    limit: float,
    cancel: threading.Event,
) -> "Connection":
    try:
        from activities.tools.mcp_client import Connection
    except ImportError:
        raise Unanswered("the worker lacks nightcrew's `mcp` extra") from None
    folder = Path(pins.source).parent if pins.source else None
    return Connection(
        server, variables, folder if folder and folder.is_dir() else None, limit, cancel
    )


def _through_breaker(
    ctx: StepContext, name: str, work: "Callable[[Connection], T]", limit: float | None = None
) -> T:
    """A task does not wait for a server as it does for its model: it goes on without."""
    variables, settings, journal = ctx.variables, ctx.run.settings, context().journal
    server, limit = settings.mcp[name], limit or settings.timeouts.command
    opened = connection(ctx.run.pins, server, variables, limit, ctx.cancel)
    circuit = f"mcp {digest(server.url or (server.command, ctx.run.pins.source), server.variables)}"
    with journal.write() as tx:
        breaker, admitted = tx.ledger.breaker(circuit), tx.now
        if breaker.wait(admitted):
            raise Unanswered("it has been failing, and its circuit breaker is open")
        if probing := breaker.is_open:  # The probe has no lease to lose, so its turn runs out.
            tx.ledger.set_breaker(circuit, breaker.but(open_until=admitted + limit))
    signal: Signal = "unknown"
    try:
        result = work(opened)
        signal = "answered"
        return result
    except Unanswered:
        signal = "outage"
        raise
    finally:
        with journal.write() as tx:
            stored = tx.ledger.breaker(circuit)
            breaker = stored.admitting("this") if probing else stored
            after = breaker.after("this", admitted, signal, tx.now, settings.retry)
            if after != stored:
                tx.ledger.set_breaker(circuit, after)
