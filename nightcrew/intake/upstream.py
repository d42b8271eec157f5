"""Pull requests from a fork: seeing that there is one, and finding where git reads the base."""

import re
from collections.abc import Mapping
from contextlib import suppress

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import ForgeSettings, Settings
from nightcrew.forge.errors import ForgeError
from nightcrew.forge.protocol import Project
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository


def fork_of(
    forge: ForgeSettings, pushed_to: str | None, variables: Mapping[str, str]
) -> str | None:
    """`pushed_to` is the project that the remote's address names."""
    name = str(forge.repository)
    if forge.fork and forge.fork.lower() == name.lower():
        raise BadInput(
            f"{name} cannot be its own fork. Set `forge.repository` to the project that it was "
            "forked from."
        )
    if forge.fork or pushed_to is None or pushed_to.lower() == name.lower():
        return forge.fork
    from nightcrew.forge.registry import open_forge  # The HTTP client is slow to import.

    # The address may hold the name from before a rename. `check_token` reports a failure here.
    with suppress(ForgeError), open_forge(forge, variables) as opened:
        if opened.project(pushed_to).name == opened.project(name).name:
            return None
    return pushed_to


def find_upstream(settings: Settings, variables: Mapping[str, str]) -> str | None:
    """With a fork, the git remote that is `forge.repository`, or else an address for that."""
    forge, repository = settings.forge, Repository(settings.repo, variables)
    if not forge.fork:
        return None
    if not repository.path:
        raise BadInput(
            f"Pull requests from the fork {forge.fork} need `repo` to be a clone on this machine, "
            "not a URL. Clone the fork, and set `repo` to that folder."
        )
    # The same way in as to the fork, so that the same keys and credential helpers apply.
    own = re.sub(
        r"(?i)^(https?://)[^/]*@", r"\1", Remote.of(repository, forge.remote).addresses()[0]
    )
    beside = re.fullmatch(rf"(?i)(.*[:/]){re.escape(forge.fork)}(?:\.git)?/?", own)
    address = f"{beside[1]}{forge.repository}.git" if beside else None
    for name in repository.git.line("remote").split():
        with suppress(BadInput):  # A remote may have no address.
            if any(
                _is_upstream(forge, a, address) for a in Remote.of(repository, name).addresses()
            ):
                return name
    if address is None:
        raise BadInput(
            f"No git remote leads to {forge.repository}, from which the base is read. Add one: "
            "git remote add upstream ADDRESS"
        )
    return address


def _is_upstream(forge: ForgeSettings, address: str, expected: str | None) -> bool:
    named = (forge.repository_at(address) or "").lower() == str(forge.repository).lower()
    return named or f"{address.removesuffix('.git')}.git" == expected


def check_fork(target: Project, fork: Project, pushed_to: Project) -> None:
    """`fork` is `target` if there is none."""
    if pushed_to.name != fork.name:
        raise BadInput(
            f"Branches would go to {pushed_to.name}, and not to {fork.name}. Set `forge.remote` "
            "to the git remote that leads there."
        )
    if fork.name != target.name and target.name not in fork.forked_from:
        raise BadInput(
            f"Branches would go to {fork.name}, which is not a fork of {target.name}. Correct "
            "`forge.remote` or `forge.repository`."
        )
