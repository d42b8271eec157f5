"""Finding the repository on the forge, and checking that pull requests can be opened there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.settings import ForgeSettings, Settings
from nightcrew.core.settings.forge import SET_KIND
from nightcrew.core.settings.forge_addresses import GitAddress
from nightcrew.core.state.pins import Pins
from nightcrew.core.validation import validate
from nightcrew.forge.errors import Outage, RateLimited
from nightcrew.intake.upstream import check_fork, fork_of
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository, is_url


def with_server(settings: Settings, variables: Mapping[str, str]) -> Settings:
    """The settings, with the forge's `kind`, `api_url` and `token_env` filled in."""
    forge = settings.forge
    if forge.kind_is_known and forge.api_url:
        return settings
    addresses = list(filter(None, map(GitAddress.parse, _addresses(settings, variables))))
    told = [address for address in addresses if address.kind]
    kind = forge.kind if forge.kind_is_known else next((a.kind for a in told), None)
    if kind is None:
        raise BadInput(
            f"The address of {_where(settings)} does not tell which forge it is. {SET_KIND}, and "
            "for GitHub Enterprise `forge.api_url`."
        )
    table = forge.model_dump(exclude_unset=True) | {"kind": kind}
    if kind != "github":
        table["api_url"] = next(filter(None, (a.api_url(kind) for a in told + addresses)), None)
        if not table["api_url"]:
            raise BadInput(
                f"The address of {_where(settings)} does not tell where the forge's API is. Set "
                "`forge.api_url`."
            )
    source = f"[forge], with what the address of {_where(settings)} says"
    return settings.but(forge=validate(ForgeSettings, table, source))


def with_repository(settings: Settings, variables: Mapping[str, str]) -> Settings:
    """The same, and with its `repository`."""
    settings = with_server(settings, variables)
    forge = settings.forge
    if name := forge.repository or _name_of_remote(settings, variables):
        return settings.but(forge=forge.but(repository=name))
    raise BadInput(
        f"The address of {_where(settings)} names no repository of {forge.api_url}. Set "
        '`forge.repository = "OWNER/NAME"`, and for a server of your own `forge.api_url`.'
    )


def with_fork(settings: Settings, variables: Mapping[str, str]) -> Settings:
    """The same, and with its `fork` if the remote is one."""
    settings = with_repository(settings, variables)
    fork = fork_of(settings.forge, _name_of_remote(settings, variables), variables)
    return settings.but(forge=settings.forge.but(fork=fork))


def _where(settings: Settings) -> str:
    local = Repository(settings.repo, {}).path
    return f"the remote `{settings.forge.remote}`" if local else "`repo`"


def _addresses(settings: Settings, variables: Mapping[str, str]) -> list[str]:
    repository = Repository(settings.repo, variables)
    repository.root()
    remote = Remote.of(repository, settings.forge.remote)
    return remote.addresses() if repository.path else [repository.location]


def _name_of_remote(settings: Settings, variables: Mapping[str, str]) -> str | None:
    names = map(settings.forge.repository_at, _addresses(settings, variables))
    return next(filter(None, names), None)


def at_published_base(pins: Pins, variables: Mapping[str, str]) -> Pins:
    """A checkout falls behind during the weeks of a watch, and one of a fork usually is behind."""
    if Repository(pins.settings.repo, variables).path:
        with _remote(pins, pins.base_remote, variables) as remote:
            if tip := remote.tip(pins.pull_base):
                remote.fetch(tip)
                return pins.but(commit=tip)
    return pins


def check_base_is_published(pins: Pins, variables: Mapping[str, str]) -> None:
    """Otherwise a pull request would publish the user's own commits along with its change."""
    local, base = Repository(pins.settings.repo, variables).path, pins.pull_base
    if not local and pins.settings.forge.remote != ForgeSettings().remote:
        raise BadInput("`forge.remote` means nothing where `repo` is a URL. Take it out.")
    with _remote(pins, pins.base_remote, variables) as remote:
        if (tip := remote.tip(base)) is None:
            raise BadInput(
                f"a pull request needs `base` to be a branch of {remote.name}, and `{base}` is not "
                "one. Push it, or set `base`."
            )
        if local and not remote.holds(tip, pins.commit):
            there = f"{'upstream' if is_url(remote.name) else remote.name}/{base}"
            fix = "Fetch it as a git remote, and" if is_url(remote.name) else "Push them, or"
            raise BadInput(
                f"{base} has commits that {remote.name} lacks, which every pull request would "
                f'publish. {fix} set `base = "{there}"`.'
            )


def check_branches_are_free(id: str, pins: Pins, variables: Mapping[str, str]) -> None:
    if pins.settings.deliver != "pull-request":
        return
    with _remote(pins, pins.settings.forge.remote, variables) as remote:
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
            "another variable in `forge.token_env`."
        )
    name = str(settings.repository)
    source = settings.fork or name
    names = name, source, _name_of_remote(pins.settings, variables) or source
    try:
        with open_forge(settings, variables) as forge:
            target, fork, pushed_to = map(cache(forge.project), names)
    except (Outage, RateLimited) as error:
        return [f"The {settings.label} token could not be tried. {error}"]
    if target.archived:
        raise BadInput(f"{target.name} is archived, and takes no pull request.")
    check_fork(target, fork, pushed_to)
    return []


@contextmanager
def _remote(pins: Pins, name: str, variables: Mapping[str, str]) -> Iterator[Remote]:
    """With the variables that git will have on the worker."""
    repository = Repository(pins.settings.repo, pins.without_secrets(variables))
    remote = Remote.of(repository, name)
    try:
        yield remote
    except GitError as error:
        raise BadInput(f"git cannot reach {remote.name}: {error}") from None
