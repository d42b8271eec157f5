"""`kind = "bubblewrap"`: each command runs in Linux namespaces of its own."""

import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path

from nightcrew.core.errors import Unavailable
from nightcrew.host import platform
from nightcrew.host.platform.fixes import namespaces_fix
from nightcrew.host.programs import find_program, ripgrep
from nightcrew.workspace.sandbox import bubblewrap_mounts as mounts
from nightcrew.workspace.sandbox import host_files
from nightcrew.workspace.sandbox.backend import (
    FOLDERS,
    Access,
    Command,
    SandboxUnavailable,
)
from nightcrew.workspace.sandbox.gateway import INTERPRETER, gateway_for
from nightcrew.workspace.sandbox.processes import Launch
from nightcrew.workspace.sandbox.promises import Gaps
from nightcrew.workspace.setup.downloads import PARTS

_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_FIX = (
    "Run nightcrew on Linux, in a VM or container if necessary, with unprivileged user namespaces "
    "allowed."
)


class Bubblewrap:
    fixed_paths: Mapping[str, str] = mounts.PATHS

    @property
    def gaps(self) -> Gaps:
        return {}

    def check(self) -> None:
        find_bwrap()

    def launch(self, command: Command, access: Access) -> AbstractContextManager[Launch]:
        enter = [str(find_bwrap()), *_ISOLATION, *_mounts(command, access)]
        return launch_in_namespaces(enter, command, access)

    def can_read(self, path: Path, access: Access) -> bool:
        options = pairwise([*mounts.system(), *_user_mounts(access)])
        bound = {Path(source) for option, source in options if option.startswith("--ro-bind")}
        return not bound.isdisjoint((path, *path.parents))


@contextmanager
def launch_in_namespaces(enter: list[str], command: Command, access: Access) -> Iterator[Launch]:
    """`enter` is `bwrap` with options that give a command its files, and no network."""
    env, first, fds = dict(command.env), "", [command.lock]
    with ExitStack() as stack:
        if gateway := gateway_for(access, command.purpose):
            listen, channel = stack.enter_context(gateway.open())
            first = f"{shlex.join(listen)} || exit; exec {channel}>&-; "
            env, fds = gateway.environment() | env, [*fds, channel]
        # As process 1, this shell cannot be killed from inside, and its exit ends all others.
        script = f'{first}"$@" {command.lock}>&-; exit $?'
        init = [command.bash, "-c", script, "sandbox", *command.argv]
        options = ["--as-pid-1", *(["--share-net"] if command.purpose == "setup" else [])]
        for name in [name for name in env if name.startswith(("LD_", "GCONV_", "GLIBC_"))]:
            options += ["--setenv", name, env.pop(name)]  # They must not affect bwrap itself.
        remarks = gateway.proxy.remarks if gateway else []
        yield Launch([*enter, *options, *init], env, Path("/"), tuple(fds), remarks)


@cache
def find_bwrap() -> Path:
    """A `bwrap` that has been seen to work on this machine."""
    if not platform.LINUX:
        fix = 'Write `[sandbox]` `kind = "srt"`.' if platform.MACOS else _FIX
        raise SandboxUnavailable("bubblewrap needs Linux.", fix)
    try:
        program = find_program("bwrap")
        trial = [str(program), *_ISOLATION, "--as-pid-1", *mounts.system(), "/bin/sh", "-c", ":"]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except Unavailable as error:
        raise SandboxUnavailable(str(error), _FIX) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        why = error.strerror if isinstance(error, OSError) else "it did not answer"
        raise SandboxUnavailable(f"{program}: {why}.", _FIX) from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        fix = namespaces_fix(program) or _FIX
        raise SandboxUnavailable(said or f"{program} exited with code {done.returncode}.", fix)
    return program


def _mounts(command: Command, access: Access) -> Iterator[str]:
    workspace, is_setup, paths = command.workspace, command.purpose == "setup", mounts.PATHS
    yield from mounts.system()
    for folder in FOLDERS:
        bind = "--ro-bind" if folder == "outputs" else "--bind"
        yield from (bind, str(workspace / folder), paths[folder])
    for part in PARTS:
        own, shared = workspace / "cache" / part, access.cache / part
        bind = "--bind" if is_setup or own.exists() else "--ro-bind-try"
        source = own if own.exists() and not is_setup else shared
        yield from (bind, str(source), f"{paths['cache']}/{part}")
    yield from ("--ro-bind", str(access.history), paths["history"], *_user_mounts(access))
    if rg := ripgrep():
        yield from ("--ro-bind-try", str(rg), f"{paths['rg']}/rg")
    for path in map(str, host_files.for_network(access, command.purpose)):
        yield from ("--ro-bind-try", path, path)
    yield from ("--remount-ro", "/", "--chdir", paths["files"])


def _user_mounts(access: Access) -> list[str]:
    return mounts.user_files(access, INTERPRETER if gateway_for(access, "command") else ())
