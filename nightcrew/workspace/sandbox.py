"""Where an agent's commands run: under bubblewrap, or bare if the user wrote `kind = "none"`."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.programs import find_program
from nightcrew.workspace.processes import Launch, kill_marked
from nightcrew.workspace.toolchains import rustup_home, search_path, toolchain_folders

MOUNTS = {"files": "/workspace", "home": "/home/nightcrew", "tmp": "/tmp", "outputs": "/outputs"}
"""The parts of a workspace, and where each appears. Fixed paths let a virtualenv be copied."""
HISTORY = "/history"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_ETC = (
    *("passwd", "group", "hosts", "nsswitch.conf", "alternatives", "ld.so.cache", "localtime"),
    *("os-release", "services", "protocols", "mime.types", "fonts", "maven", "perl"),
    *("ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates", "pki/ca-trust"),
    *("pki/tls/certs", "crypto-policies"),
)
_NETWORK_FILES = ("/etc/resolv.conf", "/etc/pip.conf", "/etc/xdg/pip")
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
)
NETWORK_VARIABLES = (
    *_CERTIFICATES,
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "UV_DEFAULT_INDEX"),
    *("UV_INDEX_URL", "NPM_CONFIG_REGISTRY", "npm_config_registry", "GOPROXY"),
)
"""What `setup` is given of the user's environment, so that it can download as they can."""
_QUIET = {
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_PROGRESS_BAR": "off",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "TQDM_DISABLE": "1",
    "PYTHONUNBUFFERED": "1",  # So that a command that is killed has shown its output.
}
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_MARK = "NIGHTCREW_COMMAND"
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
    options = [*_ISOLATION, "--as-pid-1", *_system(), "--proc", "/proc", "--dev", "/dev"]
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


def check_readable(path: Path, state: Path) -> None:
    """Raises `BadInput` if `sandbox.read` cannot show this path."""
    if not path.exists():
        raise BadInput(f"`sandbox.read`: {path} does not exist.")
    if path.resolve().is_relative_to(state):
        raise BadInput(f"`sandbox.read`: {path} is in NIGHTCREW_HOME, which is never shown.")
    for own in (*MOUNTS.values(), HISTORY, "/proc", "/dev"):
        if Path(own).is_relative_to(path):
            raise BadInput(
                f"`sandbox.read`: {path} would cover the sandbox's own {own}. "
                "Name the folders in it that are needed."
            )


def _system() -> Iterator[str]:
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), str(path))
        elif path.exists():
            yield from ("--ro-bind", str(path), str(path))
    versioned = [*Path("/etc").glob("java*"), *Path("/etc").glob("python3*")]
    for path in [*(Path("/etc", name) for name in _ETC), *versioned]:
        yield from ("--ro-bind-try", str(path), str(path))


@dataclass(frozen=True)
class Sandbox:
    settings: SandboxSettings
    variables: Mapping[str, str]
    """The user's environment. Only PATH and, for `setup`, `NETWORK_VARIABLES` get through."""
    state: Path
    """NIGHTCREW_HOME, which stays hidden even under a folder that is shown."""
    history: Path
    """The git objects that the agent's own `.git` borrows."""

    @property
    def sealed(self) -> bool:
        return self.settings.kind == "bubblewrap"

    def inside(self, workspace: Path, part: str) -> str:
        return MOUNTS[part] if self.sealed else str(workspace / part)

    @contextmanager
    def launch(
        self, workspace: Path, lock: int, argv: Sequence[str], network: bool = False
    ) -> Iterator[Launch]:
        """How to run `argv` so that `lock` is held until the last of its processes is gone."""
        env = self._environment(workspace, network)
        bash = shutil.which("bash", path=env["PATH"]) or "/bin/bash"
        if self.sealed:
            # As process 1, this shell cannot be killed from inside, and its exit ends all others.
            init = [bash, "-c", f'"$@" {lock}>&-; exit $?', "sandbox", *argv]
            options = [*_ISOLATION, "--as-pid-1", *self._mounts(workspace, network)]
            yield Launch([str(bubblewrap()), *options, *init], env, Path("/"), (lock,))
            return
        # This process holds the other end, so its death closes the pipe and ends the group.
        lifeline, held = os.pipe()
        watch = f'(read -r _ <&{lifeline}; kill -9 0) >/dev/null 2>&1 & "$@"; exit $?'
        env[_MARK] = uuid.uuid4().hex  # For what leaves the group, as a daemon or `timeout` does.
        try:
            yield Launch(
                [bash, "-c", watch, "shell", *argv], env, workspace / "files", (lock, lifeline)
            )
        finally:
            os.close(lifeline)
            os.close(held)
            kill_marked(_MARK, env[_MARK])

    def _environment(self, workspace: Path, network: bool) -> dict[str, str]:
        folders = dict.fromkeys([*map(str, search_path(self.variables)), "/usr/bin", "/bin"])
        env = _QUIET | {
            "PATH": os.pathsep.join(folders),
            "HOME": self.inside(workspace, "home"),
            "TMPDIR": self.inside(workspace, "tmp"),
            "USER": "nightcrew",
        }
        if rustup := rustup_home(self.variables):
            env["RUSTUP_HOME"] = str(rustup)
        if network:
            env |= {
                name: self.variables[name] for name in NETWORK_VARIABLES if name in self.variables
            }
        return env | self.settings.env

    def _mounts(self, workspace: Path, network: bool) -> Iterator[str]:
        yield from (*_system(), "--proc", "/proc", "--dev", "/dev")
        for part, mount in MOUNTS.items():
            yield from (
                "--ro-bind" if part == "outputs" else "--bind",
                str(workspace / part),
                mount,
            )
        yield from ("--ro-bind", str(self.history), HISTORY, *self._shown)
        if network:
            yield "--share-net"
            certificates = [self.variables.get(name, "") for name in _CERTIFICATES]
            for path in {*_NETWORK_FILES, *certificates}:
                if path.startswith("/") and not path.startswith(("/etc/ssl/certs", "/usr/")):
                    yield from ("--ro-bind-try", path, path)
        yield from ("--remount-ro", "/", "--chdir", MOUNTS["files"])

    @cached_property
    def _shown(self) -> list[str]:
        """Read-only binds for toolchains and `sandbox.read`, and covers for what stays hidden."""
        user = Path(self.variables.get("HOME") or Path.home()).resolve()
        # A socket can be reached through a read-only bind, so nothing wide is shown unasked.
        private = [user / ".local", self.state, Path("/run"), Path("/var/run"), Path("/etc")]
        private += map(Path, [tempfile.gettempdir(), *MOUNTS.values()])
        found = {
            folder
            for folder in toolchain_folders(self.variables)
            if not any(path.is_relative_to(folder) for path in private)
        }
        asked = set(map(Path, self.settings.read))
        for path in asked:
            check_readable(path, self.state)
        found = {folder for folder in found if not folder.resolve().is_relative_to(self.state)}
        system = {path for path in map(Path, _SYSTEM) if not path.is_symlink()}
        hidden = [self.state] if user in map(Path.resolve, asked) else [user, self.state]
        covers = {
            folder / path.relative_to(folder.resolve())
            for folder in system | found | asked
            for path in hidden
            if path.is_relative_to(folder.resolve()) and path.is_dir()
        }
        visible = dict.fromkeys(map(Path, _SYSTEM), True)
        options, sealing = [], []
        # Outer paths come first, so that a toolchain shows through the cover on a home.
        for path in sorted(found | asked | covers):
            seen = next((visible[p] for p in (path, *path.parents) if p in visible), False)
            if path in covers and seen:
                options += ["--tmpfs", str(path)]
                sealing += ["--remount-ro", str(path)]
            elif path not in covers and not seen:
                options += ["--ro-bind-try", str(path), str(path)]
            visible[path] = path not in covers
        return options + sealing
