"""`kind = "srt"`: Anthropic's sandbox runtime, on Seatbelt on macOS and on bubblewrap on Linux.

srt only writes the command line that enters the sandbox, and the worker runs that. So Node sees
nothing of the agent's, there is no settings file, and no placeholder is put in the workspace.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from nightcrew.core.errors import Unavailable
from nightcrew.core.values import digest
from nightcrew.host import platform
from nightcrew.workspace.sandbox.backend import Access, Command, SandboxUnavailable
from nightcrew.workspace.sandbox.processes import Launch
from nightcrew.workspace.sandbox.promises import Gaps
from nightcrew.workspace.sandbox.srt import linux, macos
from nightcrew.workspace.sandbox.srt.view import View, host_view, view_for
from nightcrew.workspace.setup.downloads import LINKS, PARTS


@dataclass(frozen=True)
class Srt:
    on_macos: bool = platform.MACOS

    @property
    def fixed_paths(self) -> Mapping[str, str]:
        return {}

    @property
    def gaps(self) -> Gaps:
        return macos.GAPS if self.on_macos else {}

    def check(self) -> None:
        _try(self.on_macos)

    @contextmanager
    def launch(self, command: Command, access: Access) -> Iterator[Launch]:
        _link_downloads(command, access)
        with _short_name(command.workspace / "tmp") as tmp:
            java = f"-Djava.io.tmpdir={tmp} -Djava.net.preferIPv4Stack=true"
            env = {"JAVA_TOOL_OPTIONS": java, **command.env}
            if env["TMPDIR"] == str(command.workspace / "tmp"):
                env["TMPDIR"] = str(tmp)
            view = view_for(command, access, tmp, self.on_macos)
            start = macos.launch if self.on_macos else linux.launch
            with start(replace(command, env=env), access, view) as launch:
                yield launch

    def can_read(self, path: Path, access: Access) -> bool:
        return host_view(access, self.on_macos).shows(path)


@cache
def _try(on_macos: bool) -> None:
    view = View(hidden=frozenset({Path("/tmp").resolve()}))
    try:
        enter = macos.entry(view) if on_macos else linux.entry(view)
        done = subprocess.run([*enter, "/bin/sh", "-c", ":"], capture_output=True, timeout=60)
    except SandboxUnavailable:
        raise
    except (Unavailable, OSError, subprocess.TimeoutExpired) as error:
        why, _, fix = str(error).rpartition("\n")
        raise SandboxUnavailable(why or fix, fix if why else "Try again.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}."
        raise SandboxUnavailable(f"srt: {said}", "Run nightcrew outside any other sandbox.")


def _link_downloads(command: Command, access: Access) -> None:
    """With no mounts, links keep the cache at one path, whether it is the shared one or a copy."""
    (folder := command.workspace / LINKS).mkdir(exist_ok=True)
    for part in PARTS:
        own = command.workspace / "cache" / part
        (folder / part).unlink(missing_ok=True)
        (folder / part).symlink_to(
            own if own.exists() and command.purpose != "setup" else access.cache / part
        )


@contextmanager
def _short_name(folder: Path) -> Iterator[Path]:
    """Programs put unix sockets in TMPDIR, and a workspace's path is too long for one."""
    link = Path("/tmp", f"nightcrew-{digest(os.fspath(folder), length=12)}")
    link.unlink(missing_ok=True)
    link.symlink_to(folder)
    try:
        yield link
    finally:
        link.unlink(missing_ok=True)
