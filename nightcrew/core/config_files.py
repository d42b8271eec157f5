"""Reading and writing a repository's TOML, JSON and INI files as nested tables."""

import configparser
import io
import json
import tomllib
from collections.abc import Sequence
from typing import Any

Tree = dict[str, Any]
Key = Sequence[str]


def parse_config(name: str, text: str | None) -> Tree | None:
    """The file's name says its format. None if it is malformed."""
    text = text or ""
    try:
        if name.endswith(".toml"):
            return tomllib.loads(text)
        if name.endswith(".json"):
            tree = json.loads(text.removeprefix("\ufeff") or "{}")
            return tree if isinstance(tree, dict) else None
        (parser := configparser.RawConfigParser()).read_string(text)
        return {section: dict(parser[section]) for section in parser.sections()}
    except (ValueError, RecursionError, configparser.Error):
        return None


def format_config(name: str, tree: Tree) -> str:
    if name.endswith(".toml"):
        import tomlkit

        return tomlkit.dumps(tree)
    if name.endswith(".json"):
        return json.dumps(tree, indent=2)
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read_dict(tree)
    parser.write(text)
    return text.getvalue()


def value_at(document: Any, key: Key) -> Any:
    """The value under these nested keys, or None."""
    for part in key:
        document = document.get(part) if isinstance(document, dict) else None
    return document


def set_at(tree: Tree, key: Key, value: object) -> None:
    """None deletes the key."""
    for part in key[:-1]:
        if not isinstance(tree.get(part), dict):
            tree[part] = {}
        tree = tree[part]
    if value is None:
        del tree[key[-1]]
    else:
        tree[key[-1]] = value
