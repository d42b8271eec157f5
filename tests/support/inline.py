"""The real commands, workflows and activities, all in the test's process, with no Temporal server.

Git, the sandbox and the journal are real. The few functions of Temporal's SDK that the workflows
call are given plain asyncio bodies, so there is no history, retry or timeout. A test of those, or
of a process that dies, belongs in tests/e2e or tests/workflows.
"""

import asyncio
import io
import os
import subprocess
import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from functools import cache
from types import SimpleNamespace
from unittest.mock import AsyncMock, patch

from temporalio import workflow
from temporalio.client import WorkflowExecutionStatus
from temporalio.contrib.pydantic import pydantic_data_converter

from activities.runtime.this_worker import this_worker
from nightcrew.cli import main
from nightcrew.cli.commands.rewind import replay
from nightcrew.core.approvals.commands import WAKE
from nightcrew.service.client import Temporal
from nightcrew.service.embedded import control
from nightcrew.service.search_attributes import Search
from tests.support import launcher
from tests.support.cli import Cli, wait_for
from workflows.effect import Effect
from workflows.run import Run
from workflows.task import Task

_POLL = 0.02
_info = ContextVar("info")


@cache
def _loop():
    """One for all tests, since the providers keep their connections, as they do in a worker."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(100))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _on_loop(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()


class _Execution(workflow.ChildWorkflowHandle):
    """A workflow at work. It is also the handle that its parent holds."""

    def __init__(self, kind, id, *arguments):
        info = SimpleNamespace(
            workflow_id=id,
            run_id=uuid.uuid4().hex,
            task_queue=InlineWorker.queue,
            parent=None,
            get_current_history_length=lambda: 0,
            is_continue_as_new_suggested=lambda: False,
        )
        token = _info.set(info)
        self.instance = kind()
        super().__init__(self.instance.run(*arguments))
        _info.reset(token)

    async def signal(self, handler):
        handler(self.instance)


class InlineWorker:
    """Is the SDK to the workflows, and `Temporal` to the commands."""

    ui, queue = None, "inline"

    def __init__(self):
        self._runs, self._busy, self._conditions, self._errors = {}, 0, [], []

    def patches(self):
        sdk = {
            "execute_activity": self._execute_activity,
            "start_child_workflow": self._start_child_workflow,
            "wait_condition": self._wait_condition,
            "sleep": lambda seconds, summary=None: asyncio.sleep(seconds),
            "info": _info.get,
            "uuid4": uuid.uuid4,
            "memo_value": lambda key, default, type_hint: default,
            "patched": lambda id: True,
            "all_handlers_finished": lambda: True,
            "set_current_details": lambda details: None,
        }

        async def connect(home):
            return self

        yield patch.multiple(workflow, **sdk)
        yield patch("temporalio.activity.client", lambda: None)
        yield patch.object(Search, "is_possible", AsyncMock(return_value=False))
        yield patch.object(Temporal, "connect", connect)
        yield patch.object(control, "begin_starting", lambda home: None)
        yield patch.object(replay, "module_command", launcher.module_command)

    # What the commands call.

    async def wake(self, run, journal=None):
        async def signal_with_start():
            if run not in self._runs or self._runs[run].done():
                self._runs[run] = self._start(Run, run)
            self._runs[run].instance.signal(WAKE, ())

        _on_loop(signal_with_start())

    async def state_of(self, run):
        assert not self._errors, "".join(traceback.format_exception(self._errors[0]))
        done = self._runs[run].done()
        return WorkflowExecutionStatus.COMPLETED if done else WorkflowExecutionStatus.RUNNING

    async def has_worker(self):
        return True

    # What the workflows call.

    async def _execute_activity(self, activity, *, args, **_):
        self._busy += 1
        try:
            result = await activity(*args)
        finally:
            self._busy -= 1
        pydantic_data_converter.payload_converter.to_payloads([*args, result])  # It must not fail.
        return result

    async def _start_child_workflow(self, type, argument, *, id, **_):
        return self._start({"Task": Task, "Effect": Effect}[type], id, argument)

    async def _wait_condition(self, condition, *, timeout=None):
        self._conditions.append(condition)
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await asyncio.sleep(_POLL)
        finally:
            self._conditions.remove(condition)

    def _start(self, kind, id, *arguments):
        def note_error(execution):
            if not execution.cancelled() and execution.exception():
                self._errors.append(execution.exception())

        execution = _Execution(kind, id, *arguments)
        execution.add_done_callback(note_error)
        return execution

    # What the tests call.

    def settle(self):
        """Wait until no workflow has anything to do. A run ends in the journal a little earlier."""

        async def is_settled():
            return not self._busy and not any(condition() for condition in self._conditions)

        wait_for(lambda: _on_loop(is_settled()) and _on_loop(is_settled()))

    def stop(self):
        """End every workflow, and fail if one of them, or an activity, has raised."""

        async def cancel_all():
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others)

        _on_loop(cancel_all())
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]


class InlineCli(Cli):
    """The commands and the worker share this process's environment, so `env` stays set."""

    def __init__(self, home):
        super().__init__(home)
        self.worker = InlineWorker()

    def launch(self, args, cwd, env):
        os.environ.update(env)
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "12")
        with ExitStack() as stack:
            stack.enter_context(patch.object(sys, "argv", ["nightcrew", *args]))
            stack.enter_context(patch("gc.freeze", lambda: None))  # It is for a process that ends.
            for setting in (chdir(cwd), redirect_stdout(out), redirect_stderr(err)):
                stack.enter_context(setting)
            try:
                code = main()
            except SystemExit as exit:
                code = exit.code
        printed = (stream.buffer.getvalue().decode() for stream in (out, err))
        return subprocess.CompletedProcess(args, code or 0, *printed)

    def settle(self):
        self.worker.settle()


@contextmanager
def inline_cli(home):
    cli = InlineCli(home)
    with ExitStack() as stack:
        for change in (patch.dict(os.environ, cli.env, clear=True), *cli.worker.patches()):
            stack.enter_context(change)
        this_worker.cache_clear()
        stack.callback(this_worker.cache_clear)
        stack.callback(lambda: this_worker().journal.close())
        stack.callback(cli.worker.stop)
        yield cli
