"""The real Claude Code, with an empty home and a made-up token, in a network of its own.

That network has only loopback, where the stand-in listens.
"""

import importlib.util
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

PROGRAM = Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled/claude"
TOKEN = "sk-ant-oat01-made-up-for-this-test"
_LISTEN = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sh14x", b"lo", 1))  # Bring loopback up.
listener, parent = socket.create_server(("127.0.0.1", 0)), socket.socket(fileno=0)
socket.send_fds(parent, [b"."], [listener.fileno()])
parent.recv(1)
"""


class ClaudeCode:
    """`listen` is given a socket in that network, and returns the URL that it serves there."""

    def __init__(self, folder, listen):
        self.home, self.path, self._log = folder / "home", folder / "claude", folder / "started"
        self.home.mkdir(parents=True)
        self._log.touch()
        self._line, theirs = socket.socketpair()
        with theirs:
            holder = ["unshare", "-rn", sys.executable, "-S", "-c", _LISTEN]
            self._network = subprocess.Popen(holder, stdin=theirs)
        [listener] = socket.recv_fds(self._line, 1, 1)[1]
        self._url = listen(socket.socket(fileno=listener))
        self.env = {"NIGHTCREW_CLAUDE_CODE": str(self.path)}
        self.sign_in(CLAUDE_CODE_OAUTH_TOKEN=TOKEN)

    def sign_in(self, **login):
        """With nothing, it is signed out."""
        variables = {"HOME": self.home, "ANTHROPIC_BASE_URL": f"{self._url}/claude-code", **login}
        command = [
            *("nsenter", "--preserve-credentials", "-U", "-n", "-t", str(self._network.pid)),
            *("env", "-uCLAUDE_CONFIG_DIR", "-uCLAUDE_CODE_OAUTH_TOKEN", "-uXDG_CONFIG_HOME"),
            *(f"{name}={value}" for name, value in variables.items()),
            str(PROGRAM),
        ]
        note = f'[ "$1" != --output-format ] || echo $$ >> {self._log}'
        self.path.write_text(f'#!/bin/sh\n{note}\nexec {shlex.join(command)} "$@"\n')
        self.path.chmod(0o755)

    @property
    def started(self):
        """The id of each process that has been started for a conversation."""
        return [int(pid) for pid in self._log.read_text().split()]

    @property
    def running(self):
        found = []
        for pid in self.started:
            with suppress(psutil.NoSuchProcess):
                if str(PROGRAM) in (process := psutil.Process(pid)).cmdline():
                    found.append(process)
        return found

    def close(self):
        for process in self.running:
            process.kill()
        self._line.close()
        self._network.wait()
