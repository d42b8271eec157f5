"""The test runner's configuration, which often shares a file with the project's own."""

import json
import re
from collections.abc import Iterator

from nightcrew.core.config_files import Key, Tree, format_config, parse_config, set_at, value_at
from nightcrew.core.test_integrity import makefiles
from nightcrew.core.test_integrity.layout import MAKEFILES, RUNS_TESTS, Layout

_HOOKS = re.compile(
    r"collect_ignore|deselect|_exit\(|\bsys\.exit\("
    r"|pytest_(ignore_collect|collection|runtest|pyfunc_call|sessionfinish|make_collect|cmdline)"
)
_SELECTS = re.compile(
    r"(?i)addopts|testpaths|python_(files|classes|functions)|norecursedirs|deselect"
    r"|test(Path\w*|Match|Regex|NamePattern|Ignore|Dir)|IgnorePatterns|passWithNoTests|autotests"
    r"|default-(filter|members)|required-features|--(ignore|tag|pattern)"
    r"""|\b(exclude|include|ignore|f?grep|spec|files|roots|projects|scripts|commands)"""
    r"""["']?\s*[:=]|\b(doc)?test["']?\s*[:=]\s*false"""
)
_VITES_TESTS = re.compile(r"\btest\s*:")
_BAILS_OUT = re.compile(r"\bexit\b|^\.IGNORE|\bset \+e")


def with_base_runner(layout: Layout, path: str, before: str, after: str) -> str | None:
    """A shared file as it is now, but with the runner's part put back. None if that is the same."""
    name = path.rpartition("/")[2]
    if name in MAKEFILES:
        return makefiles.with_base_rules(layout, before, after)
    old, new = parse_config(name, before), parse_config(name, after)
    if old is None or new is None:
        return before
    changed = [key for key in _keys(layout, name, old) if value_at(old, key) != value_at(new, key)]
    for key in changed:
        set_at(new, key, value_at(old, key))
    return format_config(name, new) if changed else None


def narrows(layout: Layout, path: str, before: str, after: str) -> bool:
    """Whether the edit touches what decides which tests run, or what counts as a pass."""
    name, kind = path.rpartition("/")[2], layout.kind(path)
    if name in MAKEFILES:
        return _drops_a_step(*makefiles.testing_lines(layout, before, after))
    if kind == "script":
        return _drops_a_step(before.splitlines(), after.splitlines())
    if kind == "shared":
        base, changed = parse_config(name, before), parse_config(name, after)
        if base is None or changed is None:
            return False  # Whatever reads it will say so.
        keys = _keys(layout, name, base)
        before, after = ("\n".join(_outline(tree, key) for key in keys) for tree in (base, changed))
    if name.startswith("vite."):
        before, after = ("\n".join(_under(_VITES_TESTS, text)) for text in (before, after))
    selects = _HOOKS if name.endswith(".py") else _SELECTS
    old, new = ({line.strip(" \t,") for line in _under(selects, t)} for t in (before, after))
    return old != new


def _keys(layout: Layout, name: str, base: Tree) -> list[Key]:
    """Where in a shared file the runner's part is."""
    match name:
        case "pyproject.toml":
            return [("tool", "pytest"), ("tool", "tox")]
        case "setup.cfg":
            return [("tool:pytest",)]
        case "Cargo.toml":
            lib = [("lib", "test"), ("lib", "doctest")]
            return [("test",), ("package", "autotests"), ("workspace", "default-members"), *lib]
        case _:
            run = _testing_scripts(layout, value_at(base, ["scripts"]) or {})
            return [("jest",), ("mocha",), ("ava",), *(("scripts", s) for s in run)]


def _testing_scripts(layout: Layout, scripts: Tree) -> list[str]:
    """Those of a package.json that test, and those that they call to do so."""
    found = [name for name in scripts if "test" in name or name in layout.words]
    for name in found:
        called = set(re.findall(r"[\w:.-]+", str(scripts[name]))) & set(scripts) - set(found)
        found += [other for other in sorted(called) if RUNS_TESTS.search(str(scripts[other]))]
    return found


def _outline(tree: Tree, key: Key) -> str:
    if (value := value_at(tree, key)) is None:
        return ""
    return json.dumps({key[0]: {key[-1]: value}}, indent=1, default=str)


def _under(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    """The lines that match, and those indented under such a line."""
    under: int | None = None
    for line in text.splitlines():
        if not (bare := line.strip(" \t,")) or bare.startswith(("#", "//", ";")):
            continue
        depth = len(line) - len(line.lstrip())
        if under is None or depth <= under:
            under = depth if pattern.search(bare[:1_000]) else None
        if under is not None:
            yield line


def _drops_a_step(before: list[str], after: list[str]) -> bool:
    """A line added to a script runs more, unless it ends the script."""
    old, new = (
        {bare for line in lines if (bare := line.strip()) and not bare.startswith("#")}
        for lines in (before, after)
    )
    lists = [set(line.split()) for line in new if not _is_command(line)]
    lost = (
        line
        for line in old - new
        if _is_command(line) or not any(set(line.split()) <= longer for longer in lists)
    )
    return bool(old) and (any(lost) or any(map(_BAILS_OUT.search, new - old)))


def _is_command(line: str) -> bool:
    """A word added to a command can narrow it. One added to a list of prerequisites cannot."""
    return not re.match(r"[\w.-]+:|(?i:\w*(TESTS|PKGS|PACKAGES))\s*[:+?]*=", line)
