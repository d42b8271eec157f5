"""`doctor`'s check of the MCP servers. Their tools are listed, and none is called."""

import asyncio
import threading
from contextlib import suppress

from temporalio import activity

from activities.runtime.this_worker import this_worker
from activities.tools.mcp_tools import connection, definition_of
from nightcrew.core.errors import Unanswered
from nightcrew.core.models.messages import ToolDefinition
from nightcrew.core.state.pins import Model
from nightcrew.core.text import count, one_line
from nightcrew.core.tools.mcp import MAX_TOOLS, listing_problem
from nightcrew.doctor.findings import Check, DoctorInput, Findings, failed, found, passed, warning
from nightcrew.workspace.secrets import secrets_of


@activity.defn(name="check_mcp")
async def check_mcp(doctor: DoctorInput, name: str) -> Findings:
    cancel = threading.Event()
    try:
        return found(await asyncio.to_thread(_check, doctor, name, cancel))
    finally:
        cancel.set()


async def mcp_tools(doctor: DoctorInput, model: Model) -> list[ToolDefinition]:
    """Those that the model will be offered, since its provider may refuse one's schema."""
    cancel = threading.Event()
    try:
        return await asyncio.to_thread(_tools_for, doctor, model, cancel)
    finally:
        cancel.set()


def _tools_for(doctor: DoctorInput, model: Model, cancel: threading.Event) -> list[ToolDefinition]:
    pins, variables = doctor.pins, this_worker().variables(doctor.id)
    roles = {role for role, its in pins.models.items() if model.name in (m.name for m in its)}
    tools: list[ToolDefinition] = []
    for name, server in pins.settings.mcp.items():
        if roles & set(server.roles):
            with suppress(Unanswered):  # `check_mcp` reports it.
                opened = connection(pins, server, variables, pins.settings.timeouts.command, cancel)
                found, redact = opened.list_tools(MAX_TOOLS), secrets_of(pins, variables).redact
                tools += (definition_of(name, tool, redact) for tool in found[:MAX_TOOLS])
    return tools


def _check(doctor: DoctorInput, name: str, cancel: threading.Event) -> Check:
    pins, variables = doctor.pins, this_worker().variables(doctor.id)
    server, limit = pins.settings.mcp[name], pins.settings.timeouts.command
    try:
        tools = connection(pins, server, variables, limit, cancel).list_tools(MAX_TOOLS)
    except Unanswered as error:
        why = one_line(secrets_of(pins, variables).redact(str(error)), 500).rstrip(".")
        return failed(
            "mcp", f"{name} did not answer: {why}.", f"Start it, or correct [mcp.{name}]."
        )
    if short := listing_problem(name, server, [tool.name for tool in tools]):
        return warning("mcp", short, f"It has: {one_line(', '.join(t.name for t in tools), 500)}")
    gated = len(tools) - len(set(server.read_only))
    return passed("mcp", f"{name} has {count(len(tools), 'tool')}, {gated} of them gated.")
