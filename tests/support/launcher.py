"""Runs `nightcrew` commands in forks of a process that has done their imports already.

The tests give over a thousand commands, and each would spend a second importing. A fork is still a
process of its own, with its own environment, folder and exit code. Tests that care how a command
starts, or that send it signals, run the installed script instead.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import time
import traceback
from functools import cache
from pathlib import Path

_SECONDS = 280
_PACKAGES = ("core", "journal", "intake", "views", "service", "workspace", "doctor", "rewind")


def launch(args, cwd, env):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(_address())
        order = {"args": args, "cwd": str(cwd), "env": env, "folder": folder}
        connection.sendall(json.dumps(order, default=str).encode() + b"\n")
        code = int(connection.makefile().read())
        out, err = (Path(folder, name).read_text() for name in "12")
    return subprocess.CompletedProcess(args, code, out, err)


@cache
def _address():
    folder = tempfile.TemporaryDirectory()
    address = f"{folder.name}/socket"
    server = subprocess.Popen(
        [sys.executable, "-P", "-E", __file__, address],
        stdout=subprocess.PIPE,
    )
    atexit.register(lambda: (server.kill(), server.wait(), folder.cleanup()))
    assert server.stdout.readline() == b"ready\n"
    return address


class _Command(socketserver.StreamRequestHandler):
    def handle(self):
        order = json.loads(self.rfile.readline())
        if not (pid := os.fork()):
            os._exit(_obey(**order))
        self.wfile.write(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())


def _obey(args, cwd, env, folder):
    signal.alarm(_SECONDS)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(os.open(f"{folder}/{stream}", os.O_WRONLY | os.O_CREAT), stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv = ["nightcrew", *args]
    try:
        importlib.import_module("nightcrew.cli").main()
    except SystemExit as exit:
        return int(exit.code or 0)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    def service_actions(self):
        super().service_actions()
        if os.getppid() != self.parent:
            sys.exit()


def _serve(address):
    for name in ("typer", "rich.live", "rich.table", "alembic.command", "genai_prices"):
        importlib.import_module(name)
    for name in _PACKAGES:
        package = importlib.import_module(f"nightcrew.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    models = [sys.modules["nightcrew.core.values"].Value]
    for model in models:
        model.model_rebuild()
        models += model.__subclasses__()
    gc.freeze()
    with _Server(address, _Command) as server:
        server.parent = os.getppid()
        print("ready", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    _serve(sys.argv[1])
