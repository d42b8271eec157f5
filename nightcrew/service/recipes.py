"""The `Recipe` for a run's workspaces, with nightcrew's own services kept out of their reach."""

from collections.abc import Mapping
from functools import partial

from nightcrew.core.limits.resources import Amounts
from nightcrew.core.state.pins import Pins
from nightcrew.host.home import Home
from nightcrew.service.guarded_hosts import guarded_hosts
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.sandbox.limits.capacity import Share
from nightcrew.workspace.sandbox.sandbox import Sandbox
from nightcrew.workspace.secrets import secrets_of
from nightcrew.workspace.setup.copied_files import read_copied
from nightcrew.workspace.setup.recipe import Recipe


def recipe_in(
    home: Home,
    pins: Pins,
    variables: Mapping[str, str],
    mirror: Mirror,
    most: Amounts | None = None,
) -> Recipe:
    settings = pins.settings
    secrets, guarded = secrets_of(pins, variables), partial(guarded_hosts, home)
    share = Share(settings.limits.concurrency, most)
    sandbox = Sandbox(
        settings.sandbox,
        variables,
        home.path,
        mirror.objects,
        secrets,
        guarded,
        pins.workdir,
        share,
    )
    copied = read_copied(mirror.source.path, settings.sandbox.copy_files)
    return Recipe(
        mirror, sandbox, pins.setup, settings.timeouts.setup, copied, settings.setup_cache
    )
