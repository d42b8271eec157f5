"""What a worker's operator lets a run ask for. Whatever the file does not allow is refused."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool

from nightcrew.core.limits.network import Host
from nightcrew.core.limits.resources import described
from nightcrew.core.limits.spend import ROUNDING, Spend
from nightcrew.core.models.prices import look_up, priced
from nightcrew.core.settings import EffectSettings, Price, Settings, Text, Variable
from nightcrew.core.settings.fields import Usd
from nightcrew.core.settings.sandbox import HostEntry, ResourceLimits
from nightcrew.core.state.pins import Model, Pins
from nightcrew.core.text import one_line
from nightcrew.core.values import Value

Resolve = Callable[[str], str]
"""Follows the links in a path, and leaves a URL as it is."""

_SCRIPTED = "scripted"
# What git or a server could read as leaving the path or URL that a name begins with.
_TRAVERSAL = re.compile(r"(^|[/:])\.\.(/|$)|://.*[%?#\\]")


def _check_place(place: str) -> str:
    place = place.strip()
    stem = re.sub(r"(?<=[/:])\*{1,2}$", "", place)
    if place != "*" and ("*" in stem or _TRAVERSAL.search(stem) or not re.match(r"/|.+:", stem)):
        raise ValueError('must be an absolute path, a URL, or "*" for any; it covers all under it')
    return stem


def _check_url(url: str) -> str:
    if not re.fullmatch(rf"https?://[^\s*@]+|{_SCRIPTED}", url.strip()):
        raise ValueError(f'must be a URL such as "https://api.anthropic.com", or "{_SCRIPTED}"')
    return url.strip().rstrip("/")


def _check_project(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)*(/\*)?", name.strip()):
        raise ValueError("must be OWNER/NAME, or OWNER for all of theirs")
    return name.strip().removesuffix("/*").lower()


_Place = Annotated[Text, AfterValidator(_check_place)]
_Project = Annotated[Text, AfterValidator(_check_project)]


class Endpoint(Value):
    url: Annotated[Text, AfterValidator(_check_url)]
    keys: tuple[Variable, ...] = ()
    """The variables that may be sent here, which does not allow them anywhere else."""
    price: Price | None = None
    """The least that a model here may be counted at. Default: its published price."""


class WorkerLimits(ResourceLimits):
    repositories: tuple[_Place, ...]
    endpoints: tuple[Endpoint, ...]
    secrets: tuple[Variable, ...] = ()
    usd_per_day: Usd | None = None
    no_sandbox: StrictBool = False
    setup: StrictBool = False
    effects: StrictBool = False
    sign: StrictBool = False
    read: tuple[_Place, ...] = ()
    copy_files: tuple[Text, ...] = ()
    forward_ports: tuple[Annotated[int, Field(strict=True, ge=1, lt=2**16)], ...] = ()
    allow_hosts: tuple[HostEntry, ...] = ()
    forge_repositories: tuple[_Project, ...] = ()
    github_repositories: tuple[_Project, ...] = ()


def refusal(breaches: Iterable[str]) -> str | None:
    found = list(dict.fromkeys(breaches))
    return f"The worker's limits refuse {'; '.join(found[:10])}" if found else None


def _breach(what: str, limit: str) -> str:
    return f"{one_line(what, 200)} (limit `{limit}`)"


def in_repository(limits: WorkerLimits, repo: str, resolve: Resolve) -> Iterator[str]:
    if not _is_under(repo, limits.repositories, resolve):
        yield _breach(f"the repository {repo}", "repositories")


def in_settings(limits: WorkerLimits, settings: Settings, resolve: Resolve) -> Iterator[str]:
    """What can be checked before anything is pinned, and so before any file or server is read."""
    sandbox = settings.sandbox
    yield from in_repository(limits, settings.repo, resolve)
    if not sandbox.isolated and not limits.no_sandbox:
        yield _breach("running with no sandbox", "no_sandbox")
    if settings.setup and not limits.setup:
        yield _breach("a setup command, which has the host's network", "setup")
    if settings.commit.sign and not limits.sign:
        yield _breach("signing commits with the worker's key", "sign")
    for resource, asked in sandbox.limits.items():
        if asked > limits.limits.get(resource, asked):
            yield _breach(f"{described(resource, asked)} for a command", resource)
    for path in sandbox.read:
        if not _is_under(path, limits.read, resolve):
            yield _breach(f"reading {path}", "read")
    if settings.prompts and not _is_under(settings.prompts, [*limits.read, settings.repo], resolve):
        yield _breach(f"reading the prompts in {settings.prompts}", "read")
    for name in sandbox.copy_files:
        if name not in limits.copy_files:
            yield _breach(f"copying {name}", "copy_files")
    for port in sandbox.forward_ports:
        if port not in limits.forward_ports:
            yield _breach(f"forwarding port {port}", "forward_ports")
    yield from in_hosts(limits, sandbox.allow_hosts)
    notices = [settings.notify.urls_env] if settings.notify else []
    yield from _in_secrets(limits, [*sandbox.setup_secrets, *notices])
    yield from in_effects(limits, settings.effects)
    for name, server in settings.mcp.items():
        if server.url:
            yield from _at_endpoint(limits, server.url.rstrip("/"), server.token_env)
        elif not limits.effects:
            yield _breach(f"the MCP server {name}, which runs outside the sandbox", "effects")
        yield from _in_secrets(limits, server.secrets)
    if _scripts(settings):
        yield from _at_endpoint(limits, _SCRIPTED, None)


def in_scripts(limits: WorkerLimits, settings: Settings, resolve: Resolve) -> Iterator[str]:
    """For settings that the worker itself pins, since an error in a script quotes the file."""
    for path in _scripts(settings):
        if not _is_under(path, (*limits.repositories, *limits.read), resolve):
            yield _breach(f"reading {path}", "read")


def _scripts(settings: Settings) -> list[str]:
    models = (model for role in settings.team for model in settings.models_for(role))
    names = (str(model.name).partition(":") for model in models)
    return [path for provider, _, path in names if provider == _SCRIPTED]


def in_pins(
    limits: WorkerLimits, pins: Pins, resolve: Resolve, variables: Collection[str]
) -> Iterator[str]:
    """`variables` are the names that are set, since a model's usual key is sent only if it is."""
    # Pinned prompts come from the journal, so their folder is not read again.
    yield from in_settings(limits, pins.settings.but(prompts=None), resolve)
    if pins.settings.deliver == "pull-request":
        yield from in_forge(limits, pins.settings)
    for model in pins.all_models:
        sent = model.needs_key or model.api_key_env in variables
        yield from _at_endpoint(limits, model.endpoint, model.api_key_env if sent else None)
        for _, variable in model.headers_env:
            yield from _at_endpoint(limits, model.endpoint, variable)
        if (
            limits.usd_per_day is not None
            and model.provider != _SCRIPTED
            and not model.subscription
        ):
            for endpoint in _entries(limits, model.endpoint):
                yield from _in_price(model, endpoint.price)


def in_hosts(limits: WorkerLimits, hosts: Iterable[str]) -> Iterator[str]:
    for host in hosts:
        if not any(Host.parse(entry).covers(Host.parse(host)) for entry in limits.allow_hosts):
            yield _breach(f"reaching {host}", "allow_hosts")


def in_effects(limits: WorkerLimits, effects: Iterable[EffectSettings]) -> Iterator[str]:
    for effect in effects:
        if not limits.effects:
            yield _breach(f"the effect {effect.name}, which runs outside the sandbox", "effects")
        yield from _in_secrets(limits, effect.secrets)


def in_forge(limits: WorkerLimits, settings: Settings) -> Iterator[str]:
    """`forge.repository` must have been filled in."""
    forge = settings.forge
    yield from _at_endpoint(limits, forge.api_url, forge.token_env)
    allowed, limit = limits.forge_repositories, "forge_repositories"
    if forge.kind == "github":
        allowed += limits.github_repositories
        limit = limit if limits.forge_repositories else "github_repositories"
    owners = tuple(f"{entry}/" for entry in allowed)
    own = (forge.repository_at(settings.repo) or "").lower()
    for name in filter(None, (forge.repository, forge.fork)):
        if name.lower() != own and not f"{name.lower()}/".startswith(owners):
            yield _breach(f"{name} on {forge.label}", limit)


def _in_secrets(limits: WorkerLimits, names: Iterable[str]) -> Iterator[str]:
    return (_breach(f"the secret {n}", "secrets") for n in names if n not in limits.secrets)


def _entries(limits: WorkerLimits, url: str) -> list[Endpoint]:
    return [endpoint for endpoint in limits.endpoints if endpoint.url == url]


def _at_endpoint(limits: WorkerLimits, url: str, key: str | None) -> Iterator[str]:
    if not (entries := _entries(limits, url)):
        yield _breach(f"the endpoint {url}", "endpoints")
    elif key and not any(key in endpoint.keys for endpoint in entries):
        yield _breach(f"sending {key} to {url}", "endpoints.keys")


@lru_cache(256)
def _in_price(model: Model, least: Price | None) -> tuple[str, ...]:
    """A run that priced its own calls too low would never reach `usd_per_day`."""
    listing = None if least else look_up(model.model, model.provider, model.endpoint)
    if not (least or listing):
        return (_breach(f"{model.name}, whose price the worker does not know", "endpoints.price"),)
    true = model.but(price=least, price_list=listing.provider if listing else None)
    calls = [
        call
        for size in (1_000, model.context_window)  # Some providers charge more for a long call.
        for call in (
            Spend(input_tokens=size),
            Spend(input_tokens=size, cache_read_tokens=size),
            Spend(input_tokens=size, cache_write_tokens=size),
            Spend(input_tokens=size, output_tokens=10 * size),
        )
    ]
    if all(priced(model, call).usd + ROUNDING >= priced(true, call).usd for call in calls):
        return ()
    whose = "its endpoint's" if least else "the published one"
    return (_breach(f"a price for {model.name} below {whose}", "usd_per_day"),)


def _is_under(location: str, places: Iterable[str], resolve: Resolve) -> bool:
    wanted = resolve(location).rstrip("/")
    for place in places:
        stem = resolve(place).rstrip("/")
        inside = wanted.startswith(stem if stem.endswith(":") else f"{stem}/")
        # On a server, `app` and `app.git` are one repository. On a disk, they are two.
        same = wanted == stem or (
            not stem.startswith("/") and wanted.removesuffix(".git") == stem.removesuffix(".git")
        )
        if place == "*" or ((inside or same) and not _TRAVERSAL.search(wanted)):
            return True
    return False
