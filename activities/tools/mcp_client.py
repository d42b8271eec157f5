"""One exchange with an MCP server, on a connection of its own, so that a crash loses no state."""

import asyncio
import os
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.oauth import BearerAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, TextContent, TextResourceContents, Tool

from nightcrew.core.durations import format_duration
from nightcrew.core.errors import Unanswered
from nightcrew.core.settings import McpServer
from nightcrew.core.text import decode_output, one_line
from nightcrew.host.files import Cancelled
from nightcrew.host.http_bodies import LARGEST_MESSAGE, Oversized, limit_body
from nightcrew.workspace.effect_shell import host_environment

T = TypeVar("T")
# The SDK makes it the leader of a process group, which ends with the server or with the worker.
# The relay ends the group once it has passed on all output, unless a stray child holds that open.
_WRAPPER = """
(while kill -0 $PPID; do sleep 0.2; done; kill -9 -- -$$) </dev/null >/dev/null 2>&1 &
{ bash -c -- "$0"; exec >&-; sleep 1; kill -9 -- -$$; } | { "$@"; kill -9 -- -$$; }
"""
_TIMEOUT = httpx2.Timeout(30, read=300)  # As the SDK's own client has.
_RELAY = [sys.executable, "-I", "-S", str(Path(__file__).with_name("mcp_relay.py"))]
_TOO_LARGE = str(Oversized("one message", LARGEST_MESSAGE))


@dataclass(frozen=True)
class Connection:
    server: McpServer
    variables: Mapping[str, str] = field(repr=False)
    folder: Path | None
    limit: float
    cancel: threading.Event

    def list_tools(self, enough: int) -> list[Tool]:
        async def pages(client: Client) -> list[Tool]:
            tools = list((page := await client.list_tools()).tools)
            while page.next_cursor and len(tools) <= enough:
                tools += (page := await client.list_tools(cursor=page.next_cursor)).tools
            return tools

        return self._run(pages)

    def call(self, tool: str, arguments: dict[str, object], before_send: Callable[[], None]) -> str:
        """`before_send` is called once the server is reached, and before the call leaves."""

        async def call(client: Client) -> str:
            before_send()
            try:
                result = await client.call_tool(tool, arguments)
            except MCPError as error:
                # The SDK gives an HTTP failure a code too, and after one of those nobody knows.
                refused = error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
                if not refused or isinstance(error, ConnectionClosedError):
                    raise
                return f"Error: {error}"
            text = "\n".join(map(_as_text, result.content)) or str(result.structured_content or "")
            return f"Error: {text}" if result.is_error else text

        return self._run(call)

    def _run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Raises `Unanswered`. An answer stands even if the connection then fails to close."""
        answers: list[T] = []

        async def exchange(client: Client) -> None:
            async with asyncio.timeout(self.limit), client:
                answers.append(await work(client))

        async def watch(client: Client) -> None:
            running = asyncio.create_task(exchange(client))
            while not (await asyncio.wait([running], timeout=0.2))[0]:
                if self.cancel.is_set():
                    raise Cancelled
            await running

        with tempfile.TemporaryFile("w+b") as errors:
            try:
                asyncio.run(watch(self._client(errors)))
            except Exception as error:
                if not answers:
                    raise self._explain(error, errors) from None
        return answers[0]

    def _client(self, errors: IO[bytes]) -> Client:
        server = self.server
        if unset := [name for name in server.variables if not self.variables.get(name)]:
            raise Unanswered(f"{unset[0]} is not set for the worker")
        secrets = {name: self.variables[name] for name in server.variables}
        if server.url:
            auth = BearerAuth(secrets[server.token_env].strip()) if server.token_env else None
            return Client(_over_http(server.url, auth), validate_tool_results=False)
        process = StdioServerParameters(
            command="bash",
            args=["-c", _WRAPPER, str(server.command), *_RELAY, str(LARGEST_MESSAGE), _TOO_LARGE],
            env=host_environment(self.variables) | secrets,
            cwd=self.folder,
        )
        log = open(errors.fileno(), "w", closefd=False)  # noqa: SIM115 - the file is `errors`.
        return Client(stdio_client(process, log), validate_tool_results=False)

    def _explain(self, error: BaseException, errors: IO[bytes]) -> BaseException:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Cancelled | Unanswered):
            return error
        if isinstance(error, TimeoutError):
            return Unanswered(f"it timed out after {format_duration(self.limit)}")
        errors.seek(max(errors.seek(0, os.SEEK_END) - 2_000, 0))
        last_line = decode_output(errors.read()).strip().rpartition("\n")[2]
        return Unanswered(one_line(last_line or str(error) or type(error).__name__, 2_000))


@asynccontextmanager
async def _over_http(url: str, auth: BearerAuth | None) -> AsyncIterator[Any]:
    async def limit(response: httpx2.Response) -> None:
        """The SDK limits each event of a stream, and nothing else."""
        events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        if not (events and response.is_success) or response.request.method == "DELETE":
            await limit_body(response)

    async with (
        httpx2.AsyncClient(auth=auth, timeout=_TIMEOUT, event_hooks={"response": [limit]}) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=LARGEST_MESSAGE
        ) as streams,
    ):
        yield streams


def _as_text(part: object) -> str:
    inner = getattr(part, "resource", part)
    if isinstance(inner, TextContent | TextResourceContents):
        return inner.text
    return f"[{getattr(inner, 'uri', 'Content')} of type {getattr(part, 'type', '?')}: not shown]"
