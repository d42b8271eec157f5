"""All that a workspace is made from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nightcrew.core.settings.top_level import SetupCache
from nightcrew.core.values import digest
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.sandbox.sandbox import Sandbox
from nightcrew.workspace.setup.copied_files import Copied


class SetupFailed(Exception):
    def __init__(self, finished: Finished) -> None:
        self.finished = finished


@dataclass(frozen=True)
class Recipe:
    mirror: Mirror
    sandbox: Sandbox
    setup: str | None
    setup_limit: float
    copied: Mapping[str, Copied] = field(default_factory=dict)
    cache: SetupCache = "auto"
    anew: bool = False
    """Whether `setup` runs even if its result is cached, and replaces that."""

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        mirror, sandbox = self.mirror, self.sandbox
        copied = [file.content for file in self.copied.values()]
        made_of = (mirror.commit, mirror.trusted, mirror.path, self.setup, sandbox.settings, copied)
        return tuple(map(str, made_of if self.cache == "auto" else (*made_of, self.cache)))

    @property
    def name(self) -> str:
        """It changes whenever a workspace made by this recipe would."""
        return digest(*self.inputs, self.sandbox.downloads.stamp())

    @property
    def is_cached(self) -> bool:
        """`setup` may prepare what listens on a forwarded port, and no cache can repeat that."""
        if self.cache == "auto":
            return not self.sandbox.settings.forward_ports
        return self.cache != "off"

    def withheld(self) -> list[bytes]:
        """The secrets of `setup`, except any that the commit or a copied file shows anyway."""
        if not (values := list(map(os.fsencode, self.sandbox.setup_secrets.values))):
            return []
        search = ("grep", "-hIF", "-f", "-", self.mirror.at_user_commit.commit)
        shown = self.mirror.git.attempt(*search, input=b"\n".join(values)).stdout
        shown += b"\n".join(file.content for file in self.copied.values())
        return [value for value in values if value not in shown]
