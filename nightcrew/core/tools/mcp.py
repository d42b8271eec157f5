"""Tools on MCP servers: which an agent has, and the gate before one that may change something.

pending --approve-> approved --it is sent--> sent --its result is journalled--> (none)
   |                    ^                      |
   | reject             '--- it did not -------+ cut off: a person says whether it happened
   v                         happen            v
declined <------------- reject --final --- happened
"""

import re

from nightcrew.core.approvals.requests import block, new_request
from nightcrew.core.models.messages import ToolDefinition
from nightcrew.core.settings import McpServer
from nightcrew.core.state.events import Event
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed
from nightcrew.core.values import Role, Value, digest

MAX_TOOLS = 100
_LONGEST_NAME = 64  # That of the strictest provider.


class RemoteTool(Value):
    server: str
    name: str
    """The server's own name for it."""
    definition: ToolDefinition


def offered_name(server: str, tool: str) -> str:
    name = f"{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    fits = plain == name and len(name) <= _LONGEST_NAME
    return name if fits else f"{plain[: _LONGEST_NAME - 7]}_{digest(name, length=6)}"


def listing_problem(name: str, server: McpServer, tools: list[str]) -> str | None:
    if len(tools) > MAX_TOOLS:
        return f"Only the first {MAX_TOOLS} tools of the MCP server {name} are offered."
    if absent := [tool for tool in server.read_only if tool not in tools]:
        return f"The MCP server {name} has no tool {listed(absent)} (mcp.{name}.read_only)."
    return None


def servers_for(run: Run, role: Role) -> list[str]:
    return [name for name, server in run.settings.mcp.items() if role in server.roles]


def servers_to_list(run: Run, task: Task) -> list[str]:
    """The servers whose tools must be known before the conversation is opened."""
    due = [] if task.conversation.number else servers_for(run, task.role)
    return [name for name in due if name not in task.agents.toolkits]


def is_read_only(run: Run, tool: RemoteTool) -> bool:
    return tool.name in run.settings.mcp[tool.server].read_only


def request_tool_approval(run: Run, task: Task) -> list[Event]:
    approval = task.agents.tool_approval
    if not (approval and task.active and approval.stage in ("pending", "sent")):
        return []
    call, subject = approval.call, f"tool:{task.id}"
    what = f"{call.tool} on the MCP server {call.server}"
    if approval.stage == "pending":
        summary = f"Let the {task.role} of {task.spec.id} call {what}"
        request = new_request(run, "tool", task.id, subject, summary, call.arguments)
    else:
        summary = f"The call of {what} was cut off before its result. Did it happen?"
        request = new_request(run, "in-doubt", task.id, subject, summary, call.arguments)
    return block(run, task, request.but(call=call))


def result_from_decision(task: Task) -> str | None:
    """The result, where a person's decision leaves nothing to run. The server may be gone."""
    approval = task.agents.tool_approval
    if approval and approval.stage == "declined":
        return f"Not done: the maintainer declined this call. {approval.reason}"
    if approval and approval.stage == "happened":
        return "The call was cut off and its result is lost, but the maintainer says it happened."
    return None
