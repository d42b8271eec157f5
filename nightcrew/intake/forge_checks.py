"""Which repository on GitHub the settings mean, and whether pull requests can be opened there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.settings import GitHubSettings, Settings
from nightcrew.core.state.pins import Pins
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository


def named(settings: Settings, variables: Mapping[str, str]) -> GitHubSettings:
    """`[github]`, with its `repository` filled in."""
    github = settings.github
    if name := github.repository or _name_of_remote(settings, variables):
        return github.but(repository=name)
    where = f"the remote `{github.remote}`" if Repository(settings.repo, {}).path else "`repo`"
    raise BadInput(
        f"The address of {where} names no repository of {github.api_url}. Set "
        '`github.repository = "OWNER/NAME"`, and for GitHub Enterprise `github.api_url`.'
    )


def _name_of_remote(settings: Settings, variables: Mapping[str, str]) -> str | None:
    repository, github = Repository(settings.repo, variables), settings.github
    repository.root()
    remote = Remote.of(repository, github.remote)
    addresses = remote.addresses() if repository.path else [repository.location]
    return next(filter(None, map(github.repository_at, addresses)), None)


def check_base_is_published(pins: Pins, variables: Mapping[str, str]) -> None:
    """Otherwise a pull request would publish the user's own commits along with its change."""
    local, base = Repository(pins.settings.repo, variables).path, pins.pull_base
    if not local and pins.settings.github.remote != GitHubSettings().remote:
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


def check_github(pins: Pins, variables: Mapping[str, str]) -> list[str]:
    """Try the token. Returns a warning if GitHub cannot say now, as it may by the time it must."""
    settings, github = pins.settings, pins.settings.github
    if settings.deliver != "pull-request":
        return []
    from nightcrew.forge.github import Project, open_project
    from nightcrew.forge.rest import Outage, RateLimited

    if not variables.get(github.token_env, "").strip():
        raise BadInput(
            f"Pull requests need a token, and {github.token_env} is not set. Export it, or name "
            "another variable in `github.token_env`."
        )
    pushed_to = _name_of_remote(settings, variables) or github.repository
    try:
        with open_project(github, variables) as project:
            about = project.about
            if pushed_to and pushed_to != project.name:
                pushed_to = Project(project.client, pushed_to).about.full_name
    except (Outage, RateLimited) as error:
        return [f"The GitHub token could not be tried. {error}"]
    if about.archived:
        raise BadInput(f"{about.full_name} is archived, and takes no pull request.")
    if pushed_to not in (project.name, about.full_name):
        raise BadInput(
            f"Branches would go to {pushed_to}, and pull requests to {about.full_name}. Forks are "
            "not supported: make `github.remote` and `github.repository` agree."
        )
    return []


@contextmanager
def _remote(pins: Pins, variables: Mapping[str, str]) -> Iterator[Remote]:
    """With the variables that git will have at night."""
    repository = Repository(pins.settings.repo, pins.without_secrets(variables))
    remote = Remote.of(repository, pins.settings.github.remote)
    try:
        yield remote
    except GitError as error:
        raise BadInput(f"git cannot reach {remote.name}: {error}") from None
