"""Where faults are injected: a scratch folder, and an environment apart from the user's."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from nightcrew.chaos import processes
from nightcrew.chaos.forge import TOKEN, Forge
from nightcrew.chaos.model import Model
from nightcrew.host.files import remove_tree
from nightcrew.host.programs import find_program
from nightcrew.host.python import module_command
from nightcrew.workspace.sandbox.registry import default_or_none

T = TypeVar("T")
TIMEOUT = 120
# Nothing else gets through: no server, journal, key, proxy or collector of the user's.
_PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "XDG_CACHE_HOME", "LD_LIBRARY_PATH")


class CheckFailed(Exception):
    """Something did not go as it should, or a fault missed its moment."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckFailed(otherwise)


def wait_for(what: str, condition: Callable[[], T | None], seconds: float = TIMEOUT) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        expect(time.monotonic() < deadline, f"timed out after {seconds:g}s waiting for {what}")
        time.sleep(0.1)
    return found


@dataclass
class Testbed:
    folder: Path
    model: Model
    forge: Forge
    sandbox: str
    env: dict[str, str]
    python: str
    """The installation under test."""
    address: str = ""
    keep: bool = False
    """Whether the folder outlasts the testbed, for someone to look into."""
    journal: str = field(init=False)

    def __post_init__(self) -> None:
        self.journal = str(self.host("home") / "journal.db")

    def host(self, name: str) -> Path:
        return self.folder / "hosts" / name

    def sign_in(self, *homes: Path) -> None:
        """To the model's subscription. Call it before any worker starts."""
        self.env |= self.model.subscribe(self.folder / "tls", [self.host("home"), *homes])

    def command(self, module: str, *arguments: str) -> list[str]:
        return [self.python, *module_command(module, *arguments)[1:]]

    def nightcrew(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                self.command("nightcrew", *arguments),
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise CheckFailed(f"`nightcrew {arguments[0]}` took over {TIMEOUT}s") from None
        tail = done.stderr.strip()[-500:]
        expect(not done.returncode, f"`nightcrew {arguments[0]}` exited {done.returncode}: {tail}")
        return done.stdout


@contextmanager
def open_testbed(python: str = sys.executable) -> Iterator[Testbed]:
    find_program("temporal")  # A download needs the user's environment.
    sandbox = default_or_none().kind
    folder = Path(tempfile.mkdtemp(prefix="nightcrew-chaos-")).resolve()
    for name in ("hosts", "tmp", "breakpoints"):
        (folder / name).mkdir()
    sweeper = subprocess.Popen(
        module_command(processes.__name__, str(folder)),
        stdin=subprocess.PIPE,
        start_new_session=True,  # Out of reach of Ctrl-C, however often it is pressed.
    )
    with closing(Model()) as model, closing(Forge()) as github:
        testbed = Testbed(folder, model, github, sandbox, _environment(folder), python)
        try:
            yield testbed
        finally:
            sweeper.communicate()
            if not testbed.keep:
                remove_tree(folder)


def _environment(folder: Path) -> dict[str, str]:
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
        "NIGHTCREW_HOME": str(folder / "hosts/home"),
        "TEMPORAL_CONFIG_FILE": str(folder / "no-profiles.toml"),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "TMPDIR": str(folder / "tmp"),
        "GITHUB_TOKEN": TOKEN,
    }
