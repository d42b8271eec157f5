"""Starting Temporal's development server on loopback, tuned for short turns and safe for kills."""

import os
import random
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from nightcrew.host.home import Home, default_home
from nightcrew.service.record import Service

DATABASE = "temporal.db"
_USUAL_PORTS = (7233, 8233)
_RETENTION = "720h"
_UI_WAIT = 15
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


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def choose_ports(home: Home, last: Service | None) -> tuple[int, int]:
    """The ports of last time, if they are free.

    Only the default home asks for Temporal's usual ones, so that another home's server is never
    found where a client expects its own.
    """
    usual = _USUAL_PORTS if home.path == default_home() else (0, 0)
    chosen: list[int] = []
    for port in (last.port, last.ui_port) if last else usual:
        while not port or port in chosen or not _is_free(port):
            port = random.randrange(20_000, 32_000)  # Below the ports that the kernel hands out.
        chosen.append(port)
    return chosen[0], chosen[1]


def server_environment(home: Home) -> dict[str, str]:
    """No key, and none of the user's Temporal profiles."""
    return {
        "PATH": os.defpath,
        "HOME": str(home.folder("temporal")),
        "TEMPORAL_VERSION_CHECK_DISABLED": "1",
    }


def server_command(temporal: Path, service: Service) -> list[str]:
    return [
        *(str(temporal), "server", "start-dev", "--ip", "127.0.0.1", "--log-level", "error"),
        *("--port", str(service.port), "--ui-port", str(service.ui_port)),
        # The name is relative to the server's own folder, since it is spliced into a URL.
        *("--db-filename", DATABASE),
        *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
        *(f"--dynamic-config-value={key}={value}" for key, value in TUNING.items()),
    ]


def finish_starting(temporal: Path, home: Home, service: Service, pid: int) -> bool:
    """Whether the server answers. It must be this very process, not a rival for the port."""
    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.Error:
        return False
    listening = {s.laddr[1] for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr}
    if not {service.port, service.ui_port} <= listening:
        return False
    # No flag sets these for a database that exists, and the stock retention is one day.
    attributes = (f"--name={name} --type={kind}" for name, kind in SEARCH_ATTRIBUTES.items())
    orders = [
        f"namespace update --retention {_RETENTION}",
        f"search-attribute create {' '.join(attributes)}",
    ]
    where = ("--namespace", "default", "--address", service.address, "--command-timeout", "5s")
    commands = ([str(temporal), "operator", *order.split(), *where] for order in orders)
    environment = server_environment(home)
    return not any(
        subprocess.run(command, env=environment, capture_output=True, umask=0o077).returncode
        for command in commands
    )


def wait_for_ui(service: Service) -> bool:
    """Whether the web UI comes to reach its server.

    It dials before the server listens, and answers 503 until it dials again a second or so later.
    """
    from http.client import HTTPConnection, HTTPException

    deadline = time.monotonic() + _UI_WAIT
    while time.monotonic() < deadline:
        line = HTTPConnection("127.0.0.1", service.ui_port, timeout=5)
        with suppress(OSError, HTTPException), closing(line):
            line.request("GET", "/api/v1/namespaces/default")
            if line.getresponse().status == 200:
                return True
        time.sleep(0.05)
    return False
