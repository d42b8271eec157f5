"""Where an agent's commands run: under bubblewrap, or bare if the user wrote `kind = "none"`."""

import os
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from pathlib import Path

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.limits.network import Host
from nightcrew.core.redaction import Secrets, in_variables
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.home import Home
from nightcrew.host.programs import find_program
from nightcrew.workspace.sandbox.bubblewrap_mounts import (
    CACHE,
    HISTORY,
    MOUNTS,
    check_readable,
    shown,
    system,
)
from nightcrew.workspace.sandbox.environment import CERTIFICATES, Purpose, environment_for, logins
from nightcrew.workspace.sandbox.gateway import INTERPRETER, Gateway
from nightcrew.workspace.sandbox.processes import MARK, Launch, kill_marked
from nightcrew.workspace.sandbox.proxy import Guarded, Proxy
from nightcrew.workspace.sandbox.toolchains import (
    TOOLCHAIN_VARIABLES,
    missed_programs,
    search_path,
    toolchain_environment,
    toolchain_paths,
    user_home,
)
from nightcrew.workspace.setup.downloads import PARTS, Downloads

__all__ = ["Sandbox", "bubblewrap", "check_readable"]

_NETWORK_FILES = ("/etc/resolv.conf", "/etc/pip.conf", "/etc/xdg/pip")
_PROJECT_TOOLS = (".venv/bin", "node_modules/.bin")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_LOOK_AGAIN = 60
"""Seconds after which a toolchain that was installed meanwhile is seen."""
_WAYS_ON = (
    "Ways on: run nightcrew on Linux, in a VM or container if need be, with unprivileged user "
    "namespaces allowed (on Ubuntu: install the bubblewrap package with its AppArmor profile); or "
    'write `[sandbox]` `kind = "none"`, which lets the agent\'s commands do anything that you can.'
)


@cache
def bubblewrap() -> Path:
    """A `bwrap` that works here. Raises `Unavailable`, naming the ways on, if there is none."""
    if sys.platform != "linux":
        raise Unavailable(f"No sandbox can be had: bubblewrap needs Linux. {_WAYS_ON}")
    try:
        program = find_program("bwrap")
    except Unavailable as error:
        raise Unavailable(f"No sandbox can be had: {error} {_WAYS_ON}") from None
    options = [*_ISOLATION, "--as-pid-1", *system()]
    try:
        trial = [str(program), *options, "/bin/sh", "-c", ":"]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        why = error.strerror if isinstance(error, OSError) else "it did not answer"
        raise Unavailable(f"No sandbox can be had: {program}: {why}.\n{_WAYS_ON}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        why = said or f"{program} exited with code {done.returncode}."
        raise Unavailable(f"No sandbox can be had: {why}\n{_WAYS_ON}")
    return program


@dataclass(frozen=True)
class Sandbox:
    settings: SandboxSettings
    variables: Mapping[str, str] = field(repr=False)
    """The user's environment, of which very little gets through."""
    state: Path
    """NIGHTCREW_HOME, which stays hidden even under a folder that is shown."""
    history: Path
    """The mirror's git objects, which the agent's own `.git` borrows."""
    secrets: Secrets = field(default_factory=Secrets)
    """What is redacted from output."""
    guarded: Guarded = tuple
    workdir: str = ""

    @property
    def isolated(self) -> bool:
        return self.settings.kind == "bubblewrap"

    @cached_property
    def downloads(self) -> Downloads:
        """Bare commands can write to their cache, so they never share one with sealed ones."""
        name = f"{self.history.parent.name}-{self.settings.kind}"
        path = Home(self.state).folder("caches") / name
        return Downloads(path, CACHE if self.isolated else str(path))

    @property
    def setup_secrets(self) -> Secrets:
        """What `setup` is given and no later command may find."""
        named = in_variables(self.variables, self.settings.setup_secrets)
        return Secrets([*named, *logins(self.variables)])

    def inside(self, workspace: Path, part: str) -> str:
        return MOUNTS[part] if self.isolated else str(workspace / part)

    @contextmanager
    def launch(
        self, workspace: Path, lock: int, argv: Sequence[str], purpose: Purpose = "command"
    ) -> Iterator[Launch]:
        """How to run `argv` so that `lock` is held until the last of its processes is gone."""
        gateway = self._gateway(purpose)
        env = self.environment(workspace, purpose, gateway)
        bash = shutil.which("bash", path=env["PATH"]) or "/bin/bash"
        with ExitStack() as stack:
            if not self.isolated:
                yield stack.enter_context(_bare(bash, argv, env, workspace / "files", lock))
                return
            first, fds = "", [lock]
            if gateway:
                listen, channel = stack.enter_context(gateway.open())
                first, fds = f"{shlex.join(listen)} || exit; exec {channel}>&-; ", [lock, channel]
            # As process 1, this shell cannot be killed from inside, and its exit ends all others.
            init = [bash, "-c", f'{first}"$@" {lock}>&-; exit $?', "sandbox", *argv]
            options = [*_ISOLATION, "--as-pid-1", *self._mounts(workspace, purpose)]
            for name in [name for name in env if name.startswith(("LD_", "GCONV_", "GLIBC_"))]:
                options += ["--setenv", name, env.pop(name)]  # Or bwrap itself would load by it.
            remarks = gateway.proxy.remarks if gateway else []
            yield Launch([str(bubblewrap()), *options, *init], env, Path("/"), tuple(fds), remarks)

    def hidden_programs(self, output: bytes) -> list[str]:
        """A remark on each program that a command missed because it is not shown."""

        def is_shown(path: Path) -> bool:
            options = pairwise([*_system(_period()), *self._shown])
            bound = {Path(source) for option, source in options if option.startswith("--ro-bind")}
            return not bound.isdisjoint((path, *path.parents))

        return [
            f"{path} is hidden, as it is no part of a known toolchain. The user can list it in "
            "sandbox.read, with any files that it needs."
            for path in (missed_programs(output, self.variables, is_shown) if self.isolated else ())
        ]

    def _gateway(self, purpose: Purpose) -> Gateway | None:
        hosts, ports = self.settings.allow_hosts, self.settings.forward_ports
        if purpose in ("setup", "file tool") or not (hosts or ports):
            return None
        return Gateway(Proxy(list(map(Host.parse, hosts)), self.guarded, self.variables), ports)

    def environment(
        self, workspace: Path, purpose: Purpose, gateway: Gateway | None = None
    ) -> dict[str, str]:
        # The project's own tools first, or a bare `pytest` would be the host's and mislead.
        top = Path(self.inside(workspace, "files"))
        projects = dict.fromkeys([top / self.workdir, top])
        own = [str(project / folder) for project in projects for folder in _PROJECT_TOOLS]
        home = self.inside(workspace, "home")
        return {
            **environment_for(purpose, self.settings, self.variables),
            **toolchain_environment(self.variables),
            **self.downloads.environment(home),
            **(gateway.environment() if gateway else {}),
            "PATH": os.pathsep.join([*own, *map(str, search_path(self.variables))]),
            "HOME": home,
            "TMPDIR": self.inside(workspace, "tmp"),
            "USER": "nightcrew",
            **self.settings.env,
        }

    def _mounts(self, workspace: Path, purpose: Purpose) -> Iterator[str]:
        yield from _system(_period())
        for part, mount in MOUNTS.items():
            bind = "--ro-bind" if part == "outputs" else "--bind"
            yield from (bind, str(workspace / part), mount)
        for part in PARTS:
            own, shared = workspace / "cache" / part, self.downloads.path / part
            if purpose == "setup" or own.exists():
                yield from ("--bind", str(shared if purpose == "setup" else own), f"{CACHE}/{part}")
            else:
                yield from ("--ro-bind-try", str(shared), f"{CACHE}/{part}")
        yield from ("--ro-bind", str(self.history), HISTORY, *self._shown)
        if purpose == "setup" or self.settings.allow_hosts:
            certificates = [self.variables.get(name, "") for name in CERTIFICATES]
            for path in {*certificates, *(_NETWORK_FILES if purpose == "setup" else ())}:
                if path.startswith("/") and not path.startswith(("/etc/ssl/certs", "/usr/")):
                    yield from ("--ro-bind-try", path, path)
        if purpose == "setup":
            yield "--share-net"
        yield from ("--remount-ro", "/", "--chdir", MOUNTS["files"])

    @cached_property
    def _shown(self) -> list[str]:
        asked = frozenset(map(Path, self.settings.read))
        try:
            for path in asked:
                check_readable(path, self.state)
        except BadInput as error:  # By now it is for a person to mend, not for the model.
            raise Unavailable(str(error)) from None
        also = INTERPRETER if self._gateway("command") else ()
        names = ("HOME", *TOOLCHAIN_VARIABLES)
        variables = tuple((name, self.variables[name]) for name in names if name in self.variables)
        return _look_around(variables, asked, also, self.state, _period())


def _period() -> float:
    """Looking at the host takes longer than most commands do, so it is done once in each."""
    return time.monotonic() // _LOOK_AGAIN


@lru_cache(maxsize=1)
def _system(period: float) -> list[str]:
    return list(system())


@lru_cache(maxsize=32)
def _look_around(
    variables: tuple[tuple[str, str], ...],
    asked: frozenset[Path],
    also: tuple[Path, ...],
    state: Path,
    period: float,
) -> list[str]:
    user = user_home(dict(variables)).resolve()
    return shown([*toolchain_paths(dict(variables)), *also], asked, user, state)


@contextmanager
def _bare(
    bash: str, argv: Sequence[str], env: dict[str, str], cwd: Path, lock: int
) -> Iterator[Launch]:
    # This process holds the other end, so its death closes the pipe and ends the group.
    lifeline, held = os.pipe()
    watch = f'(read -r _ <&{lifeline}; kill -9 0) >/dev/null 2>&1 & "$@"; exit $?'
    mark = uuid.uuid4().hex  # For what leaves the group, as a daemon or `timeout` does.
    try:
        yield Launch([bash, "-c", watch, "shell", *argv], env | {MARK: mark}, cwd, (lock, lifeline))
    finally:
        os.close(lifeline)
        os.close(held)
        kill_marked(mark)
