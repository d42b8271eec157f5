"""Dependency manifests, and which changes to them need `setup` to run again."""

import configparser
import json
import re
import tomllib
from collections.abc import Iterable, Sequence
from typing import Any

from nightcrew.core.config_files import Key, value_at

_NAMES = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|Pipfile(\.lock)?|(uv|poetry|pdm)\.lock|pylock\..*toml"
    r"|.*(requirements|constraints).*\.(txt|in)"
    r"|package(-lock)?\.json|npm-shrinkwrap\.json|pnpm-(lock|workspace)\.yaml|yarn\.lock|bun\.lockb?"
    r"|go\.(mod|sum|work)|Cargo\.(toml|lock)|Gemfile(\.lock)?|composer\.(json|lock)|pom\.xml"
)
_SAMPLES = {"fixtures", "__fixtures__", "testdata", "examples", "docs"}
_INSTALLED_BY_PYTHON = (
    *(("project", key) for key in ("name", "dependencies", "optional-dependencies", "scripts")),
    *(("project", key) for key in ("entry-points", "requires-python")),
    *(("tool", "poetry", key) for key in ("dependencies", "dev-dependencies", "group", "scripts")),
    *(("tool", "uv"), ("tool", "pdm"), ("dependency-groups",), ("build-system",)),
)
_INSTALLED_BY_NODE = (
    *((f"{kind}ependencies",) for kind in ("d", "devD", "peerD", "optionalD")),
    *((key,) for key in ("name", "bin", "workspaces", "overrides", "resolutions", "pnpm")),
    *(("scripts", key) for key in ("preinstall", "install", "postinstall", "prepare")),
    ("packageManager",),
)
_INSTALLED_BY_CARGO = (
    *((f"{kind}dependencies",) for kind in ("", "dev-", "build-")),
    *((key,) for key in ("package", "features", "target", "patch", "lib", "bin", "test")),
    *(("example",), ("bench",), ("workspace", "members"), ("workspace", "dependencies")),
)
INSTALLED_BY: dict[str, Sequence[Key]] = {
    "pyproject.toml": (*_INSTALLED_BY_PYTHON, ("project", "version")),
    "package.json": (*_INSTALLED_BY_NODE, ("version",)),
    "Cargo.toml": _INSTALLED_BY_CARGO,
}
"""The parts of a manifest that go together with its lock file."""


def is_manifest(path: str, setup: str) -> bool:
    """Whether it says what to install. One among samples does only if `setup` names it."""
    *folders, name = path.split("/")
    known = _NAMES.fullmatch(name) is not None
    within = re.match(r"cd (\S+)", setup)
    if (path.removeprefix(f"{within[1]}/") if within else path) in setup:
        return known or name.endswith(".txt")
    listed = "requirements" in folders and name.endswith((".txt", ".in"))
    return (known or listed) and _SAMPLES.isdisjoint(folders)


def requirements(path: str, content: bytes) -> object:
    """What a manifest asks for. A linter's settings, or a new version number, are no part of it."""
    try:
        text = content.decode("utf-8-sig")
        match path.rpartition("/")[2]:
            case "pyproject.toml":
                return _pick(tomllib.loads(text), _INSTALLED_BY_PYTHON)
            case "package.json":
                return _pick(json.loads(text or "{}"), _INSTALLED_BY_NODE)
            case "setup.cfg":
                (config := configparser.RawConfigParser()).read_string(text)
                return {name: dict(config[name]) for name in config if name.startswith("options")}
            case name if name.endswith((".txt", ".in")):
                return re.sub(r"(?m)(^|\s)#.*", "", text).split()
            case _:
                return content
    except (ValueError, RecursionError, configparser.Error):
        return content


def _pick(document: Any, keys: Iterable[Key]) -> list[object]:
    return [value_at(document, key) for key in keys]
