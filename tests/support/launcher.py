"""Runs commands and workers in forks of a process that has done their imports already.

A command would spend a second importing, and a worker four. A fork is still a process of its own,
with its own environment, folder and exit code. Tests that care how a command starts, or that send
it signals, run the installed script instead. The workers of xdist share the two servers, and
are forks too, since each would spend ten seconds importing.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import shlex
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_COMMAND, _WORKER, _PYTHON = "nightcrew.cli", "worker", "python"
_SECONDS = {_COMMAND: 280, _WORKER: 3600, _PYTHON: 0}
_PACKAGES = (
    "cli",
    "core",
    "journal",
    "intake",
    "views",
    "service",
    "workspace",
    "doctor",
    "rewind",
)
_IMPORTED = {
    _COMMAND: ("nightcrew.cli", "typer._adapters", "typer._click.decorators"),
    _WORKER: (
        *("worker", "activities.providers.openai_chat", "openai.resources.chat"),
        *("activities.tools.mcp_client", "anyio._backends._asyncio"),
    ),
}
_IMPORTED_BY_TESTS = (
    *(f"activities.providers.{name}" for name in ("anthropic_messages", "claude_agent", "gemini")),
    *("openai.resources.responses", "nightcrew.web.server", "psycopg", "temporalio.testing"),
)
_IMPORTED_LATE = (
    *("alembic.command", "alembic.config", "sqlalchemy.dialects.sqlite"),
    *("genai_prices.data", "genai_prices.data_units", "pathspec", "encodings.idna"),
)
"""What every fork would otherwise import on first use."""
addresses = {}
"""Each module's server. xdist's controller starts them, and tells its workers."""


def start_servers():
    """Start them for xdist. Returns the command that it should take for its workers' Python."""
    _address(_COMMAND)
    _address(_WORKER, *_IMPORTED_BY_TESTS)
    return shlex.join(_python_command())


def module_command(module, *args):
    """A command like `python -m MODULE ARGS`, whose work is done by a fork."""
    code = f"import runpy, sys; sys.argv[1:] = {args!r}; "
    code += f"runpy.run_module({module!r}, run_name='__main__')"
    return [*_python_command(), "-c", code]


def _python_command():
    return [sys.executable, "-P", __file__, _PYTHON, _address(_WORKER)]


def launch(args, cwd, env):
    """Run `nightcrew ARGS` to its end."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        with _fork(_COMMAND, args, cwd, env, outputs) as (_, ending):
            code = int(ending.readline())
        printed = (path.read_bytes().decode(errors="surrogateescape") for path in outputs)
        return subprocess.CompletedProcess(args, code, *printed)


@contextmanager
def forked_worker(cwd, env, log):
    """The process of a `worker.py`, which does not outlive the block."""
    with _fork(_WORKER, [], cwd, env, [log, log]) as (pid, ending):
        worker = psutil.Process(pid)
        try:
            yield worker
        finally:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
            ending.readline()


@contextmanager
def _fork(module, args, cwd, env, outputs, input=os.devnull):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as answers:
        connection.connect(_address(module))
        order = {"module": module, "args": args, "cwd": cwd, "env": env}
        order |= {"input": input, "outputs": outputs}
        connection.sendall(json.dumps(order, default=str).encode() + b"\n")
        yield int(answers.readline()), answers


def _python(address, *args):
    """Be `python -c CODE`, by lending this process's pipes to a fork."""
    addresses[_PYTHON], pipes = address, f"/proc/{os.getpid()}/fd"
    with _fork(_PYTHON, args, Path.cwd(), dict(os.environ), [f"{pipes}/1"], f"{pipes}/0") as fork:
        sys.exit(int(fork[1].readline()))


def _address(module, *more):
    """The socket listens at once, so a caller waits in its queue while the server imports."""
    if module not in addresses:
        folder = tempfile.TemporaryDirectory()
        addresses[module] = f"{folder.name}/socket"
        with socket.create_server(addresses[module], family=socket.AF_UNIX) as listener:
            command = [sys.executable, "-P", "-E", __file__, module, str(os.getpid()), *more]
            server = subprocess.Popen(command, stdin=listener)
        atexit.register(lambda: (server.kill(), server.wait(), folder.cleanup()))
    return addresses[module]


class _Order(socketserver.StreamRequestHandler):
    """Answers with the process id, and later with the exit code."""

    def handle(self):
        order = json.loads(self.rfile.readline())
        if not (pid := os.fork()):
            self.connection.close()
            os._exit(_run(**order))
        self.wfile.write(b"%d\n" % pid)
        self.wfile.write(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _run(module, args, cwd, env, input, outputs):
    signal.alarm(_SECONDS[module])
    os.dup2(os.open(input, os.O_RDONLY), 0)
    for stream, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv = ["nightcrew", *args]
    try:
        if module == _PYTHON:
            _execute(args[-1])
        else:
            sys.modules[module].main()
    except SystemExit as exit:
        return int(exit.code or 0)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def _execute(code):
    try:
        exec(code, {"__name__": "__main__"})
    finally:
        atexit._run_exitfuncs()  # A fork ends without them, and they stop the tests' servers.


class _Server(socketserver.ThreadingMixIn, socketserver.UnixStreamServer):
    def service_actions(self):
        if os.getppid() != self.parent:
            os._exit(0)


def _serve(module, parent, *more):
    gc.disable()
    os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")
    for name in (*_IMPORTED[module], *_IMPORTED_LATE, *more):
        importlib.import_module(name)
    for name in _PACKAGES:
        package = importlib.import_module(f"nightcrew.{name}")
        for inner in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(inner.name)
    models = [sys.modules["nightcrew.core.values"].Value]
    for model in models:
        model.model_rebuild()
        models += model.__subclasses__()
    sys.modules["nightcrew.service.deploys.build"].read_build()  # It remembers the files' hash.
    gc.freeze()
    gc.enable()
    with _Server(None, _Order, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.parent = socket.socket(fileno=0), int(parent)
        server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1] == _PYTHON:
        _python(*sys.argv[2:])
    else:
        _serve(*sys.argv[1:])
