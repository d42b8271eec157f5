"""A real Gitea on loopback, fetched from conda-forge."""

import asyncio
import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import platformdirs

from nightcrew.host.files import locked, remove_tree
from tests.support.cli import wait_for

VERSION = "1.25.5"
ADMIN, PASSWORD = "site-admin", "a-password-for-tests"
_CONFIG = """\
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
LOCAL_ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/data/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$16
[oauth2]
ENABLED = false
[i18n]
LANGS = en-US
NAMES = English
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
BATCH_LENGTH = 1
[git.config]
core.hooksPath = {folder}/hooks
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
# Gitea's own hooks start it for a push that it made itself, only to exit, and once more as
# `update`, which guards nothing but refs/pull. Each start takes a fifth of a second.
_HOOK = """\
#!/bin/sh
[ "$GITEA_INTERNAL_PUSH" = true ] || GOGC=off exec "{program}" hook --config "{config}" {name}
"""


def gitea_program():
    import rattler

    async def install():
        machine, wanted = rattler.VirtualPackage.detect(), [f"gitea =={VERSION}"]
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
        # Its dependencies are git and what git needs, and the tests have a git already.
        own = [record for record in records if record.name.normalized == "gitea"]
        await rattler.install(own, prefix, show_progress=False)

    cache = platformdirs.user_cache_path("nightcrew-tests", ensure_exists=True)
    prefix = cache / f"gitea-{VERSION}"
    with locked(cache / "gitea.lock"):
        if not (prefix / "complete").exists():
            remove_tree(prefix)
            asyncio.run(install())
            (prefix / "complete").touch()
    return prefix / "bin" / "gitea"


@contextmanager
def running_gitea():
    """Yields its address and the folder of its data. Its one account is `ADMIN`."""
    program = gitea_program()
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        config, log = Path(folder, "app.ini"), Path(folder, "output")
        config.write_text(_CONFIG.format(user=getpass.getuser(), port=port, folder=folder))
        Path(folder, "hooks").mkdir()
        for name in ("pre-receive", "post-receive", "proc-receive"):
            hook = Path(folder, "hooks", name)
            hook.write_text(_HOOK.format(program=program, config=config, name=name))
            hook.chmod(0o755)
        command = [program, "web", "--work-path", folder, "--config", config]
        env = {"PATH": os.environ["PATH"], "HOME": folder, "USER": getpass.getuser()}
        origin = f"http://127.0.0.1:{port}"
        with (
            log.open("w") as output,
            subprocess.Popen(command, env=env, stdout=output, stderr=output) as server,
        ):
            try:
                wait_for(lambda: server.poll() is not None or _listens(port))
                assert server.poll() is None, log.read_text()
                _sign_up_first(origin)
                yield origin, Path(folder, "data")
            finally:
                server.kill()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _sign_up_first(origin):
    """The first to sign up administers the site. `gitea admin` would start the program again."""
    form = {"user_name": ADMIN, "email": "admin@example.com"}
    form |= {"password": PASSWORD, "retype": PASSWORD}
    answer = httpx2.post(f"{origin}/user/sign_up", data=form, trust_env=False, timeout=60)
    assert answer.status_code == 303, answer.text
