"""Where the embedded server answers, and who can reach it there."""

import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from nightcrew.core.errors import Unavailable
from nightcrew.core.text import one_line
from nightcrew.host.home import Home, default_home
from nightcrew.host.platform import LINUX
from nightcrew.host.ports import free_ports
from nightcrew.host.programs import find_program
from nightcrew.host.python import module_command
from nightcrew.service.embedded.open_server import owners_line
from nightcrew.service.embedded.record import Service, read_record

_USUAL_PORTS = (7233, 8233)
_UI_WAIT = 15


def choose_ports(home: Home, last: Service | None) -> list[int]:
    """The ports of last time, if they are free.

    Only the default home asks for Temporal's usual ones, so that another home's server is never
    found where a client expects its own.
    """
    usual = _USUAL_PORTS if home.path == default_home() else (0, 0)
    return free_ports(*((last.port, last.ui_port) if last else usual))


def relay_command(temporal: Path, folder: Path, service: Service) -> tuple[list[str], str | None]:
    """The command, and the reason if it cannot give the server a network of its own."""
    arguments = map(str, (service.port, service.ui_port, temporal, folder))
    command = module_command("nightcrew.service.embedded.relay", *arguments)
    try:
        return [*command, *_isolation()], None
    except (Unavailable, OSError, subprocess.TimeoutExpired) as error:
        return command, one_line(str(error), 300)


def _isolation() -> list[str]:
    """It needs less of the machine than an agent's sandbox, so it may work where that does not."""
    if not LINUX:
        raise Unavailable("bubblewrap needs Linux.")
    bwrap = [str(find_program("bwrap")), "--dev-bind", "/", "/", "--unshare-net"]
    trial = subprocess.run([*bwrap, "/bin/sh", "-c", ":"], capture_output=True, timeout=60)
    if trial.returncode:
        error = trial.stderr.decode(errors="replace").strip()
        raise Unavailable(error or f"{bwrap[0]} exited with code {trial.returncode}.")
    return bwrap


def exposure(home: Home) -> tuple[str, str] | None:
    """What is left open if the server shares this machine's network, and the owner's way in."""
    if not ((line := owners_line(home)) and (service := read_record(home))):
        return None
    return (
        "The embedded Temporal server is open on loopback, so nightcrew obeys only what is signed. "
        "Other users and sandboxed agents cannot approve, steer or start a run. They can read "
        "Temporal's histories, with settings and previews of steps, forge what Temporal shows you, "
        "and hold up or interrupt work. It could not be given a network of its own: "
        f"{service.not_isolated}",
        f"Before you use the `temporal` CLI, type: {line}",
    )


def wait_for_ui(service: Service) -> bool:
    """Wait until the web UI reaches its server. False if it does not in time.

    It connects before the server listens, and answers 503 until it retries a second or so later.
    """
    from http.client import HTTPConnection, HTTPException

    deadline = time.monotonic() + _UI_WAIT
    while time.monotonic() < deadline:
        connection = HTTPConnection("127.0.0.1", service.ui_port, timeout=5)
        with suppress(OSError, HTTPException), closing(connection):
            connection.request("GET", "/api/v1/namespaces/default")
            if connection.getresponse().status == 200:
                return True
        time.sleep(0.05)
    return False
