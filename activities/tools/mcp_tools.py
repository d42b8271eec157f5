"""The steps that use MCP servers: listing their tools, and calling one, behind the breaker."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter
from temporalio import activity

from activities.runtime.this_worker import this_worker
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.tools.context import ToolContext
from activities.tools.output import output_limit
from nightcrew.core.errors import BadInput, Unanswered
from nightcrew.core.limits.breaker import Signal
from nightcrew.core.models.messages import ToolDefinition
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.settings import McpServer
from nightcrew.core.state.events import Connected, TaskFlagged, ToolAsked, ToolSent
from nightcrew.core.state.evidence import RemoteCall, Toolkit
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, encodable, one_line
from nightcrew.core.tools.mcp import (
    MAX_TOOLS,
    RemoteTool,
    is_read_only,
    listing_problem,
    offered_name,
    servers_for,
    servers_to_list,
)
from nightcrew.core.tools.schemas import as_plain_object
from nightcrew.core.values import digest
from nightcrew.journal.attempts import Done

if TYPE_CHECKING:
    from mcp_types import Tool

    from activities.tools.mcp_client import Connection

_LISTING = TypeAdapter(list[RemoteTool])


@activity.defn(name="connect")
async def list_mcp_tools(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_list_tools))


def _list_tools(ctx: StepContext) -> Done:
    toolkits = {name: _toolkit(ctx, name) for name in servers_to_list(ctx.run, ctx.task)}
    return Done(Connected(task=ctx.task.id, toolkits=toolkits))


def _toolkit(ctx: StepContext, name: str) -> Toolkit:
    try:
        with _behind_breaker(ctx, name, ctx.run.settings.timeouts.command) as server:
            found = server.list_tools(MAX_TOOLS)
    except Unanswered as error:
        return Toolkit(trouble=f"{_no_answer(ctx, name, error)} The task had none of its tools.")
    tools = {
        tool.name: RemoteTool(
            server=name,
            name=encodable(tool.name),
            definition=definition_of(name, tool, ctx.redact),
        )
        for tool in found[:MAX_TOOLS]
    }
    trouble = listing_problem(name, ctx.run.settings.mcp[name], [tool.name for tool in found])
    return Toolkit(tools=ctx.keep(_LISTING.dump_json(list(tools.values()))), trouble=trouble)


def definition_of(server: str, tool: "Tool", redact: Callable[[str], str]) -> ToolDefinition:
    return ToolDefinition(
        name=offered_name(server, encodable(tool.name)),
        description=clip(encodable(redact(tool.description or "")), 2_000),
        parameters=as_plain_object(tool.input_schema),
    )


def remote_tools(run: Run, task: Task) -> dict[str, RemoteTool]:
    """Those of the agent whose turn it is, by the name under which it is offered them."""
    kits = (task.agents.toolkits.get(name) for name in servers_for(run, task.role))
    blobs = (this_worker().journal.blob(kit.tools) for kit in kits if kit and kit.tools)
    tools = (tool for blob in blobs for tool in _LISTING.validate_json(blob))
    return {t.definition.name: t for t in tools if task.role != "subagent" or is_read_only(run, t)}


def call_remote(
    ctx: ToolContext, tool: RemoteTool, arguments: dict[str, object]
) -> str | Done | Failure:
    """The result, or else the step's outcome: the call awaits approval, or may have been made."""
    step, task = ctx.step, ctx.task
    approval, sent = task.agents.tool_approval, False
    if approval is None and not is_read_only(ctx.run, tool):
        shown = step.keep(encodable(json.dumps(arguments, indent=2, ensure_ascii=False)))
        call = RemoteCall(server=tool.server, tool=one_line(tool.name), arguments=shown)
        return Done(ToolAsked(task=task.id, call=call))

    def before_send() -> None:
        nonlocal sent
        if approval:
            step.record_sending(ToolSent(task=task.id))
            sent = True

    limit = min(ctx.run.settings.timeouts.command, ctx.time_left)
    try:
        with _behind_breaker(step, tool.server, limit) as server:
            result = server.call(tool.name, arguments, before_send)
    except Unanswered as error:
        cause = _no_answer(step, tool.server, error)
        if sent:
            return Failure(fault="cut", error=cause)
        flag = f"A call of {one_line(tool.name)} on the MCP server {tool.server} got no answer."
        if flag not in task.flags:
            ctx.events.append(TaskFlagged(task=task.id, flag=flag))
        raise BadInput(f"{cause} Go on without it.") from None
    return clip(step.redact(result), output_limit(ctx)).strip() or "(no output)"


def _no_answer(ctx: StepContext, server: str, error: Unanswered) -> str:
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


@contextmanager
def _behind_breaker(ctx: StepContext, name: str, limit: float) -> "Iterator[Connection]":
    """A task does not wait for a server as it does for its model: it goes on without."""
    variables, settings, journal = ctx.variables, ctx.run.settings, this_worker().journal
    server = settings.mcp[name]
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
        yield opened
        signal = "answered"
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
