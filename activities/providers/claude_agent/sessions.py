"""The Claude Code process of each conversation, which is kept from one turn to the next."""

import asyncio
import os
import re
import shlex
import sys
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
from pydantic_ai.models.claude_agent import ClaudeAgentModel
from pydantic_ai.providers.claude_agent import ClaudeAgentProvider

from activities.providers import CompletionRequest
from activities.providers.exchange import HOOKS
from activities.providers.streaming import profile_of
from nightcrew.host import claude_code
from nightcrew.host.files import try_lock
from nightcrew.host.home import Home

_POLL = 0.5
_SET_BY_THE_LIBRARY = re.compile(
    r"CLAUDE_CODE_(MAX_RETRIES|MAX_OUTPUT_TOKENS|PROMPT_CACHE_TTL|SKIP_PROMPT_HISTORY|ENTRYPOINT)"
    r"|CLAUDE_CODE_DISABLE_(NONESSENTIAL_TRAFFIC|ATTACHMENTS|CLAUDE_MDS|AUTO_MEMORY|\w+_FALLBACK)"
    r"|DISABLE_(TELEMETRY|AUTO_COMPACT|COMPACT)|MCP_TOOL_TIMEOUT|MAX_MCP_OUTPUT_TOKENS"
    r"|CLAUDE_AGENT_SDK_\w+"
)
"""Where the user has one of these too, the library's value has taken its place."""


class Session:
    """Only a cache: a new process is given the conversation from the journal."""

    def __init__(self, request: CompletionRequest) -> None:
        self._key, self._launcher = (request.conversation, request.model), _write_launcher()
        self.model = model_on(request, self._launcher)
        self._watching: asyncio.Task[None] | None = None

    @property
    def _alive(self) -> bool:
        if (free := try_lock(self._launcher)) is not None:
            os.close(free)
        return free is None

    def keep_while(self, goes_on: Callable[[], bool]) -> None:
        self._watching = asyncio.create_task(self._watch(goes_on))
        _idle[self._key] = self

    async def _watch(self, goes_on: Callable[[], bool]) -> None:
        try:
            while await asyncio.sleep(_POLL, True) and await asyncio.to_thread(goes_on):
                pass
        finally:
            if self._watching is asyncio.current_task():  # Otherwise a call has taken it.
                if _idle.get(self._key) is self:
                    del _idle[self._key]
                await self.close()

    def take(self) -> bool:
        """For a call. Returns whether its process is still there."""
        watching, self._watching = self._watching, None
        assert watching
        watching.cancel()
        return self._alive

    async def close(self) -> None:
        try:
            with suppress(Exception):  # It says that the process was killed.
                await self.model.__aexit__(None, None, None)
        finally:
            self._launcher.unlink(missing_ok=True)


_idle: dict[object, Session] = {}


@asynccontextmanager
async def session_for(request: CompletionRequest, *, fresh: bool) -> AsyncIterator[Session]:
    """It is closed afterwards, unless `keep_while` has been called."""
    session = _idle.pop((request.conversation, request.model), None)
    if session and (not session.take() or fresh):
        await session.close()
        session = None
    if session is None:
        session = Session(request)
        await session.model.__aenter__()
    try:
        yield session
    finally:
        if session not in _idle.values():
            await session.close()


def model_on(request: CompletionRequest, launcher: Path | None) -> ClaudeAgentModel:
    # The model is told of the folder in which the program runs, so that one reveals nothing.
    provider = ClaudeAgentProvider(cli_path=launcher, cwd="/")
    provider.client.max_retries = 0
    provider.client._client.event_hooks = HOOKS
    profile = profile_of(request.model)
    return ClaudeAgentModel(request.model.model, provider=provider, profile=profile)


def _write_launcher() -> Path:
    """The library hands the program this worker's whole environment, which the launcher thins."""
    folder = Home.from_environment().folder("claude-code")
    for old in folder.glob("[0-9]*.*"):
        if not psutil.pid_exists(int(old.stem)):
            old.unlink(missing_ok=True)
    withheld = [
        f"-u{name}"
        for name in os.environ
        if not (claude_code.is_inherited(name) or _SET_BY_THE_LIBRARY.fullmatch(name))
    ]
    launcher, guard = (
        folder / f"{os.getpid()}.{uuid.uuid4().hex}",
        Path(__file__).parent / "guard.py",
    )
    command = ["env", *withheld, sys.executable, "-I", "-S", str(guard), str(launcher)]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*command, claude_code.program()])} "$@"\n')
    launcher.chmod(0o700)
    return launcher
