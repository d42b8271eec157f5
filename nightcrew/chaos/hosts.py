"""A small fleet on loopback, for random faults: Postgres, a Temporal server and two workers."""

import os
import pwd
import secrets
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nightcrew.chaos import processes
from nightcrew.chaos.testbed import Testbed, expect, wait_for
from nightcrew.core.errors import Unavailable
from nightcrew.host.extras import has_extra, how_to_add
from nightcrew.host.ports import free_ports
from nightcrew.host.programs import find_program
from nightcrew.service.embedded.access import relay_command, wait_for_ui
from nightcrew.service.embedded.record import Service

WORKERS = ("worker 1", "worker 2")


@dataclass
class Host:
    """One program, which is killed and restarted, or frozen and resumed."""

    folder: Path
    command: Sequence[str]
    env: Mapping[str, str]
    port: int
    """It is up once it listens there or, for a worker, has connected there."""
    family: bool = False
    """Whether its children are part of it. A worker's are left to be orphans."""
    process: psutil.Popen | None = None
    frozen: Sequence[psutil.Process] = ()
    _seen_up: bool = False

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def up(self) -> bool:
        if not self.process or not self.running or self.frozen:
            return False
        with suppress(psutil.Error):
            sockets = [] if self._seen_up else self.process.net_connections("tcp")
            self._seen_up |= any(self.port in (*s.laddr[1:], *s.raddr[1:]) for s in sockets)
        return self._seen_up

    @property
    def busy(self) -> bool:
        """Whether it is in the middle of a scripted command or effect, all of which sleep."""
        with suppress(psutil.Error):
            family = self.process.children(recursive=True) if self.process and self.up else []
            return any(process.name() == "sleep" for process in family)
        return False

    def heal(self) -> None:
        processes.each(psutil.Process.resume, self.frozen)
        self.frozen = ()
        if not self.running:
            self._seen_up = False
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with self.folder.with_suffix(".log").open("ab") as log:
                self.process = psutil.Popen(
                    self.command,
                    cwd=self.folder,
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

    def freeze(self) -> None:
        assert self.process
        self.process.suspend()  # First, so that it has no more children.
        self.frozen = [self.process, *(self.process.children(True) if self.family else [])]
        processes.each(psutil.Process.suspend, self.frozen)

    def kill(self) -> None:
        self.freeze()
        processes.kill(*self.frozen)
        self.frozen = ()


def start_hosts(testbed: Testbed) -> dict[str, Host]:
    """Also points the testbed's commands at them."""
    hosts = {"Postgres": _postgres(testbed), "server": _temporal(testbed)}
    testbed.env |= {"NIGHTCREW_JOURNAL": testbed.journal, "TEMPORAL_ADDRESS": testbed.address}
    testbed.env["NIGHTCREW_ALLOW_OPEN_TEMPORAL"] = "1"  # Its agents only follow a script.
    homes = {name: testbed.host(name.replace(" ", "-")) for name in WORKERS}
    testbed.sign_in(*homes.values())
    for name, home in homes.items():
        env = testbed.env | {"NIGHTCREW_HOME": str(home)}
        hosts[name] = Host(home, testbed.command("worker"), env, hosts["server"].port)
        hosts[name].heal()
    return hosts


def postgres_programs() -> Path:
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    installed = [*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not installed:
        raise Unavailable("--faults starts a Postgres of its own. Put its `initdb` on PATH.")
    if not has_extra("postgres"):
        raise Unavailable(f"--faults needs the Postgres driver. {how_to_add('postgres')}")
    return installed[0].parent


def _postgres(testbed: Testbed) -> Host:
    programs, data = postgres_programs(), testbed.host("postgres")
    # Postgres will not run as root, and `nobody` could not enter the scratch folder.
    nobody = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
    first = [] if nobody is None else ["unshare", "--user", f"--map-user={nobody}"]
    (secret := testbed.folder / "password").write_text(password := secrets.token_hex())
    options = ["-N", "-U", "chaos", "-A", "password", "-E", "UTF8", "--no-locale"]
    init = [*first, str(programs / "initdb"), *options, f"--pwfile={secret}", str(data)]
    done = subprocess.run(init, cwd=testbed.folder, env=testbed.env, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"Cannot create a Postgres for --faults: {done.stderr.strip()}")
    port = free_ports(0)[0]
    where = ["-h", "127.0.0.1", "-p", str(port)]
    command = [*first, str(programs / "postgres"), "-D", str(data), "-k", "", *where]
    host = Host(data, command, testbed.env, port, family=True)
    host.heal()
    ready = [str(programs / "pg_isready"), "-q", "-U", "chaos", "-d", "postgres", *where]
    wait_for("Postgres", lambda: not host.running or not subprocess.call(ready, env=testbed.env))
    expect(host.running, f"Postgres did not start: see {data}.log")
    testbed.journal = f"postgresql://chaos:{password}@127.0.0.1:{port}/postgres"
    return host


def _temporal(testbed: Testbed) -> Host:
    port, ui_port = free_ports(0, 0)
    service, folder = Service(port=port, ui_port=ui_port), testbed.host("temporal")
    folder.mkdir(mode=0o700, exist_ok=True)
    command, _ = relay_command(find_program("temporal"), folder, service)
    host = Host(folder, command, testbed.env, port, family=True)
    host.heal()
    wait_for("the Temporal server", lambda: not host.running or wait_for_ui(service))
    expect(host.running, f"the Temporal server did not start: see {host.folder}.log")
    testbed.address = service.address
    return host
