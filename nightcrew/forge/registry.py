"""The forges that nightcrew knows, by `ForgeSettings.kind`."""

from collections.abc import Callable, Mapping
from contextlib import closing

from nightcrew.core.settings import ForgeSettings
from nightcrew.forge.gitea import Gitea
from nightcrew.forge.github import GitHub
from nightcrew.forge.gitlab import GitLab
from nightcrew.forge.protocol import Forge

FORGES: dict[str, Callable[[ForgeSettings, Mapping[str, str], float], Forge]] = {
    "github": GitHub,
    "gitea": Gitea,
    "gitlab": GitLab,
}
INTERACTIVE = 10.0
"""The `max_wait` of a command that a person is waiting for."""


def open_forge(
    settings: ForgeSettings, variables: Mapping[str, str], max_wait: float = 0
) -> closing[Forge]:
    """`max_wait` is how many seconds in all it may sleep through rate limits."""
    assert settings.repository, "`with_repository` fills it in"
    return closing(FORGES[settings.kind](settings, variables, max_wait))
