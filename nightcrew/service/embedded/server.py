"""Temporal's development server, tuned for short turns and safe for kills.

`relay` runs this module with the arguments `TEMPORAL CHANNEL`, in the server's folder and network.
It prints the server's process id, and then a line once that answers. From then on it opens the
connections that the relay asks for.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from nightcrew.host.ports import free_ports

DATABASE = "temporal.db"
GRPC, UI = b"g", b"u"
"""How the relay asks for a connection."""
_RETENTION = "720h"
SEARCH_ATTRIBUTES = {
    "NightcrewRepository": "Keyword",
    "NightcrewStatus": "Keyword",
    "NightcrewNeedsPerson": "Bool",
}
TUNING = {
    # The stock polling rates hold a workflow to about five activities a second.
    "history.transferProcessorMaxPollRPS": "1000",
    "history.timerProcessorMaxPollRPS": "1000",
    "history.timerProcessorMaxTimeShift": '"100ms"',  # Or no retry comes in under a second.
    "system.enableActivityEagerExecution": "true",
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
}


class Server:
    def __init__(self, temporal: Path, folder: Path) -> None:
        self._temporal = str(temporal)
        self.port, self.ui_port = free_ports(0, 0)
        self.address = f"127.0.0.1:{self.port}"
        # No key, and none of the user's Temporal profiles.
        self._environment = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",
        }
        self.process = subprocess.Popen(
            self._command(), env=self._environment, cwd=folder, stdout=subprocess.DEVNULL
        )

    def wait_until_ready(self) -> bool:
        """False if it exits instead."""
        while self.process.poll() is None:
            if self._listens() and self._configure():
                return True
            time.sleep(0.05)
        return False

    def _command(self) -> list[str]:
        return [
            *(self._temporal, "server", "start-dev", "--ip", "127.0.0.1", "--log-level", "error"),
            *("--port", str(self.port), "--ui-port", str(self.ui_port)),
            # The name is relative to the server's own folder, since it is spliced into a URL.
            *("--db-filename", DATABASE),
            *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
            *(f"--dynamic-config-value={key}={value}" for key, value in TUNING.items()),
        ]

    def _listens(self) -> bool:
        """It must be this process, not another that took the port."""
        try:
            sockets = psutil.Process(self.process.pid).net_connections("tcp")
        except psutil.Error:
            return False
        listening = {s.laddr[1] for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr}
        return {self.port, self.ui_port} <= listening

    def _configure(self) -> bool:
        """No flag sets these for a database that exists, and the stock retention is one day."""
        attributes = (f"--name={name} --type={kind}" for name, kind in SEARCH_ATTRIBUTES.items())
        changes = [
            f"namespace update --retention {_RETENTION}",
            f"search-attribute create {' '.join(attributes)}",
        ]
        where = ("--namespace", "default", "--address", self.address, "--command-timeout", "5s")
        commands = ([self._temporal, "operator", *each.split(), *where] for each in changes)
        return not any(
            subprocess.run(command, env=self._environment, capture_output=True).returncode
            for command in commands
        )


def _open_connections(server: Server, channel: socket.socket) -> None:
    """A socket stays in the network that it was made in, whoever holds it."""
    try:
        while target := channel.recv(1):
            port = server.ui_port if target == UI else server.port
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
                socket.send_fds(channel, [target], [connection.fileno()])
                continue
            channel.sendall(target)
    finally:  # The relay has gone.
        server.process.kill()


def main() -> None:
    server, channel = Server(Path(sys.argv[1]), Path.cwd()), socket.socket(fileno=int(sys.argv[2]))
    try:
        print(server.process.pid, flush=True)
        if server.wait_until_ready():
            print("ready", flush=True)
            threading.Thread(target=_open_connections, args=[server, channel], daemon=True).start()
            server.process.wait()
    finally:
        server.process.kill()


if __name__ == "__main__":
    main()
