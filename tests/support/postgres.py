"""A real Postgres on loopback, fetched from conda-forge where none is installed."""

import asyncio
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from nightcrew.host.files import locked, remove_tree
from tests.support.cli import wait_for


def postgres_programs():
    """The folder that holds `initdb`, `postgres` and `psql`."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    for initdb in [*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb")]:
        if initdb.with_name("psql").exists():
            return initdb.parent
    return fetch_postgres()


def fetch_postgres():
    import rattler

    async def install():
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], ["postgresql"], virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    prefix = platformdirs.user_cache_path("nightcrew-tests", ensure_exists=True) / "postgresql"
    with locked(prefix.with_name("lock")):
        if not (prefix / "complete").exists():
            remove_tree(prefix)
            asyncio.run(install())
            (prefix / "complete").touch()
    return prefix / "bin"


@contextmanager
def postgres(programs, password):
    """Yields the port of a server whose one user is `tester`."""
    # Postgres will not run as root, and `nobody` could not enter root's home to find it.
    disguise = ["unshare", "--user", f"--map-user={pwd.getpwnam('nobody').pw_uid}"]
    first = disguise if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as folder:
        data, secret = Path(folder, "data"), Path(folder, "password")
        secret.write_text(password)
        init = ["-N", "-U", "tester", "-A", "scram-sha-256", "--no-locale", f"--pwfile={secret}"]
        subprocess.run([*first, programs / "initdb", *init, data], check=True, capture_output=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        where = ["-h", "127.0.0.1", "-p", str(port)]
        command = [*first, programs / "postgres", "-F", "-D", data, "-k", "", *where]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                ready = [programs / "pg_isready", "-q", *where]
                wait_for(lambda: server.poll() is not None or not subprocess.call(ready))
                assert server.poll() is None
                yield port
            finally:
                server.terminate()
