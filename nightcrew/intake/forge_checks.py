"""Finding the repository on the forge, and checking that pull requests can be opened there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.settings import ForgeSettings, Settings
from nightcrew.core.state.pins import Pins
from nightcrew.forge.errors import Outage, RateLimited
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository


def with_repository(settings: Settings, variables: Mapping[str, str]) -> Settings:
    """The settings, with the forge's `repository` filled in."""
    forge = settings.forge
    if name := forge.repository or _name_of_remote(settings, variables):
        return settings.but(github=forge.but(repository=name))
    where = f"the remote `{forge.remote}`" if Repository(settings.repo, {}).path else "`repo`"
    raise BadInput(
        f"The address of {where} names no repository of {forge.api_url}. Set "
        '`github.repository = "OWNER/NAME"`, and for GitHub Enterprise `github.api_url`.'
    )


def _name_of_remote(settings: Settings, variables: Mapping[str, str]) -> str | None:
    repository = Repository(settings.repo, variables)
    repository.root()
    remote = Remote.of(repository, settings.forge.remote)
    addresses = remote.addresses() if repository.path else [repository.location]
    return next(filter(None, map(settings.forge.repository_at, addresses)), None)


def check_base_is_published(pins: Pins, variables: Mapping[str, str]) -> None:
    """Otherwise a pull request would publish the user's own commits along with its change."""
    local, base = Repository(pins.settings.repo, variables).path, pins.pull_base
    if not local and pins.settings.forge.remote != ForgeSettings().remote:
        raise BadInput("`github.remote` means nothing where `repo` is a URL. Take it out.")
    with _remote(pins, variables) as remote:
        if local:
            remote.addresses()
        if (tip := remote.tip(base)) is None:
            raise BadInput(
                f"a pull request needs `base` to be a branch of {remote.name}, and `{base}` is not "
                "one. Push it, or set `base`."
            )
        if local and not remote.holds(tip, pins.commit):
            raise BadInput(
                f"{base} has commits that {remote.name} lacks, which every pull request would "
                f'publish. Push them, or set `base = "{remote.name}/{base}"`.'
            )


def check_branches_are_free(id: str, pins: Pins, variables: Mapping[str, str]) -> None:
    if pins.settings.deliver != "pull-request":
        return
    with _remote(pins, variables) as remote:
        taken = remote.branches(branch_name(id, "*"))
    for branch in (branch_name(id, task.id) for task in pins.settings.tasks):
        if branch in taken:
            raise BadInput(f"{remote.name} has a branch `{branch}` already. Choose another --id.")


def check_token(pins: Pins, variables: Mapping[str, str]) -> list[str]:
    """An outage is only a warning, since the forge may be back before a pull request is due."""
    if pins.settings.deliver != "pull-request":
        return []
    from nightcrew.forge.registry import open_forge  # The HTTP client is slow to import.

    settings = pins.settings.forge
    if not variables.get(settings.token_env, "").strip():
        raise BadInput(
            f"Pull requests need a token, and {settings.token_env} is not set. Export it, or name "
            "another variable in `github.token_env`."
        )
    name = str(settings.repository)
    remote_name = _name_of_remote(pins.settings, variables) or name
    try:
        with open_forge(settings, variables) as forge:
            target = forge.project(name)
            pushed_to = target if remote_name == name else forge.project(remote_name)
    except (Outage, RateLimited) as error:
        return [f"The {settings.label} token could not be tried. {error}"]
    if target.archived:
        raise BadInput(f"{target.name} is archived, and takes no pull request.")
    if pushed_to.name != target.name:
        raise BadInput(
            f"Branches would go to {pushed_to.name}, and pull requests to {target.name}. Forks are "
            "not supported: make `github.remote` and `github.repository` agree."
        )
    return []


@contextmanager
def _remote(pins: Pins, variables: Mapping[str, str]) -> Iterator[Remote]:
    """With the variables that git will have on the worker."""
    repository = Repository(pins.settings.repo, pins.without_secrets(variables))
    remote = Remote.of(repository, pins.settings.forge.remote)
    try:
        yield remote
    except GitError as error:
        raise BadInput(f"git cannot reach {remote.name}: {error}") from None
