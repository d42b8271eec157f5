"""Running one of the user's effect commands: on the host, with its secrets, in a fresh checkout."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from nightcrew.host.awake_clock import awake
from nightcrew.host.capture import KEPT_BYTES
from nightcrew.host.files import SCRATCH, Cancelled
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.sandbox.environment import NETWORK_VARIABLES
from nightcrew.workspace.sandbox.processes import MARK, Finished, kill_marked, watchdog

_PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", "SSH_AUTH_SOCK")
# A command that ends by itself may leave a server running, which must not keep the lock.
_WRAPPER = """
{watch} watcher=$!
bash -c -- "$1" {closed}; code=$?
{{ kill -9 $watcher; wait $watcher; }} 2>/dev/null; exit $code
"""


@dataclass(frozen=True)
class EffectShell:
    checkout: Path
    env: Mapping[str, str]
    secrets: Mapping[str, str]

    def run(
        self, command: str, limit: float, cancel: threading.Event, lock: int | None, mark: str
    ) -> Finished:
        """`lock` stays held for as long as the command runs, even if this process is gone."""
        with watchdog() as (watch, pipe), tempfile.TemporaryFile() as output:
            fds = [pipe] if lock is None else [pipe, lock]
            wrapper = _WRAPPER.format(watch=watch, closed=" ".join(f"{fd}>&-" for fd in fds))
            process = subprocess.Popen(
                ["bash", "-c", wrapper, "effect", command],
                cwd=self.checkout,
                env={**self.env, **self.secrets, MARK: mark},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=fds,
                start_new_session=True,
            )
            deadline = awake() + limit
            while (code := process.poll()) is None and awake() < deadline and not cancel.wait(0.02):
                pass
            if code is None:
                _kill(process)
            if code is None or code < 0:
                kill_marked(mark)
            if code is None and cancel.is_set():
                raise Cancelled
            return Finished("timed_out" if code is None else code, self._tail(output), limit)

    def _tail(self, output: IO[bytes]) -> bytes:
        """The end of what was printed, with each secret replaced by its name."""
        start = output.seek(max(output.seek(0, os.SEEK_END) - KEPT_BYTES, 0))
        printed = output.read(KEPT_BYTES)
        # A shell drops the line break that a secret read from a file ends with.
        hidden = {os.fsencode(v.strip()): name for name, v in self.secrets.items() if v.strip()}
        for value in sorted(hidden, key=len, reverse=True):
            printed = printed.replace(value, f"[{hidden[value]}]".encode())
        # The cut may have gone through a secret, and the rest of it would not be recognised.
        return printed[max(map(len, hidden), default=0) :] if start else printed


def _kill(process: subprocess.Popen[bytes]) -> None:
    descendants = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()


@contextmanager
def effect_shell(
    mirror: Mirror, variables: Mapping[str, str], secrets: tuple[str, ...], key: str
) -> Iterator[EffectShell]:
    with tempfile.TemporaryDirectory(prefix=SCRATCH, ignore_cleanup_errors=True) as scratch:
        checkout = Path(scratch).resolve()
        git = mirror.new_git_dir(checkout / ".git", checkout)
        git("checkout", "--quiet", "--force", "--detach", mirror.commit)
        env = host_environment(variables)
        given = {name: variables[name] for name in secrets if variables.get(name)}
        yield EffectShell(checkout, env | {"NIGHTCREW_EFFECT_KEY": key}, given)


def host_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """What a command of the user's needs on the host, with no secret among it."""
    names = (*_PASSED_ON, *NETWORK_VARIABLES)
    return {name: variables[name] for name in names if name in variables}
