"""A run's sandbox: what is the same for every kind. `backend.py` has what differs."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from nightcrew.core.limits.resources import Amounts
from nightcrew.core.redaction import Secrets, in_variables
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.home import Home
from nightcrew.host.programs import ripgrep
from nightcrew.workspace.sandbox.backend import Access, Backend, Command
from nightcrew.workspace.sandbox.environment import Purpose, environment_for, logins
from nightcrew.workspace.sandbox.limits.capacity import Share
from nightcrew.workspace.sandbox.processes import Launch
from nightcrew.workspace.sandbox.proxy import Guarded
from nightcrew.workspace.sandbox.registry import backend_for
from nightcrew.workspace.sandbox.toolchains import (
    missed_programs,
    search_path,
    toolchain_environment,
)
from nightcrew.workspace.setup.downloads import LINKS, Downloads

_PROJECT_TOOLS = (".venv/bin", "node_modules/.bin")


@dataclass(frozen=True)
class Sandbox:
    settings: SandboxSettings
    variables: Mapping[str, str] = field(repr=False)
    """The user's environment. Commands get very little of it."""
    state: Path
    """NIGHTCREW_HOME."""
    history: Path
    """The mirror's git objects, which the agent's own `.git` borrows."""
    secrets: Secrets = field(default_factory=Secrets)
    """What is redacted from output."""
    guarded: Guarded = tuple
    workdir: str = ""
    share: Share = field(default_factory=Share)

    @cached_property
    def limits(self) -> Amounts:
        return self.share.limits(self.settings, self.state)

    @property
    def backend(self) -> Backend:
        return backend_for(self.settings)

    @property
    def is_hermetic(self) -> bool:
        """Whether a command can reach no file, port or host that another command can change."""
        shares = {"writes", "loopback"} & self.backend.gaps.keys()
        return not (shares or self.settings.allow_hosts or self.settings.forward_ports)

    @cached_property
    def downloads(self) -> Downloads:
        """Each kind has a cache of its own, since a command with no sandbox can write to it."""
        name = f"{self.history.parent.name}-{self.settings.kind}"
        return Downloads(Home(self.state).folder("caches") / name)

    def downloads_inside(self, workspace: Path) -> str:
        """Where commands see the cache. It never changes, as what was installed may point there."""
        unmounted = workspace / LINKS if self.settings.isolated else self.downloads.path
        return self.backend.fixed_paths.get("cache", str(unmounted))

    @property
    def setup_secrets(self) -> Secrets:
        """What `setup` is given and no later command may find."""
        named = in_variables(self.variables, self.settings.setup_secrets)
        return Secrets([*named, *logins(self.variables)])

    def inside(self, workspace: Path, folder: str) -> str:
        """The path at which commands see one of a workspace's folders."""
        return self.backend.fixed_paths.get(folder, str(workspace / folder))

    def launch(
        self, workspace: Path, lock: int, argv: Sequence[str], purpose: Purpose = "command"
    ) -> AbstractContextManager[Launch]:
        """How to run `argv` so that `lock` is held until the last of its processes is gone."""
        env = self.environment(workspace, purpose)
        # It may run outside the sandbox, so it is not looked for among the project's tools.
        bash = shutil.which("bash", path=os.pathsep.join(map(str, search_path(self.variables))))
        bash = bash or "/bin/bash"
        return self.backend.launch(Command(argv, env, purpose, workspace, lock, bash), self._access)

    def hidden_programs(self, output: bytes) -> list[str]:
        """A remark on each program that a command did not find because the sandbox hides it."""
        can_read = partial(self.backend.can_read, access=self._access)
        return [
            f"{path} is hidden, as it is no part of a known toolchain. The user can list it in "
            "sandbox.read, with any files that it needs."
            for path in missed_programs(output, self.variables, can_read)
        ]

    def environment(self, workspace: Path, purpose: Purpose) -> dict[str, str]:
        # The project's own tools come first, or a plain `pytest` would be the host's.
        top = Path(self.inside(workspace, "files"))
        projects = dict.fromkeys([top / self.workdir, top])
        own = [str(project / folder) for project in projects for folder in _PROJECT_TOOLS]
        home = self.inside(workspace, "home")
        own.append(f"{home}/.local/bin")  # Where `setup` can put tools that are not the project's.
        last = [self.backend.fixed_paths.get("rg", str(rg.parent))] if (rg := ripgrep()) else []
        return {
            **environment_for(purpose, self.settings, self.variables),
            **toolchain_environment(self.variables),
            **self.downloads.environment(home, self.downloads_inside(workspace)),
            "PATH": os.pathsep.join([*own, *map(str, search_path(self.variables)), *last]),
            "HOME": home,
            "TMPDIR": self.inside(workspace, "tmp"),
            "USER": "nightcrew",
            **self.settings.env,
        }

    @property
    def _access(self) -> Access:
        cache = self.downloads.path
        return Access(self.settings, self.variables, self.state, self.history, cache, self.guarded)
