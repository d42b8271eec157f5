"""What a kind of sandbox must provide, and what it is told about a command."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from nightcrew.core.errors import BadInput, Missing
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.platform import KERNEL_FOLDERS
from nightcrew.workspace.sandbox.environment import Purpose
from nightcrew.workspace.sandbox.processes import Launch
from nightcrew.workspace.sandbox.promises import Gaps
from nightcrew.workspace.sandbox.proxy import Guarded

FOLDERS = ("files", "home", "tmp", "outputs")
"""The folders of a workspace that commands see. They may write to all but `outputs`."""


class SandboxUnavailable(Missing):
    def __init__(self, why: str, fix: str) -> None:
        super().__init__(
            f"No sandbox is available: {why}",
            f'{fix} Or write `[sandbox]` `kind = "none"`, which lets the agent\'s commands do '
            "anything that you can.",
        )


@dataclass(frozen=True)
class Access:
    """What a run's commands may reach outside their workspace."""

    settings: SandboxSettings
    variables: Mapping[str, str] = field(repr=False)
    """The user's environment, which says where their toolchains and their proxy are."""
    state: Path
    """NIGHTCREW_HOME, which stays hidden even inside a folder that is visible."""
    history: Path
    """The mirror's git objects. Commands only read them."""
    cache: Path
    """The shared download cache. Only `setup` writes to it."""
    guarded: Guarded


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    purpose: Purpose
    workspace: Path
    lock: int
    """A descriptor that must stay open until the last of the command's processes is gone."""
    bash: str


class Backend(Protocol):
    """One value of `sandbox.kind`.

    `setup` runs on the host's network. The embedded Temporal server refuses its connections, so
    `service/embedded/callers.py` must be able to recognise the `setup` of a kind that isolates.
    """

    @property
    def fixed_paths(self) -> Mapping[str, str]:
        """Where commands see `FOLDERS`, `history`, `cache` and `rg`. Empty if at the host's."""

    @property
    def gaps(self) -> Gaps:
        """The promises that it cannot keep on this platform."""

    def check(self) -> None:
        """Raises `SandboxUnavailable` if it does not work on this machine."""

    def launch(self, command: Command, access: Access) -> AbstractContextManager[Launch]:
        """How to start the command. None of its processes may outlive the block, or the worker."""

    def can_read(self, path: Path, access: Access) -> bool:
        """Whether commands can see this file of the host."""


def check_readable(settings: SandboxSettings, state: Path, fixed_paths: Mapping[str, str]) -> None:
    """Raises `BadInput` for a path in `sandbox.read` that cannot be made visible."""
    for path in map(Path, settings.read):
        if not path.exists():
            raise BadInput(f"`sandbox.read`: {path} does not exist.")
        if path.resolve().is_relative_to(state):
            raise BadInput(f"`sandbox.read`: {path} is in NIGHTCREW_HOME, which is never shown.")
        for own in (*fixed_paths.values(), *KERNEL_FOLDERS):
            if Path(own).is_relative_to(path):
                raise BadInput(
                    f"`sandbox.read`: {path} would cover the sandbox's own {own}. "
                    "Name the folders in it that are needed."
                )
