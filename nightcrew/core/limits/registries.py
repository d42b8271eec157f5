"""The hosts of the public package registries, and of a user's mirrors of them."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit


class Registry(NamedTuple):
    hosts: tuple[str, ...]
    """A download needs all of them."""
    mirror_variables: tuple[str, ...] = ()


PYPI = Registry(
    ("pypi.org", "files.pythonhosted.org"), ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
)
NPM = Registry(("registry.npmjs.org",), ("NPM_CONFIG_REGISTRY", "npm_config_registry"))
GO = Registry(("proxy.golang.org", "sum.golang.org"), ("GOPROXY",))
CRATES = Registry(("crates.io", "index.crates.io", "static.crates.io"))
_REGISTRIES = (PYPI, NPM, GO, CRATES)


def is_registry(host: str) -> bool:
    return any(host in registry.hosts for registry in _REGISTRIES)


def hosts_for(host: str, variables: Mapping[str, str]) -> tuple[str, ...]:
    """What the package manager will really ask for, when someone names `host`."""
    for registry in _REGISTRIES:
        if host in registry.hosts:
            urls = (variables.get(name, "").partition(",")[0] for name in registry.mirror_variables)
            mirrors = dict.fromkeys(urlsplit(url).netloc.rpartition("@")[2].lower() for url in urls)
            others = tuple(mirror for mirror in mirrors if mirror and mirror not in registry.hosts)
            return others or registry.hosts
    return (host,)
